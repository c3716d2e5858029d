"""Refine many candidate poses briefly, keep the few best, and repeat at a finer scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from stwarp._core.features import Level, Look
from stwarp._core.flow import Modes
from stwarp._core.match import Agreement, Match
from stwarp._core.mixture import Known
from stwarp._core.prior import Prior
from stwarp._core.solver import solve
from stwarp._core.warp import Warp, joined
from stwarp._registration.options import Options
from stwarp._registration.section import Section

EVEN = Look(evenness=0.85)  # while poses compete, so that one bold structure does not decide
_UNRELATED = 0.33  # of the section's size, between poses that are not versions of each other
_MIRROR_MARGIN = (1.6, 2.0)  # a factor and nats
_BROAD_PIXELS = 14


class Problem(Protocol):
    """An observed section, and a source seen at one nominal scale."""

    @property
    def observed(self) -> Section: ...

    @property
    def size(self) -> float:
        """The observed section's size in the units of `marks`."""

    def evidence(self, agreement: Agreement, pixels: float) -> Tensor:
        """Nats for each pose of a batch, before the cost of its warp."""

    def levels(self, pixels: float, look: Look, near: Warp | None = None) -> tuple[Level, Level]:
        """Both sides with this many pixels to the observed unit. The source may be cut down to around `near`."""

    def marks(self, matrix: np.ndarray) -> np.ndarray:
        """Where a pose puts a few fixed points, in coordinates that all problems of one contest share."""


@dataclass(frozen=True)
class Round:
    """`caution` weighs the prior's energy against the match. Early on it is low, to spare badly bent sections.

    `memory` is the share of a strength that is carried over from the round before, and `bonus` is extra weight for
    as much of the outline as the detail bears out. `broad` weighs the agreement of broad structure, which a warp
    that was fitted to the detail has had little chance to bring about.
    """

    pixels: float
    modes: int
    steps: int
    keep: int
    look: Look = EVEN
    caution: float = 0.8
    memory: float = 0.0
    bonus: float = 0.0
    broad: float = 0.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """A warp with a batch of one. `strength` is its search score until it has been through a round."""

    problem: Problem
    warp: Warp
    matrix: np.ndarray
    strength: float
    overlap: float = 1.0

    @cached_property
    def marks(self) -> np.ndarray:
        return self.problem.marks(self.matrix)

    @cached_property
    def mirrored(self) -> bool:
        return bool(np.linalg.det(self.matrix[:2, :2]) < 0)

    def distance(self, other: Candidate) -> float:
        """Root mean square, as a share of the section's size."""
        return float(np.linalg.norm(self.marks - other.marks) / len(self.marks) ** 0.5 / self.problem.size)


def enter(problem: Problem, scores: Tensor, matrices: Tensor, options: Options) -> list[Candidate]:
    section = problem.observed
    modes = Modes.around(section.raster.grid, matrices.shape[-1] - 1, 1, section.device)
    warps = Warp.starting_at(matrices, modes, options.settings.time_steps)
    found = zip(matrices.cpu().numpy().astype(float), scores.tolist(), strict=True)
    return [Candidate(problem, warps[i : i + 1], matrix, score) for i, (matrix, score) in enumerate(found)]


def standings(candidates: Sequence[Candidate]) -> tuple[list[Candidate], Candidate | None]:
    """The best of each handedness, strongest first, and the strongest pose unrelated to both."""
    ranked = sorted(candidates, key=lambda c: -c.strength)
    hands = [ranked[0], *[c for c in ranked if c.mirrored != ranked[0].mirrored][:1]]
    return hands, next((c for c in ranked if all(c.distance(best) > _UNRELATED for best in hands)), None)


def rival(candidates: Sequence[Candidate]) -> Candidate | None:
    """The strongest pose that is plainly another. The best mirror image is no rival: tissue is often symmetric."""
    return standings(candidates)[1]


def leader(candidates: Sequence[Candidate]) -> Candidate:
    """The strongest, but a mirror image only if it rises clearly further above the rival than the other hand does."""
    hands, other = standings(candidates)
    chance = other.strength if other else 0.0
    factor, nats = _MIRROR_MARGIN
    # Opposite parts of a symmetric organ overlap more when one is turned over, which is no sign that it was.
    overlaps = {c.mirrored: c.overlap for c in hands}
    factor *= max(1.0, overlaps.get(True, 0.0) / max(overlaps.get(False, 1.0), 0.5)) ** 2
    return max(hands, key=lambda c: (c.strength - chance - nats) / factor if c.mirrored else c.strength - chance)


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
    hands, other = standings(ranked)
    return list(dict.fromkeys([*kept, *hands, *filter(None, [other])]))


def play(candidates: Sequence[Candidate], this: Round, prior: Prior) -> list[Candidate]:
    """Refine every candidate, one batch for each problem."""
    results = []
    for problem in dict.fromkeys(c.problem for c in candidates):
        group = [c for c in candidates if c.problem is problem]
        warp = joined([c.warp for c in group]).with_modes(this.modes)
        match = Match(*problem.levels(this.pixels, this.look, warp), warp.modes, 1, Known())
        fit = solve([match], warp, prior, this.steps)
        agreement = match.agreement()
        evidence = problem.evidence(agreement, this.pixels) + this.bonus * agreement.outline.minimum(agreement.detail)
        if this.broad:
            broad = Match.at(fit.warp, *problem.levels(_BROAD_PIXELS, this.look, warp))
            evidence += this.broad * broad.agreement().detail
        strengths, overlaps = (
            torch.stack([evidence - this.caution * fit.cost, agreement.overlap]).nan_to_num(0, 0, 0).cpu()
        )
        strengths = strengths.lerp(strengths.new_tensor([c.strength for c in group]), this.memory)
        found = zip(fit.warp.matrix.cpu().numpy().astype(float), strengths.tolist(), overlaps.tolist(), strict=True)
        results += [Candidate(problem, fit.warp[i : i + 1], *figures) for i, figures in enumerate(found)]
    return results


def contest(candidates: list[Candidate], rounds: Sequence[Round], prior: Prior, options: Options) -> list[Candidate]:
    for number, this in enumerate(rounds, start=1):
        candidates = shortlist(play(candidates, this, prior), this.keep, 1 / this.pixels)
        options.progress(number / len(rounds))
    return candidates
