"""The sections of one brain into an atlas, fitted together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_high

import numpy as np
import torch

from stwarp._core.features import Level, level
from stwarp._core.flow import Modes
from stwarp._core.grid import Grid
from stwarp._core.joint import Group, solve_jointly
from stwarp._core.match import Match
from stwarp._core.prior import Prior
from stwarp._core.raster import Raster, batched
from stwarp._core.warp import Warp
from stwarp._registration import verdict
from stwarp._registration.block import Block, Seat
from stwarp._registration.diagnosis import diagnosed, history_of, seen_from
from stwarp._registration.options import Options
from stwarp._registration.placement import LOOK, Placed, Where, described, place_section, side_of
from stwarp._registration.refine import steps_of
from stwarp._registration.seating import among_neighbours, seat_sections
from stwarp._registration.section import Section
from stwarp._registration.volume import Pile
from stwarp._values.quality import Quality
from stwarp._values.steps import Linear
from stwarp._values.trace import Trace
from stwarp._values.transform import Transform

_SHARED = Prior(scale=0.1, shear=0.08, tilt=0.1, a=0.15, strain=0.1, depth=1.0)
_OWN = Prior(shift=0.05, level=0.012, turn=0.1, tilt=0.0, scale=0.0, shear=0.0, a=0.11, strain=0.14, depth=0.3)
_OWN_STAINED = replace(_OWN, a=0.055, strain=0.24)  # a stain has no sampling noise for a soft warp to chase
_ROOM = 0.7  # of the usual gap between sections
# Pixels to the atlas's size, modes of each section, modes of the shared warp, and steps.
_SCHEDULE = ((30, 16, 40, 4), (48, 32, 120, 4), (80, 72, 240, 4), (130, 130, 400, 5))
_GROUP = 16
_MARGIN = 0.04  # of the atlas's size
_ORDER = 3
_LEARNING_PIXELS = 70
_TEACHERS = 100  # sections
_COARSE_PIXELS = 48


@dataclass(frozen=True)
class _Fitted:
    """A section's own warp and its diagnosis. `coarse` is its strength and correlation at a wide blur."""

    warp: Warp
    quality: Quality
    trace: Trace
    coarse: tuple[float, float]

    @property
    def fine(self) -> tuple[float, float]:
        return self.quality.strength or 0.0, self.quality.correlation or 0.0


def _observed(rasters: Sequence[Raster], pixels: float) -> Level:
    return level(batched(rasters), 1 / pixels, LOOK)


def _upright(seats: Sequence[Seat], sections: Sequence[Section], block: Block) -> list[Raster]:
    """Some sections in the block's frame, on as little of it as holds them all."""
    xy = np.concatenate([seat.pose(s.to_frame(s.spread_points(2000))) for seat, s in zip(seats, sections, strict=True)])
    low = np.clip(xy.min(axis=0) - _MARGIN, block.grid.origin, np.subtract(block.grid.end, _MARGIN))
    high = np.clip(xy.max(axis=0) + _MARGIN, low + _MARGIN, block.grid.end)
    grid = Grid.covering(low, high, block.grid.spacing[0])
    return [seat.upright(section, grid) for seat, section in zip(seats, sections, strict=True)]


