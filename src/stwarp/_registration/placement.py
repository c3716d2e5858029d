"""One section into an atlas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from stwarp._core.features import Level, level
from stwarp._core.grid import move, sample
from stwarp._core.prior import Prior
from stwarp._core.warp import Warp
from stwarp._registration import guidance, verdict
from stwarp._registration.contest import EVENNESS, Candidate, Round, contest, enter, leader, shortlist
from stwarp._registration.options import Options, full_turn
from stwarp._registration.refine import ladder, refine, steps_of
from stwarp._registration.search import Sweep, best_poses, search
from stwarp._registration.section import Section
from stwarp._registration.volume import AXES, Pile, Plane, Volume
from stwarp._values.quality import Quality
from stwarp._values.steps import Linear
from stwarp._values.transform import Transform

_PRIOR = Prior(scale=0.1, a=0.22, strain=0.15)
_SEARCH_PIXELS = 28
_FINEST_SEARCH = 1 / 50  # of the atlas's size
_ANGLES = 40
_ENTRANTS = 48
_ROUNDS = (Round(28, 16, 6, keep=16), Round(44, 32, 6, keep=6), Round(66, 48, 6, keep=4))
_FINEST = 130
_EVENNESS = 0.5
_SHRINKAGE = (0.97, 1.1)  # atlas µm for each µm of a section
_SHARES = 1.15 ** np.arange(-7, 1.0)  # of the atlas's size, for a section in unknown units
_TILTS = ((0.0, 0.0),)
_STRETCH = 1.0
_PRIOR_WEIGHT = 0.001  # of the section's area
_LEARN = 2
_ADAPT = False
_PLAIN_LEAD = 1.4
_MOST_LEARNT = 4  # channels
_CORNERS = np.array([[-0.35, -0.35, 0], [-0.35, 0.35, 0], [0.35, -0.35, 0], [0.35, 0.35, 0]])


@dataclass(frozen=True)
class Where:
    """What the user knows of the cut: its possible planes, the range of its level in µm, and its side."""

    planes: tuple[Plane, ...] = tuple(AXES)
    levels: tuple[float, float] | None = None
    hemisphere: str | None = None


@dataclass(frozen=True, eq=False)
class Cut:
    """A section against the planes of one direction. `size` is the section's unit in µm of the atlas.

    `table` (channel, region) holds further source channels, the first `amounts` of which are amounts.
    """

    observed: Section
    pile: Pile
    size: float
    midline: float | None
    table: Tensor | None = None
    amounts: int = 0

    def source_level(self, sigma: float, evenness: float, span: Sequence[float] | None) -> Level:
        pile = self.pile.between(*span) if span else self.pile
        return level(pile.raster if self.table is None else pile.painted(self.table, self.amounts), sigma, evenness)

    def levels(self, pixels: float, evenness: float, near: Warp | None = None) -> tuple[Level, Level]:
        sigma, span = max(self.size / pixels, min(self.pile.raster.grid.spacing)), None
        if near is not None:
            depths = near(self.observed.raster.probes(100))[..., 2]
            span = float(depths.min()) - 8 * sigma, float(depths.max()) + 8 * sigma
        return level(self.observed.raster, sigma / self.size, evenness), self.source_level(sigma, evenness, span)

    def marks(self, matrix: np.ndarray) -> np.ndarray:
        marks = self.pile.to_atlas(Linear(matrix)(_CORNERS))
        if self.midline is not None and marks[:, 2].mean() > self.midline + 0.1 * self.size:
            marks[:, 2] = 2 * self.midline - marks[:, 2]
        return marks


def _sizes(section: Section, pile: Pile, options: Options) -> list[float]:
    if not section.um_per_unit and options.model != "rigid":
        return (pile.size * _SHARES).tolist()
    size = section.unit * (section.um_per_unit or 1.0)
    if not 1 / 8 < size / pile.size < 2:
        raise verdict.sizes_differ(size / pile.size, 2 if size > pile.size else 8)
    return [size * factor for factor in _SHRINKAGE]


def scan(cut: Cut, where: Where, options: Options) -> Iterator[tuple[Tensor, Tensor]]:
    """`search` over the atlas's planes, for each tilt."""
    sigma, pile, span = max(cut.size / _SEARCH_PIXELS, _FINEST_SEARCH * cut.pile.size), cut.pile, where.levels
    # In a symmetric atlas a mirror image is the same cut on the other side.
    mirrors = (False,) if cut.midline is not None else options.mirrors
    observed, source = level(cut.observed.raster, sigma / cut.size, EVENNESS), cut.source_level(sigma, EVENNESS, None)
    middle = np.add(pile.raster.grid.origin, pile.raster.grid.end) / 2
    grid = source.grid
    if span is not None:
        first, last = np.clip((np.array(span) - grid.origin[2]) / grid.spacing[2], 0, grid.size[2] - 1)
        grid = grid.cropped(slice(None), slice(None), slice(int(first), int(last) + 2))
    for tilt in _TILTS:
        shear = np.eye(4)
        shear[2, :2], shear[2, 3] = tilt, -np.dot(tilt, middle[:2])
        shear[1, 1] = _STRETCH
        shear[1, 3] = (1 - _STRETCH) * middle[1]
        matrix = source.channels.new_tensor(shear)
        tilted = sample(source.channels[None], source.grid, move(matrix, grid.points(matrix.device))[None])
        sweep = Sweep(full_turn(_ANGLES), mirrors, options.shared)
        scores, matrices = search(observed, Level(grid, tilted[0].unflatten(1, grid.shape)), sweep)
        yield scores, matrix @ matrices


