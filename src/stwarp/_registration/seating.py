"""A first place in the atlas for every section of one brain: a shared plane and scale, then levels and poses."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from stwarp._core.features import Level, level
from stwarp._errors import AlignmentError
from stwarp._registration import verdict
from stwarp._registration.block import Block, Seat, seat_at
from stwarp._registration.contest import EVEN, Candidate, leader
from stwarp._registration.cut import Cut
from stwarp._registration.options import Options
from stwarp._registration.ordering import Votes, agreed_levels
from stwarp._registration.placement import Where, find_cut
from stwarp._registration.section import Section
from stwarp._registration.symmetry import Axis, midlines
from stwarp._values.steps import Linear

_SCOUTS = 16  # sections that are searched for through the whole atlas when z is a distance
_MOST_SCOUTS = 48
_TOLERANCE = 0.05  # of the atlas's size, between a section's own level and the stack's
_AXIS_FAVOUR = 1.5
_SURE = 13.0  # nats
_SUSPECT = 0.55  # of the neighbours' strength
_LEAST_SIZE = 0.33  # of the atlas; a smaller section could not show where else it belongs
_MISPLACED = 1.5  # times its strength where z puts it
_FACE_DOWN = 0.1  # gain in correlation with the neighbours
_NEIGHBOURS = 3  # on each side


def _shared_block(scouted: dict[int, list[Candidate]], sections: Sequence[Section], options: Options) -> Block:
    leaders = {
        index: leader(finalists)
        for index, finalists in scouted.items()
        if verdict.convinces(finalists, verdict.atlas_bar(sections[index], options))
    }
    if not leaders:
        raise AlignmentError(f"None of the {len(scouted)} sections tried matches the atlas. {verdict.ATLAS.advice}")
    piles = {index: best.problem.pile for index, best in leaders.items() if isinstance(best.problem, Cut)}
    plane = Counter(pile.plane for pile in piles.values()).most_common(1)[0][0]
    agreeing = [index for index, pile in piles.items() if pile.plane == plane]
    pile, matrices = piles[agreeing[0]], np.array([leaders[index].matrix for index in agreeing])
    normals = np.cross(matrices[:, :3, 0], matrices[:, :3, 1])
    units = [sections[index].unit * (sections[index].um_per_unit or 1.0) for index in agreeing]
    to_pile = np.diag([pile.size] * 3 + [1.0])
    to_pile[2, :2] = pile.size * np.median(-normals[:, :2] / normals[:, 2:], axis=0)
    to_pile[:3, 3] = np.add(pile.raster.grid.origin, pile.raster.grid.end) / 2
    return Block(pile, Linear(to_pile), float(np.median(np.linalg.norm(normals, axis=1) ** 0.5 / units)))


def _votes(z: float, finalists: Sequence[Candidate], block: Block) -> Votes:
    in_plane = [c for c in finalists if isinstance(c.problem, Cut) and c.problem.pile.plane == block.pile.plane]
    levels = block.to_pile.inverse(np.array([c.matrix[:3, 3] for c in in_plane or finalists]))[:, 2]
    return Votes(z, levels, np.array([c.strength for c in in_plane] or [0.0] * len(levels)))


def _nearby(index: int, count: int) -> list[int]:
    return [i for i in range(max(0, index - _NEIGHBOURS), min(count, index + _NEIGHBOURS + 1)) if i != index]


def among_neighbours(values: Sequence[float], index: int) -> float:
    return float(np.median([values[i] for i in _nearby(index, len(values))]))


def _helped_by_neighbours(
    seats: list[Seat], sections: Sequence[Section], axes: Sequence[Axis | None], block: Block, options: Options
) -> list[Seat]:
    """A section that the atlas hardly recognises may still look like the next one. Works outwards from sure ones."""
    seats, unsure = list(seats), {index for index, seat in enumerate(seats) if seat.strength < _SURE or seat.other_pose}
    while sure_beside := [(i, j) for i in unsure for j in (i - 1, i + 1) if 0 <= j < len(seats) and j not in unsure]:
        index = max(sure_beside, key=lambda two: seats[two[1]].strength)[0]
        guides = [seats[j].upright(sections[j], block.grid) for i, j in sure_beside if i == index]
        guided = seat_at(seats[index].z, sections[index], None, block, options, guides)
        if axes[index]:
            centred = seat_at(seats[index].z, sections[index], axes[index], block, options, guides)
            guided = centred if _AXIS_FAVOUR * centred.strength > guided.strength else guided
        seats[index] = replace(guided, out_of_order=seats[index].out_of_order)
        unsure.remove(index)
    return seats


def _one_handedness(seats: list[Seat], sections: Sequence[Section], block: Block) -> list[Seat]:
    """In a symmetric atlas only the neighbours can show that a section lies face down."""
    if block.midline is None:
        return seats
    flip = np.diag([-1.0, 1.0, 1.0])
    flip[0, 2] = 2 * block.midline
    grid = block.grid.resized([n // 2 for n in block.grid.size])

    def pattern(seat: Seat, section: Section) -> Tensor:
        seen: Level = level(seat.upright(section, grid), 1 / 40, EVEN)
        values = torch.cat([seen.channels[:1], seen.channels[1:2] * seen.channels[:1]]).flatten()
        return values / (values.norm() + 1e-6)

    hands = [[seat, replace(seat, pose=seat.pose.then(Linear(flip)))] for seat in seats]
    patterns = torch.stack(
        [torch.stack([pattern(s, section) for s in two]) for two, section in zip(hands, sections, strict=True)]
    ).cpu()
    turned = np.zeros(len(seats), int)
    for _ in seats:
        chosen = patterns[np.arange(len(seats)), turned]
        likeness = torch.stack([patterns[i] @ chosen[_nearby(i, len(seats))].mean(dim=0) for i in range(len(seats))])
        gain = (likeness[np.arange(len(seats)), 1 - turned] - likeness[np.arange(len(seats)), turned]).numpy()
        if gain.max() < _FACE_DOWN:
            break
        turned[gain.argmax()] ^= 1
    turned ^= int(turned.mean() > 0.5)
    return [two[hand] for two, hand in zip(hands, turned, strict=True)]


def seat_sections(
    sections: Sequence[Section], z: np.ndarray, where: Where, options: Options
) -> tuple[Block, list[Seat], bool]:
    """For sections in the order of `z`. Also returns whether z measures distance, and not order alone."""
    count, scouted = len(sections), {}

    def scout(number: int) -> None:
        nonlocal where
        spread = np.unique(np.linspace(0, count - 1, number + 2 * (count > number)).round().astype(int))
        chosen = spread[1:-1] if count > number else spread
        for done, index in enumerate(sorted(chosen.tolist(), key=lambda index: abs(index - count / 2))):
            if index not in scouted:
                scouted[index] = find_cut(sections[index], where, replace(options, progress=lambda done: None))
            if verdict.is_plain(scouted[index], 2.0) and isinstance(cut := leader(scouted[index]).problem, Cut):
                where = replace(where, planes=(cut.pile.plane,))
            options.progress(0.5 * done / len(chosen))

    for number in (_SCOUTS, _MOST_SCOUTS):
        scout(number)
        block = _shared_block(scouted, sections, options)
        levels, is_distance = agreed_levels([_votes(z[i], found, block) for i, found in scouted.items()], z, _TOLERANCE)
        if is_distance:
            break

    seats, levels = [], block.drawn_in(levels)
    axes = midlines(sections) if block.midline is not None and options.angle is None else [None] * count
    for section, axis, expected in zip(sections, axes, levels.tolist(), strict=True):
        seats.append(seat_at(expected, section, axis, block, options))
        options.progress(0.5 + 0.5 * len(seats) / count)

    strengths = [seat.strength for seat in seats]
    usual = np.array([among_neighbours(strengths, index) for index in range(count)])
    shares = np.divide(strengths, usual.clip(1e-6))
    shares[[block.scale_of(section) < _LEAST_SIZE for section in sections]] = 1
    # Where the neighbours match nothing either, as beyond the atlas's end, a poor match says nothing about order.
    telling = [index for index in np.argsort(shares).tolist() if usual[index] >= _SURE]
    suspects = [index for index in telling[:_SCOUTS] if shares[index] < _SUSPECT]
    for index in (index for index in telling if index in scouted or index in suspects):
        finalists = scouted.get(index) or find_cut(sections[index], where, replace(options, progress=lambda done: None))
        vote = _votes(z[index], finalists, block)
        own_level = float(vote.levels[vote.strengths.argmax()])
        is_far = abs(own_level - levels[index]) > 1.5 * _TOLERANCE
        if is_far and verdict.convinces(finalists, verdict.atlas_bar(sections[index], options)):
            elsewhere = seat_at(own_level, sections[index], axes[index], block, options)
            if elsewhere.strength > _MISPLACED * seats[index].strength:
                seats[index] = replace(elsewhere, out_of_order=True)
    seats = _helped_by_neighbours(seats, sections, axes, block, options)
    return block, _one_handedness(seats, sections, block) if options.mirror is None else seats, is_distance
