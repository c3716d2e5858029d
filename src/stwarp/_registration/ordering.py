"""From the levels that some sections could have on their own to one consistent level for every section."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

_LINE_SHARE = 0.85  # of the evidence for any monotone order; with less, z is taken for a rank


@dataclass(frozen=True)
class Votes:
    """A section's `z`, the levels that fit it, and the strength of each."""

    z: float
    levels: np.ndarray
    strengths: np.ndarray


def _best_line(votes: Sequence[Votes], tolerance: float) -> tuple[np.ndarray, float]:
    z = np.array([vote.z for vote in votes])
    favourites = np.array([vote.levels[vote.strengths.argmax()] for vote in votes])

    def support(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each section's weight for the line, and the level that gives it."""
        each = [v.strengths / (1 + ((v.levels - np.polyval(line, v.z)) / tolerance) ** 4) for v in votes]
        return np.array([w.max() for w in each]), np.array(
            [v.levels[w.argmax()] for v, w in zip(votes, each, strict=True)]
        )

    ends = [list(two) for two in combinations(range(len(z)), 2) if z[two[0]] != z[two[1]]]
    line = max((np.polyfit(z[two], favourites[two], 1) for two in ends), key=lambda line: support(line)[0].sum())
    weights, levels = support(line)
    line = np.polyfit(z, levels, 1, w=np.sqrt(weights.clip(0) + 1e-6))
    return line, float(support(line)[0].sum())


def _best_run(votes: Sequence[Votes], direction: int, tolerance: float) -> tuple[np.ndarray, float]:
    """The strongest choice of (z, level), at most one for each section, whose levels keep to one direction."""
    options = [(v.z, level, s) for v in votes for level, s in zip(v.levels, v.strengths, strict=True) if s > 0]
    runs: list[tuple[float, list[tuple[float, float]]]] = []
    for z, level, strength in sorted(options):
        before = [run for run in runs if run[1][-1][0] < z and direction * (level - run[1][-1][1]) > -tolerance / 4]
        total, run = max(before, default=(0.0, []))
        runs.append((total + strength, [*run, (z, level)]))
    total, run = max(runs)
    return np.array(run), total


def agreed_levels(votes: Sequence[Votes], z: np.ndarray, tolerance: float) -> tuple[np.ndarray, bool]:
    """A level for each of `z`, and whether z measures distance. It may run either way, in any unit."""
    line, on_line = _best_line(votes, tolerance)
    run, in_order = max((_best_run(votes, direction, tolerance) for direction in (1, -1)), key=lambda found: found[1])
    if on_line >= _LINE_SHARE * in_order or len(run) < 2:
        return np.polyval(line, z), True
    slope = (run[-1, 1] - run[0, 1]) / (run[-1, 0] - run[0, 0])
    return np.interp(z, *run.T) + slope * (z - z.clip(run[0, 0], run[-1, 0])), False