def _taught(pile: Pile, rasters: Sequence[Raster], warps: Sequence[Warp], shared: Warp) -> Pile:
    """The atlas with the bright and the dim part of each region also painted as this brain shows it."""
    positions, values, channels = [], [], min(len(raster.values) for raster in rasters)
    for index in range(0, len(rasters), -(-len(rasters) // _TEACHERS)):
        raster, (group, row) = rasters[index], divmod(index, _GROUP)
        inside = raster.tissue.flatten() > 0.9
        positions.append(shared(warps[group][row : row + 1](raster.grid.points(inside.device)[inside]))[0])
        values.append(raster.values[:channels].flatten(1)[:, inside])
    return pile.shaded.taught(torch.cat(positions), torch.cat(values, dim=1), rasters[0].amounts, len(values))


def _fit(
    block: Block, seats: Sequence[Seat], sections: Sequence[Section], own: Prior, options: Options
) -> tuple[Warp, list[_Fitted]]:
    """The shared warp, and each section's part."""
    device, times, size = sections[0].device, options.settings.time_steps, block.pile.size
    z = [seat.z for seat in seats]
    box = Grid((*block.grid.origin, min(z)), (*block.grid.spacing, max(z) - min(z) + 1e-3), (*block.grid.size, 2))
    matrix = torch.tensor(block.to_pile.matrix[None], dtype=torch.float32, device=device)
    shared = Warp.starting_at(matrix, Modes.around(box, 3, 1, device), times)
    matrices = torch.eye(4).to(matrix).repeat(len(seats), 1, 1)
    matrices[:, 2, 3] = matrix.new_tensor(z)
    batches = [slice(start, start + _GROUP) for start in range(0, len(seats), _GROUP)]
    rasters = [raster for rows in batches for raster in _upright(seats[rows], sections[rows], block)]
    warps = [
        Warp.starting_at(matrices[rows], Modes.around(rasters[rows.start].grid, 3, 1, device), times)
        for rows in batches
    ]

    bends, shared_prior = options.model == "diffeomorphic", options.prior(_SHARED, size / block.um_per_unit)
    effort = np.cumsum([pixels**2 * steps for pixels, _, _, steps in _SCHEDULE])
    order = options.settings.order or _ORDER
    groups: list[Group] = []
    histories = []
    for (pixels, own_modes, shared_modes, steps), done in zip(_SCHEDULE, effort / effort[-1], strict=True):
        # A stain already looks like the reference.
        learns = pixels >= _LEARNING_PIXELS and not sections[0].raster.is_stain
        pile = _taught(block.pile, rasters, warps, shared) if learns else block.pile
        source = level(pile.painted(), size / pixels, LOOK)
        groups.clear()
        for rows, warp in zip(batches, warps, strict=True):
            warp = warp.with_modes(own_modes if bends else 1)
            match = Match(_observed(rasters[rows], pixels), source, warp.modes, order, options.known)
            groups.append(Group(match, warp))
        shared, moves = solve_jointly(groups, shared.with_modes(shared_modes if bends else 1), own, shared_prior, steps)
        warps = [group.warp for group in groups]
        histories.append([history_of(group.match, moves) for group in groups])
        options.progress(done)

    fitted, source = [], level(pile.painted(), size / _COARSE_PIXELS, LOOK)
    for rows, group, *history in zip(batches, groups, *histories, strict=True):
        wide = Match(_observed(rasters[rows], _COARSE_PIXELS), source, group.warp.modes, order, options.known)
        wide(Group(wide, group.warp).positions(shared))
        coarse = wide.agreement()
        figures = zip(coarse.strength.tolist(), coarse.correlation.tolist(), strict=True)
        diagnoses = diagnosed(group.match, group.positions(shared), np.hstack(history))
        for row, (diagnosis, at_wide_blur) in enumerate(zip(diagnoses, figures, strict=True)):
            fitted.append(_Fitted(group.warp[row : row + 1], *diagnosis, at_wide_blur))
    return shared, fitted


def _fit_both_ways(
    block: Block, seats: Sequence[Seat], sections: Sequence[Section], own: Prior, options: Options
) -> tuple[Warp, list[Seat], list[_Fitted], set[int]]:
    """A section that could lie two ways enters twice, and the stronger stays. Also returns those still in doubt."""
    doubled = {index: replace(seat, pose=seat.other_pose) for index, seat in enumerate(seats) if seat.other_pose}
    entered = [*sections, *(sections[index] for index in doubled)]
    shared, fitted = _fit(block, [*seats, *doubled.values()], entered, own, options)
    seats, guesses = list(seats), set()
    for index, other_seat in reversed(doubled.items()):
        other = fitted.pop()
        first, second = fitted[index].fine[0], other.fine[0]
        if second > first:
            seats[index], fitted[index] = other_seat, other
        if not verdict.is_clear_choice(first, second):
            guesses.add(index)
    return shared, seats, fitted, guesses


def _standings(figures: Sequence[tuple[float, float]], areas: np.ndarray) -> list[verdict.Standing]:
    """From each section's strength and correlation."""
    strengths, correlations = np.transpose(figures).tolist()
    per_area, of_strongest = (strengths / areas).tolist(), max(figures)[1]
    return [
        verdict.Standing(
            strength, area * among_neighbours(per_area, i), correlation, among_neighbours(correlations, i), of_strongest
        )
        for i, ((strength, correlation), area) in enumerate(zip(figures, areas, strict=True))
    ]


def _placed_together(sections: Sequence[Section], z: np.ndarray, where: Where, options: Options) -> list[Placed]:
    if len(sections) == 1:
        return [place_section(sections[0], where, options)]
    order = np.argsort(z, kind="stable")
    sections = [sections[index] for index in order]
    block, seats = seat_sections(sections, z[order], where, options.stage(0.0, 0.4))
    usual_prior = _OWN_STAINED if sections[0].raster.is_stain else _OWN
    own = replace(options.prior(usual_prior, block.pile.size / block.um_per_unit), scale=0.0, shear=0.0)
    # Sections that were free to pass each other would gather on whichever planes of the atlas suit them best.
    room = min(1.0, _ROOM * np.ptp([seat.z for seat in seats]) / len(seats) / own.level)
    own = replace(own, level=room * own.level, depth=room * own.depth)
    shared, seats, fitted, guesses = _fit_both_ways(block, seats, sections, own, options.stage(0.4, 1.0))

    ending = [*steps_of(shared, options), block.pile.to_atlas]
    chains = [
        [section.to_frame.then(seat.pose).then(Linear.onto_plane()), *steps_of(fit.warp, options), *ending]
        for section, seat, fit in zip(sections, seats, fitted, strict=True)
    ]
    spread = [Transform(tuple(chain)).apply(s.spread_points(30)) for chain, s in zip(chains, sections, strict=True)]
    reflection, side = side_of(np.concatenate(spread), where, False)

    placed, areas = [], np.square([block.scale_of(section) for section in sections])
    fine, coarse = _standings([fit.fine for fit in fitted], areas), _standings([fit.coarse for fit in fitted], areas)
    for index, (section, seat, fit) in enumerate(zip(sections, seats, fitted, strict=True)):
        quality = replace(fit.quality, features=options.features, hemisphere=side, out_of_order=seat.out_of_order)
        if reason := verdict.against_section_in_stack(
            quality.overlap or 0.0, fine[index], coarse[index], is_guess=index in guesses
        ):
            placed.append(Placed(verdict.refusal(reason, 3)))
        else:
            trace = seen_from(fit.trace, section.to_frame.then(seat.pose))
            placed.append(Placed(described([*chains[index], *reflection], section, block.pile.plane, quality, trace)))
    return [placed[index] for index in np.argsort(order)]


def place_series(sections: Sequence[Section], z: np.ndarray, where: Where, options: Options) -> list[Placed]:
    """A section that fits nowhere is refused, and the rest go on. Raises `AlignmentError` if none fits."""
    widths = [section.unit_um for section in sections]
    usual = median_high(widths)
    reasons = [verdict.against_width_in_stack(width / usual) for width in widths]
    kept = [index for index, reason in enumerate(reasons) if not reason]
    placed = iter(_placed_together([sections[index] for index in kept], z[kept], where, options))
    return [Placed(verdict.refusal(reason, 3)) if reason else next(placed) for reason in reasons]
