"""The search for sections' poses, each on one plane of a block. Those of like size are fitted as one batch."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from torch import Tensor

from stwarp._core.features import Level, Look, level, piled
from stwarp._core.flow import Modes
from stwarp._core.match import Agreement
from stwarp._core.memory import values_at_once
from stwarp._core.prior import Prior
from stwarp._core.raster import Raster
from stwarp._core.warp import Warp
from stwarp._registration import guidance
from stwarp._registration.block import Block, Seat
from stwarp._registration.contest import EVEN, Candidate, Round, enter, leader, play, rival, shortlist
from stwarp._registration.options import Options
from stwarp._registration.pair import CORNERS
from stwarp._registration.search import Sweep, best_poses, search
from stwarp._registration.section import Section
from stwarp._registration.symmetry import Axis
from stwarp._registration.verdict import is_clear_choice
from stwarp._values.steps import Linear

_ROUND = Round(pixels=30, modes=12, steps=5, keep=1)
_PRIOR = Prior(scale=0.05, shear=0.06, a=0.25, strain=0.1)
_MOST_PIXELS = 90  # to the atlas's size
_SIDES = 8  # rasters' sides are multiples of this, so that many share a grid
_FEWEST_AT_ONCE = 32
_VALUES_PER_TRIAL = 1 << 16


@dataclass(frozen=True)
class Trial:
    """A section at the level `z`, beside any `neighbours` in the block's frame. Its `axis` is put on the midline."""

    z: float
    section: Section
    axis: Axis | None
    neighbours: Sequence[Raster] = ()


@dataclass(frozen=True, eq=False)
class _Facing:
    """A section against a guide that is drawn in the section's unit, or a pile of each."""

    observed: Section
    seen: Level
    guide: Level
    size: float = 1.0

    @property
    def form(self) -> tuple:
        """What the members of one batch share."""
        return tuple((side.grid, len(side.channels), side.trust, side.kind) for side in (self.seen, self.guide))

    def levels(self, pixels: float, look: Look, near: Warp | None = None) -> tuple[Level, Level]:
        return self.seen, self.guide

    def evidence(self, agreement: Agreement, pixels: float) -> Tensor:
        return agreement.strength

    def marks(self, matrix: np.ndarray) -> np.ndarray:
        return Linear(matrix)(CORNERS)


_Entry = tuple[_Facing, Candidate]


def _entered(trial: Trial, block: Block, options: Options) -> list[list[_Entry]]:
    """Each pose that is worth a fit, against each guide."""
    section, axis, scale = trial.section, trial.axis, block.scale_of(trial.section)
    sigma = 1 / min(_ROUND.pixels, ceil(_MOST_PIXELS * scale))
    seen = level(section.raster, sigma, EVEN, _SIDES)
    guides = [replace(guide, grid=guide.grid.scaled(1 / scale)) for guide in (block.cut_at(trial.z), *trial.neighbours)]
    facings = [_Facing(section, seen, level(guide, sigma, EVEN, _SIDES)) for guide in guides]
    angles, mirrors = guidance.turns(section.to_frame.matrix, np.eye(3), options, 40)
    mirrors = mirrors if block.midline is None else mirrors[:1]
    sweep = Sweep(angles if axis is None else axis.upright_angles(mirrors[0]), mirrors, options.shared)
    entrants = []
    for facing in facings:
        scores, matrices = search(seen, facing.guide, sweep)
        found = (scores.flatten(), matrices.flatten(0, 2)) if axis else best_poses(scores, matrices, 5)
        entrants += shortlist(enter(facing, *found, options), 5, 0.1)
    return [[(facing, entrant) for facing in facings] for entrant in entrants]


def _played(entries: Sequence[_Entry]) -> dict[_Entry, Candidate]:
    batches = defaultdict(list)
    played: dict[_Entry, Candidate] = {}
    for facing, entrant in entries:
        batches[facing.form].append((facing, entrant))
    for batch in batches.values():
        facings, entrants = zip(*batch, strict=True)
        pile = replace(facings[0], seen=piled([f.seen for f in facings]), guide=piled([f.guide for f in facings]))
        modes = Modes.around(pile.seen.grid.padded(-2), 2, 1, pile.observed.device)
        entered = [replace(c, problem=pile, warp=replace(c.warp, modes=modes)) for c in entrants]
        played |= dict(zip(batch, play(entered, _ROUND, _PRIOR), strict=True))
    return played


def _seat(trial: Trial, played: Sequence[Sequence[Candidate]], block: Block) -> Seat:
    """From each pose's fits to all the guides."""
    heard = [replace(max(fits, key=lambda c: c.strength), strength=sum(c.strength for c in fits)) for fits in played]
    best, other = leader(heard), rival(heard)
    points, scale = trial.section.raster.probes(100), block.scale_of(trial.section)

    def pose_of(candidate: Candidate) -> Linear:
        start, end = (xy.cpu().numpy().astype(float) for xy in (points, candidate.warp(points)[0]))
        pose = Linear(guidance.procrustes(start, scale * end, candidate.mirrored, scale))
        return pose if trial.axis is None or block.midline is None else trial.axis.centred(pose, block.midline)

    is_close = other is not None and not is_clear_choice(best.strength, other.strength)
    return Seat(trial.z, pose_of(best), best.strength, pose_of(other) if other and is_close else None)


def best_seats(trials: Sequence[Trial], block: Block, options: Options) -> list[Seat]:
    """For each trial, the pose with the most evidence from the atlas's plane and the neighbours together."""
    seats, at_once = [], max(_FEWEST_AT_ONCE, values_at_once(block.pile.codes.device) // _VALUES_PER_TRIAL)
    for start in range(0, len(trials), at_once):
        some = trials[start : start + at_once]
        entered = [_entered(trial, block, options) for trial in some]
        played = _played([entry for poses in entered for pose in poses for entry in pose])
        for trial, poses in zip(some, entered, strict=True):
            seats.append(_seat(trial, [[played[entry] for entry in pose] for pose in poses], block))
        options.progress(len(seats) / len(trials))
    return seats
