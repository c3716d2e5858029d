"""Refine many candidate poses briefly, keep the few best, and repeat at a finer scale."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from torch import Tensor

from stwarp._core.features import Level
from stwarp._core.flow import Modes
from stwarp._core.match import Match
from stwarp._core.mixture import Known
from stwarp._core.prior import Prior
from stwarp._core.solver import solve
from stwarp._core.warp import Warp, joined
from stwarp._registration.options import Options
from stwarp._registration.section import Section

EVENNESS = 0.85  # while poses compete, so that one bold structure does not decide
_COST_WEIGHT = 0.8
_UNRELATED = 0.2  # of the section's size, between poses that are not versions of each other
_MIRROR_MARGIN = (1.2, 4.0)  # a factor and nats


class Problem(Protocol):
    """An observed section, and a source seen at one nominal scale."""

    @property
    def observed(self) -> Section: ...

    @property
    def size(self) -> float:
        """The observed section's size in the units of `marks`."""

    def levels(self, pixels: float, evenness: float, near: Warp | None = None) -> tuple[Level, Level]:
        """Both sides with this many pixels to the observed unit. Parts of the source far from `near` may be left out."""

    def marks(self, matrix: np.ndarray) -> np.ndarray:
        """Where a pose puts a few fixed points, in coordinates that all problems of one contest share."""


@dataclass(frozen=True)
class Round:
    pixels: float
    modes: int
    steps: int
    keep: int


@dataclass(frozen=True, eq=False)
class Candidate:
    """A warp with a batch of one. `strength` is its search score until it has been through a round."""

    problem: Problem
    warp: Warp
    matrix: np.ndarray
    strength: float
    detail: float = 0.0

    @cached_property
    def marks(self) -> np.ndarray:
        return self.problem.marks(self.matrix)

    @cached_property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.matrix[:2, :2]) < 0)

    def distance(self, other: "Candidate") -> float:
        """Root mean square, as a share of the section's size."""
        return float(np.linalg.norm(self.marks - other.marks) / len(self.marks) ** 0.5 / self.problem.size)


def enter(problem: Problem, scores: Tensor, matrices: Tensor, options: Options) -> list[Candidate]:
    section = problem.observed
    modes = Modes.around(section.raster.grid, matrices.shape[-1] - 1, 1, section.device)
    warps = Warp.starting_at(matrices, modes, options.settings.time_steps)
    found = zip(matrices.cpu().numpy().astype(float), scores.tolist(), strict=True)
    return [Candidate(problem, warps[i : i + 1], matrix, score) for i, (matrix, score) in enumerate(found)]


def leader(candidates: Sequence[Candidate]) -> Candidate:
    """The strongest, but a mirror image only if it is clearly better."""
    factor, nats = _MIRROR_MARGIN
    return max(candidates, key=lambda c: (c.strength - nats) / factor if c.mirrored else c.strength)


def rival(candidates: Sequence[Candidate]) -> Candidate | None:
    """The strongest pose unrelated to the leader. The best mirror image is no rival: tissue is often symmetric."""
    best = leader(candidates)
    ranked = sorted(candidates, key=lambda c: -c.strength)
    kin = [best, *[c for c in ranked if c.mirrored != best.mirrored][:1]]
    return next((c for c in ranked if all(c.distance(k) > _UNRELATED for k in kin)), None)


def shortlist(candidates: Sequence[Candidate], count: int, apart: float) -> list[Candidate]:
    """The `count` strongest that lie `apart` from each other, and those that a verdict needs to hear."""
    ranked = sorted(candidates, key=lambda c: -c.strength)
    marks = np.stack([c.marks.ravel() for c in ranked])
    is_open = np.ones(len(ranked), bool)
    kept: list[Candidate] = []
    while is_open.any() and len(kept) < count:
        first = int(is_open.argmax())
        kept.append(ranked[first])
        reach = apart * ranked[first].problem.size * len(ranked[first].marks) ** 0.5
        is_open &= np.linalg.norm(marks - marks[first], axis=1) > reach
    best_of_each_hand = [next((c for c in ranked if c.mirrored == hand), None) for hand in (False, True)]
    return list(dict.fromkeys([*kept, *filter(None, [*best_of_each_hand, rival(ranked)])]))


def play(candidates: Sequence[Candidate], this: Round, prior: Prior) -> list[Candidate]:
    """Refine every candidate, one batch for each problem."""
    results = []
    for problem in dict.fromkeys(c.problem for c in candidates):
        group = [c for c in candidates if c.problem is problem]
        warp = joined([c.warp for c in group]).with_modes(this.modes)
        match = Match(*problem.levels(this.pixels, EVENNESS, warp), warp.modes, 1, Known())
        fit = solve([match], warp, prior, this.steps)
        agreement = match.agreement()
        strengths = (agreement.strength - _COST_WEIGHT * fit.cost).nan_to_num(0, 0, 0)
        found = zip(group, fit.warp.matrix.cpu().numpy(), strengths.tolist(), agreement.detail.tolist(), strict=True)
        results += [
            replace(c, warp=fit.warp[i : i + 1], matrix=matrix.astype(float), strength=strength, detail=detail)
            for i, (c, matrix, strength, detail) in enumerate(found)
        ]
    return results


def contest(candidates: list[Candidate], rounds: Sequence[Round], prior: Prior, options: Options) -> list[Candidate]:
    for number, this in enumerate(rounds, start=1):
        candidates = shortlist(play(candidates, this, prior), this.keep, 1 / this.pixels)
        options.progress(number / len(rounds))
    return candidates
