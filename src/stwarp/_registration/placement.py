"""One section into an atlas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from stwarp._core.features import Look
from stwarp._core.grid import Grid, lift, sample
from stwarp._core.prior import Prior
from stwarp._core.warp import Warp
from stwarp._registration import guidance, verdict
from stwarp._registration.contest import Candidate, Round, contest, enter, leader, shortlist
from stwarp._registration.cut import Cut, Tilt
from stwarp._registration.diagnosis import with_distortion
from stwarp._registration.options import Options, Pairs
from stwarp._registration.refine import ladder, refine, steps_of
from stwarp._registration.search import Sweep, best_poses
from stwarp._registration.section import Section
from stwarp._registration.volume import AXES, Pile, Plane, Volume
from stwarp._values.quality import Quality
from stwarp._values.steps import Linear, Step
from stwarp._values.trace import Trace
from stwarp._values.transform import Transform

LOOK = Look(evenness=0.25, surround=2.2)  # a stain and a count of cells agree only over short distances

_PRIOR = Prior(scale=0.1, a=0.22, strain=0.07, doubt=0.12)
# A rough fit that is free to buckle settles between levels.
_SEARCH_PRIOR = replace(_PRIOR, strain=0.12, depth=0.3)
_ANGLES = 40
_RIM_WEIGHT = 4.5
_TILTS = ((0.0, 0.0), (0.0, -0.12), (0.0, 0.12))  # a blade mostly errs about the horizontal axis
_ENTRANTS = 48
_ROUNDS = (Round(36, 16, 5, keep=16, look=Look(evenness=0.6)), Round(58, 32, 5, keep=6, look=Look(evenness=0.6)))
_TIEBREAK = Round(90, 48, 4, keep=5, look=Look(evenness=0.5), caution=1.2, memory=0.4, bonus=1.2)
_FEW = (14, 5, 3, 3)  # entrants, and those kept after each round
_COARSEST, _FINEST = 42, 130
_SHRINKAGE = (0.97, 1.1)  # µm of the atlas for each µm of a section
_SHARES = 1.15 ** np.arange(-7, 1.0)  # of the atlas's size, for a section in unknown units
_SIZE_RANGE = (1 / 8, 2.0)
_PLAIN_LEAD = 1.8
_CORONAL_FAVOUR = 1.15
_PROMISING = 0.92
# Nats. A wider search finds better matches by chance.
_OTHER_PLANE, _ANY_SIZE, _SQUASHED = 6.0, 4.0, 4.0
_SQUASH = 1.16
_WEAK = 1.5  # times the bar
_LEARNING_ROUNDS = 2


@dataclass(frozen=True)
class Where:
    """The atlas, and what the user knows of the cut: its possible planes, its range of levels in µm, and its side.

    `table` (channel, region code) paints the atlas with channels that follow the section's first.
    """

    volume: Volume
    planes: tuple[Plane, ...] = tuple(AXES)
    levels: tuple[float, float] | None = None
    hemisphere: str | None = None
    table: np.ndarray | None = None

    def pile(self, plane: Plane, device: torch.device) -> Pile:
        pile = self.volume.pile(plane, device)
        return pile if self.table is None else replace(pile, table=pile.raster.tissue.new_tensor(self.table))


@dataclass(frozen=True)
class Placed:
    """A transform into the atlas, with the posterior standard deviation of (AP, DV, ML) on a grid in the frame."""

    transform: Transform
    doubt: torch.Tensor | None = None
    grid: Grid | None = None

    def doubt_at(self, xy: np.ndarray) -> np.ndarray:
        """In µm, (n, 3)."""
        if self.doubt is None or self.grid is None:
            return np.zeros((len(xy), 3))
        framed = self.doubt.new_tensor(np.nan_to_num(self.transform._steps[0](xy))[None, :, :2])
        return sample(self.doubt[None], self.grid, framed, "border")[0].T.numpy()


def _size_is_known(section: Section, options: Options) -> bool:
    return bool(section.um_per_unit) or options.model == "rigid"


def _sizes(section: Section, pile: Pile, options: Options) -> list[float]:
    if not _size_is_known(section, options):
        return (pile.size * _SHARES).tolist()
    size = section.unit_um
    if not _SIZE_RANGE[0] < size / pile.size < _SIZE_RANGE[1]:
        raise verdict.sizes_differ(size / pile.size, _SIZE_RANGE)
    return [size * factor for factor in _SHRINKAGE]


def _sweep(section: Section, plane: Plane, where: Where, options: Options) -> Sweep:
    angles, mirrors = guidance.turns(section.to_frame.matrix, np.eye(3), options, _ANGLES)
    if where.volume.midline is not None and plane != "sagittal":
        mirrors = mirrors[:1]  # a mirror image is the same cut on the other side
    return Sweep(angles, mirrors, options.shared, _RIM_WEIGHT)


def _entrants(cut: Cut, tilts: Sequence[Tilt], where: Where, options: Options) -> list[Candidate]:
    plane, span, midline = cut.pile.plane, where.levels, where.volume.midline
    if midline is not None and plane == "sagittal":
        span = span or (0.0, midline)
    scans = cut.scan(_sweep(cut.observed, plane, where, options), span, tilts)
    return [entrant for found in scans for entrant in enter(cut, *best_poses(*found, _ENTRANTS), options)]


def _likeliest_first(section: Section, where: Where, options: Options) -> dict[Plane, float]:
    """The planes, each with its promise as a share of the first one's."""

    def promise(plane: Plane) -> float:
        pile, sweep = where.pile(plane, section.device), _sweep(section, plane, where, options)
        best = max(Cut(section, pile, size).glance(sweep) for size in _sizes(section, pile, options)[::-3])
        return best * (_CORONAL_FAVOUR if plane == "coronal" else 1)

    promises = {plane: promise(plane) if len(where.planes) > 1 else 1.0 for plane in where.planes}
    order = sorted(promises, key=promises.__getitem__, reverse=True)
    return {plane: promises[plane] / max(promises[order[0]], 1e-6) for plane in order}


