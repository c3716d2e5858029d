"""From the levels that some sections could have on their own to one consistent level for every section."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

_OWN_ERROR = 0.015  # of the atlas's size, in a level that a section finds on its own


@dataclass(frozen=True)
class Votes:
    """A section's `z`, the levels that fit it, the strength of each, and whether the strongest convinces."""

    z: float
    levels: np.ndarray
    strengths: np.ndarray
    is_sure: bool

    @property
    def favourite(self) -> float:
        return float(self.levels[self.strengths.argmax()])


def _best_line(votes: Sequence[Votes], tolerance: float) -> np.ndarray:
    z = np.array([vote.z for vote in votes])
    favourites = np.array([vote.favourite for vote in votes])
    if not np.ptp(z):
        return np.array([0.0, max(votes, key=lambda vote: vote.strengths.max()).favourite])

    def support(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each section's weight for the line, and the level that gives it."""
        each = [v.strengths / (1 + ((v.levels - np.polyval(line, v.z)) / tolerance) ** 4) for v in votes]
        return np.array([w.max() for w in each]), np.array(
            [v.levels[w.argmax()] for v, w in zip(votes, each, strict=True)]
        )

    ends = [list(two) for two in combinations(range(len(z)), 2) if z[two[0]] != z[two[1]]]
    line = max((np.polyfit(z[two], favourites[two], 1) for two in ends), key=lambda line: support(line)[0].sum())
    weights, levels = support(line)
    return np.polyfit(z, levels, 1, w=np.sqrt(weights.clip(0) + 1e-6))


def _best_run(votes: Sequence[Votes], direction: float, tolerance: float) -> list[tuple[float, float]]:
    """(z, level) of the strongest set of sure sections whose levels keep to one direction."""
    runs: list[tuple[float, list[tuple[float, float]]]] = []
    for z, level, strength in sorted((v.z, v.favourite, v.strengths.max()) for v in votes if v.is_sure):
        before = [run for run in runs if direction * (level - run[1][-1][1]) > -tolerance / 4]
        total, run = max(before, default=(0.0, []))
        runs.append((total + strength, [*run, (z, level)]))
    return max(runs)[1]


def agreed_levels(votes: Sequence[Votes], z: np.ndarray, tolerance: float) -> np.ndarray:
    """A level for each of the sorted `z`, which may run either way, in any unit. At least one vote must be sure.

    Levels keep to a line as far as the sections' own allow, so z may also be a rank.
    """
    line = _best_line(votes, tolerance)

    def drawn_to(stops: Sequence[tuple[float, float]]) -> np.ndarray:
        depths, found = np.transpose(sorted(stops))
        misses = found - np.polyval(line, depths)
        return np.polyval(line, z) + np.interp(z, depths, misses - misses.clip(-_OWN_ERROR, _OWN_ERROR))

    run = _best_run(votes, np.sign(line[0]), tolerance)
    levels = drawn_to(run)
    # A weak match counts too if it lies where the sure ones expect it.
    weak = [vote for vote in votes if not vote.is_sure]
    return drawn_to(
        run + [(v.z, v.favourite) for v in weak if abs(v.favourite - np.interp(v.z, z, levels)) < tolerance]
    )