def find_cut(section: Section, volume: Volume, where: Where, options: Options, table: Tensor | None) -> list[Candidate]:
    """The finalists of a search that tries further planes until one cut stands clear of the rest."""
    finalists: list[Candidate] = []
    for plane in where.planes:
        pile, entrants = volume.pile(plane, section.device), []
        for size in _sizes(section, pile, options):
            cut = Cut(section, pile, size, volume.midline, table)
            for found in scan(cut, where, options):
                entrants += enter(cut, *best_poses(*found, 2 * _ENTRANTS), options)
        finalists += contest(shortlist(entrants, _ENTRANTS, 0.055), _ROUNDS, _PRIOR, options)
        if verdict.is_plain(finalists, _PLAIN_LEAD):
            break
    return finalists


def _learnt(cut: Cut, warp: Warp, volume: Volume) -> Cut:
    """The cut with each region painted as the section shows it, where the section shows enough of it."""
    raster = cut.observed.raster
    inside = raster.tissue.flatten() > 0.5
    codes = cut.pile.codes_at(warp(raster.grid.points(warp.matrix.device)[inside])[0]).long()
    values = raster.values[:_MOST_LEARNT].flatten(1)[:, inside]
    # A region seen in few pixels falls back on what the reference predicts for it.
    design = values.new_tensor(np.sqrt(volume.region_means / volume.region_means.mean()))
    centred = design[codes] - design[codes].mean()
    slope = values @ centred / (centred.square().sum() + 1e-6)
    expected = values.mean(dim=1, keepdim=True) + slope[:, None] * (design - design[codes].mean())
    weight = _PRIOR_WEIGHT * len(codes)
    table = (weight * expected).index_add(1, codes, values) / (weight + codes.bincount(minlength=len(design)))
    table = table if cut.table is None else torch.cat([table, cut.table])
    return replace(cut, table=table, amounts=min(raster.amounts, _MOST_LEARNT))


def place_section(
    section: Section, volume: Volume, where: Where, options: Options, table: Tensor | None = None
) -> Transform:
    finalists = find_cut(section, volume, where, options.stage(0.0, 0.6), table)
    quality = verdict.judge(finalists, options, verdict.ATLAS)
    best = leader(finalists)
    assert isinstance(best.problem, Cut)
    cut, warp = best.problem, best.warp
    cut = replace(cut, size=float(warp.matrix[0].det().abs()) ** (1 / 3))
    finest = min(_FINEST, max(1.5 / section.grain, 66))
    levels = ladder(min(90, finest), finest, options, section.unit)
    prior = options.prior(_PRIOR, section.unit)
    fit, agreement = refine(cut, warp, prior, levels, options.stage(0.6, 0.8), evenness=_EVENNESS, adapt=_ADAPT)
    for _ in range(_LEARN):
        fit, _ = refine(
            _learnt(cut, fit.warp, volume), fit.warp, fit.prior, levels[-1:], options, evenness=_EVENNESS, adapt=_ADAPT
        )
    embed = Linear(np.insert(section.to_frame.matrix, 2, 0, axis=0))
    quality = replace(
        quality,
        plane=cut.pile.plane,
        correlation=float(agreement.correlation),
        overlap=float(agreement.overlap),
        scale=cut.size / section.unit,
        level=best.detail,
    )
    return Transform((embed, *steps_of(fit.warp, options), cut.pile.to_atlas), quality, section.footprint())