def _unsquashed(candidate: Candidate, options: Options) -> list[Candidate]:
    """The pose drawn out towards each side. A blade squashes a section, whose far edge a fit then never finds."""
    cut, matrix = candidate.problem, candidate.warp.matrix[0]
    assert isinstance(cut, Cut)
    positions = candidate.warp(cut.observed.raster.probes(100))[0]
    stretches = torch.eye(4).to(matrix).repeat(2, 2, 1, 1)
    for axis in (0, 1):
        stretches[axis, :, axis, axis] = _SQUASH
        stretches[axis, :, axis, 3] = (1 - _SQUASH) * torch.stack(positions[:, axis].aminmax())
    squashed = replace(cut, surprise=cut.surprise + _SQUASHED)
    return enter(squashed, torch.zeros(4), stretches.flatten(0, 1) @ matrix, options)


def _through_planes(section: Section, where: Where, options: Options, surprise: float) -> list[Candidate]:
    """The finalists of a search that tries further planes until one cut stands clear of the rest."""
    finalists: list[Candidate] = []
    for plane, promise in _likeliest_first(section, where, options).items():
        if finalists and verdict.is_plain(finalists, _PLAIN_LEAD if promise > _PROMISING else verdict.ATLAS.lead):
            break
        pile, entrants = where.pile(plane, section.device), []
        for size in _sizes(section, pile, options):
            cut = Cut(section, pile, size, surprise + _OTHER_PLANE * bool(finalists))
            entrants += _entrants(cut, _TILTS, where, options)
        finalists += contest(shortlist(entrants, _ENTRANTS, 0.055), _ROUNDS, _SEARCH_PRIOR, options)
    finalists = contest(shortlist(finalists, _TIEBREAK.keep, 0.025), [_TIEBREAK], _SEARCH_PRIOR, options)
    if leader(finalists).strength < _WEAK * verdict.atlas_bar(section, options).strength:
        rounds = [replace(this, keep=4) for this in (*_ROUNDS, _TIEBREAK)]
        entrants = [entrant for finalist in finalists for entrant in _unsquashed(finalist, options)]
        finalists += contest(entrants, rounds, _SEARCH_PRIOR, options)
    return finalists


def find_cut(section: Section, where: Where, options: Options) -> list[Candidate]:
    """The finalists of the search."""
    if _size_is_known(section, options):
        return _through_planes(section, where, options, 0.0)
    finalists, plane = _through_planes(section, where, options, _ANY_SIZE), where.planes[0]
    could_be_um = _SIZE_RANGE[0] < section.unit / where.pile(plane, section.device).size < _SIZE_RANGE[1]
    if verdict.convinces(finalists, verdict.atlas_bar(section, options)) or not could_be_um:
        return finalists
    # Among so many sizes the right pose can be crowded out, and most positions are in µm.
    in_um = replace(section, um_per_unit=1.0)
    return finalists + _through_planes(in_um, replace(where, planes=(plane,)), options, _ANY_SIZE)


def find_level(cut: Cut, tilt: Tilt, where: Where, options: Options) -> list[Candidate]:
    """As `find_cut`, in a third of the time, for a section whose plane, tilt and size are known."""
    rounds = [replace(this, keep=keep) for this, keep in zip((*_ROUNDS, _TIEBREAK), _FEW[1:], strict=True)]
    return contest(shortlist(_entrants(cut, [tilt], where, options), _FEW[0], 0.055), rounds, _SEARCH_PRIOR, options)


