"""A first place in the atlas for every section of one brain: its level and its pose there."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stwarp._core.features import level
from stwarp._core.raster import batched
from stwarp._registration import guidance
from stwarp._registration.block import Block, Seat
from stwarp._registration.contest import EVEN
from stwarp._registration.options import Options
from stwarp._registration.placement import Where
from stwarp._registration.posing import Trial, best_seats
from stwarp._registration.scouting import TOLERANCE, Scout, Survey, scout_in, surveyed
from stwarp._registration.section import Section
from stwarp._registration.symmetry import Axis, midlines
from stwarp._values.steps import Linear

_MOST_SUSPECTS = 16
_AXIS_FAVOUR = 1.5
_SURE = 13.0  # nats
_SAME_POSE = 0.12  # of the section's size
_SUSPECT = 0.55  # of the neighbours' strength
_LEAST_SIZE = 0.33  # of the atlas; a smaller section could not show where else it belongs
_MISPLACED = 1.5  # times its strength where z puts it
_FACE_DOWN = 0.1  # gain in correlation with the neighbours
_NEIGHBOURS = 3  # on each side
_AT_ONCE = 16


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
        trials = [Trial(seats[index].z, sections[index], axis, guides) for axis in (None, *filter(None, [axes[index]]))]
        free, *centred = best_seats(trials, block, options.silent)
        seats[index] = next((seat for seat in centred if _AXIS_FAVOUR * seat.strength > free.strength), free)
        unsure.remove(index)
    return seats


def _one_handedness(seats: list[Seat], sections: Sequence[Section], block: Block) -> list[Seat]:
    """In a symmetric atlas only the neighbours can show that a section lies face down."""
    if block.midline is None:
        return seats
    flip = np.diag([-1.0, 1.0, 1.0])
    flip[0, 2] = 2 * block.midline
    grid = block.grid.resized([n // 2 for n in block.grid.size])

    hands = [[seat, replace(seat, pose=seat.pose.then(Linear(flip)))] for seat in seats]

    def patterns_of(rows: range) -> Tensor:
        drawn = batched([seat.upright(sections[i], grid) for i in rows for seat in hands[i]])
        cover, detail = level(drawn, 1 / 40, EVEN).channels[:2].flatten(2)
        return functional.normalize(torch.cat([cover, detail * cover], dim=1), dim=1).unflatten(0, (-1, 2)).cpu()

    patterns = torch.cat(
        [patterns_of(range(len(seats))[start : start + _AT_ONCE]) for start in range(0, len(seats), _AT_ONCE)]
    )
    rows, turned = torch.arange(len(seats)), torch.zeros(len(seats), dtype=torch.long)
    for _ in seats:
        chosen = patterns[rows, turned]
        likeness = torch.stack([patterns[i] @ chosen[_nearby(i, len(seats))].mean(dim=0) for i in range(len(seats))])
        gain = likeness[rows, 1 - turned] - likeness[rows, turned]
        if gain.max() < _FACE_DOWN:
            break
        turned[gain.argmax()] ^= 1
    turned ^= int(2 * turned.sum() > len(seats))
    return [two[hand] for two, hand in zip(hands, turned.tolist(), strict=True)]


def _heeding(scout: Scout, seat: Seat, section: Section, block: Block) -> Seat:
    """A sure search in three dimensions overrules a glance at one plane."""
    xy, place = section.raster.probes(100).cpu().numpy().astype(float), scout.best.to_pile
    found, scale = block.to_pile.inverse(place(xy))[:, :2], block.scale_of(section)
    pose = Linear(guidance.procrustes(xy, found, bool(np.linalg.det(place.matrix[:2, :2]) < 0), scale))
    is_same = np.linalg.norm(pose(xy) - seat.pose(xy), axis=1).mean() < _SAME_POSE * scale
    return Seat(seat.z, seat.pose if is_same else pose, max(seat.strength, _SURE))


def _checked_by_scouts(
    seats: list[Seat],
    sections: Sequence[Section],
    axes: Sequence[Axis | None],
    survey: Survey,
    where: Where,
    options: Options,
) -> list[Seat]:
    """A section that is sure of its own place gets it. One far weaker than its neighbours is searched for first."""
    block, scouts, seats, strengths = survey.block, dict(survey.scouts), list(seats), [seat.strength for seat in seats]
    usual = np.array([among_neighbours(strengths, index) for index in range(len(seats))])
    shares = np.divide(strengths, usual.clip(1e-6))
    shares[[block.scale_of(section) < _LEAST_SIZE for section in sections]] = 1
    # Where the neighbours match nothing either, as beyond the atlas's end, a poor match says nothing about order.
    telling = [index for index in np.argsort(shares).tolist() if usual[index] >= _SURE]
    for index in telling[:_MOST_SUSPECTS]:
        if shares[index] < _SUSPECT and index not in scouts:
            scouts[index] = scout_in(block, sections[index], where, options)
    for index, scout in scouts.items():
        if not scout.is_sure:
            continue
        section, own_level = sections[index], scout.best.level_in(block)
        if abs(own_level - seats[index].z) < 1.5 * TOLERANCE:
            seats[index] = _heeding(scout, seats[index], section, block)
        elif index in telling:
            elsewhere = best_seats([Trial(own_level, section, axes[index])], block, options.silent)[0]
            if elsewhere.strength > _MISPLACED * seats[index].strength:
                seats[index] = replace(_heeding(scout, elsewhere, section, block), out_of_order=True)
    return seats


def seat_sections(
    sections: Sequence[Section], z: np.ndarray, where: Where, options: Options
) -> tuple[Block, list[Seat]]:
    """For sections in the order of `z`."""
    survey, count = surveyed(sections, z, where, options.stage(0.0, 0.5)), len(sections)
    block = survey.block
    axes = midlines(sections) if block.midline is not None and options.angle is None else [None] * count
    trials = list(map(Trial, block.drawn_in(survey.levels).tolist(), sections, axes, strict=True))
    seats = best_seats(trials, block, options.stage(0.5, 1.0))
    seats = _checked_by_scouts(seats, sections, axes, survey, where, options)
    seats = _helped_by_neighbours(seats, sections, axes, block, options)
    return block, _one_handedness(seats, sections, block) if options.mirror is None else seats