def _given_cut(section: Section, start: Pairs, where: Where, options: Options) -> tuple[Pile, Warp]:
    normal = np.linalg.svd(start.target - start.target.mean(axis=0), full_matrices=False)[2][2]
    pile = where.pile(max(where.planes, key=lambda plane: abs(normal[AXES[plane][2]])), section.device)
    term = guidance.anchors(start, section, pile.to_atlas.inverse)
    return pile, guidance.warp_through(term, section, "diffeomorphic", options, None)


def side_of(positions: np.ndarray, where: Where, is_known: bool) -> tuple[list[Step], str]:
    """The reflection, if one is needed, that brings these atlas positions to the user's hemisphere; and their side."""
    midline = where.volume.midline
    lateral = positions[:, 2] - (where.volume.middle if midline is None else midline)
    right = np.mean(lateral > 0)
    if 0.3 < right < 0.7:
        return [], "both"
    found = "right" if right > 0.5 else "left"
    if midline is None or is_known or found == where.hemisphere:
        return [], found
    if where.hemisphere is None:
        return [], "unknown"
    reflection = np.diag([1.0, 1.0, -1.0, 1.0])
    reflection[2, 3] = 2 * midline
    return [Linear(reflection)], where.hemisphere


def described(steps: Sequence[Step], section: Section, plane: Plane, quality: Quality, trace: Trace) -> Transform:
    """The transform of these steps, with its quality completed by the plane that it puts the section on."""
    xy = section.spread_points()
    positions = Transform(tuple(steps)).apply(xy)[:, AXES[plane]]
    normal = np.cross(*Linear.through(xy, positions).matrix[:3, :2].T)
    about_vertical, about_horizontal = np.degrees(np.arctan(-normal[:2] / normal[2])).tolist()
    quality = replace(
        quality,
        mirrored=bool(normal[2] < 0),
        scale=float(np.linalg.norm(normal) ** 0.5),
        plane=plane,
        level=float(positions[:, 2].mean()),
        tilt=(about_vertical, about_horizontal),
    )
    return with_distortion(Transform(tuple(steps), quality, section.footprint(), None, trace))


def _runners_up(finalists: Sequence[Candidate]) -> tuple[tuple[float, float], ...]:
    best = leader(finalists)
    others = [c for c in shortlist(finalists, 4, 0.04) if c.distance(best) > 0.04]
    return tuple((float(c.matrix[2, 3]), c.strength) for c in sorted(others, key=lambda c: -c.strength))


def place_section(section: Section, where: Where, options: Options) -> Placed:
    """Raises `AlignmentError` if no cut convinces."""
    quality, coarsest = Quality(), _ROUNDS[0].pixels
    if start := guidance.starting_pairs(section, options):
        pile, warp = _given_cut(section, start, where, options)
    else:
        finalists = find_cut(section, where, options.stage(0.0, 0.6))
        quality = verdict.judge(finalists, options, verdict.atlas_bar(section, options))
        quality = replace(quality, runners_up=_runners_up(finalists))
        best = leader(finalists)
        assert isinstance(best.problem, Cut)
        pile, warp, coarsest = best.problem.pile, best.warp, _COARSEST

    warp = guidance.simplified(warp, section, options, section.unit_um)
    cut = Cut(section, pile, float(warp.matrix[0].det().abs()) ** (1 / 3))
    landmarks = guidance.pull_of(options.landmarks, section, pile.to_atlas.inverse, options, section.unit)
    finest = float(np.clip(2.1 / section.grain, _ROUNDS[-1].pixels, _FINEST))
    levels = ladder(min(coarsest, finest), finest, options, section.unit)
    prior, later = options.prior(_PRIOR, section.unit), options.stage(0.6, 1.0)
    # The figures are those against the atlas itself, which a fit to its own likeness would flatter.
    refined = refine(cut, warp, prior, levels, later, landmarks, look=LOOK)
    fit, (quality, trace) = refined.fit, refined.diagnosed(quality, section, options)
    for _ in range(0 if options.alone else _LEARNING_ROUNDS):
        fit = refine(cut.learnt(fit.warp), fit.warp, prior, levels[-1:], later, landmarks, look=LOOK).fit

    steps = [section.to_frame.then(Linear.onto_plane()), *steps_of(fit.warp, options), pile.to_atlas]
    reflection, side = side_of(Transform(tuple(steps)).apply(section.spread_points()), where, start is not None)
    transform = described([*steps, *reflection], section, pile.plane, replace(quality, hemisphere=side), trace)
    grid = section.raster.grid.resized((10, 10))
    doubt = fit.uncertainty(lift(grid.points(section.device), 3))[0].T.cpu()[np.argsort(AXES[pile.plane]).tolist()]
    return Placed(transform, doubt.unflatten(1, grid.shape), grid)
