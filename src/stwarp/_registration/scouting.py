"""A few sections of one brain, searched for on their own, settle its cutting plane, its scale and its levels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stwarp._errors import AlignmentError
from stwarp._registration import verdict
from stwarp._registration.block import Block
from stwarp._registration.contest import Candidate, leader
from stwarp._registration.cut import Cut
from stwarp._registration.options import Options
from stwarp._registration.ordering import Votes, agreed_levels
from stwarp._registration.placement import Where, find_cut, find_level
from stwarp._registration.section import Section
from stwarp._registration.volume import Pile
from stwarp._values.steps import Linear

TOLERANCE = 0.05  # of the atlas's size, between a section's own level and the stack's

_PIONEERS, _MOST_PIONEERS = 3, 16  # sections that are searched for at any plane, tilt and size
_SCOUTS = 40  # those searched for at all


@dataclass(frozen=True)
class Place:
    """The affine map from a section's frame into a pile that comes closest to a candidate's warp."""

    pile: Pile
    to_pile: Linear
    strength: float

    @classmethod
    def of(cls, candidate: Candidate) -> Place:
        assert isinstance(candidate.problem, Cut)
        points = candidate.problem.observed.raster.probes(100)
        start, end = (xy.cpu().numpy().astype(float) for xy in (points, candidate.warp(points)[0]))
        return cls(candidate.problem.pile, Linear.through(start, end), candidate.strength)

    def level_in(self, block: Block) -> float:
        return float(block.to_pile.inverse(self.to_pile.matrix[:3, 2])[2])


@dataclass(frozen=True)
class Scout:
    """The best place for a section on its own, whether that convinces, and all that it could have."""

    best: Place
    is_sure: bool
    places: list[Place]

    @classmethod
    def of(cls, finalists: Sequence[Candidate], section: Section, options: Options) -> Scout:
        is_sure = verdict.convinces(finalists, verdict.atlas_bar(section, options))
        return cls(Place.of(leader(finalists)), is_sure, list(map(Place.of, finalists)))

    def votes(self, z: float, block: Block) -> Votes:
        places = [place for place in self.places if place.pile.plane == block.pile.plane]
        levels, strengths = [place.level_in(block) for place in places], [place.strength for place in places]
        return Votes(z, np.array(levels), np.array(strengths), self.is_sure)


@dataclass(frozen=True)
class Survey:
    """A level for every section, and the sections that were searched for."""

    block: Block
    levels: np.ndarray
    scouts: dict[int, Scout]


def _shared_block(scouts: dict[int, Scout], sections: Sequence[Section]) -> Block:
    sure = {index: scout.best for index, scout in scouts.items() if scout.is_sure}
    if not sure:
        raise AlignmentError(f"None of the {len(scouts)} sections tried matches the atlas. {verdict.ATLAS.advice}")
    plane = Counter(place.pile.plane for place in sure.values()).most_common(1)[0][0]
    agreeing = [index for index, place in sure.items() if place.pile.plane == plane]
    pile, matrices = sure[agreeing[0]].pile, np.array([sure[index].to_pile.matrix for index in agreeing])
    normals = np.cross(matrices[:, :3, 0], matrices[:, :3, 1])
    units = [sections[index].unit_um for index in agreeing]
    to_pile = np.diag([pile.size] * 3 + [1.0])
    to_pile[2, :2] = pile.size * np.median(-normals[:, :2] / normals[:, 2:], axis=0)
    to_pile[:3, 3] = np.add(pile.raster.grid.origin, pile.raster.grid.end) / 2
    return Block(pile, Linear(to_pile), float(np.median(np.linalg.norm(normals, axis=1) ** 0.5 / units)))


def _spread(number: int, count: int) -> list[int]:
    """From the middle outwards. The two ends show least, and are left out if there is a choice."""
    chosen = np.linspace(0, count - 1, number + 2)[1:-1].round() if count > number else np.arange(count)
    return sorted(set(chosen.astype(int).tolist()), key=lambda index: abs(index - count / 2))


def _pioneers(sections: Sequence[Section], where: Where, options: Options) -> dict[int, Scout]:
    scouts: dict[int, Scout] = {}
    errors = []
    for index in dict.fromkeys(_spread(_PIONEERS, len(sections)) + _spread(_MOST_PIONEERS, len(sections))):
        try:
            finalists = find_cut(sections[index], where, options.silent)
        except AlignmentError as error:  # a tip may be too small to search for
            errors.append(error)
            continue
        scouts[index] = Scout.of(finalists, sections[index], options)
        if verdict.is_plain(finalists, 2.0):
            where = replace(where, planes=(scouts[index].best.pile.plane,))
        sure = sum(scout.is_sure for scout in scouts.values())
        options.progress(sure / _PIONEERS)
        if sure == _PIONEERS:
            break
    if not scouts:
        raise errors[0]
    return scouts


def scout_in(block: Block, section: Section, where: Where, options: Options) -> Scout:
    """Searched for through the block's own planes alone."""
    x, y = (block.to_pile.matrix[2, :2] / block.pile.size).tolist()
    cut = Cut(section, block.pile, block.scale_of(section) * block.pile.size)
    return Scout.of(find_level(cut, (x, y), where, options.silent), section, options)


def surveyed(sections: Sequence[Section], z: np.ndarray, where: Where, options: Options) -> Survey:
    """For sections in the order of `z`. Raises `AlignmentError` if none matches."""
    scouts = _pioneers(sections, where, options.stage(0.0, 0.5))
    block = _shared_block(scouts, sections)
    scouts = {index: scout for index, scout in scouts.items() if scout.best.pile.plane == block.pile.plane}
    others = set(_spread(_SCOUTS, len(sections))) - set(scouts)
    for done, index in enumerate(sorted(others), start=1):
        scouts[index] = scout_in(block, sections[index], where, options)
        options.progress(0.5 + 0.5 * done / len(others))
    block = _shared_block(scouts, sections)
    votes = [scout.votes(z[index], block) for index, scout in scouts.items()]
    return Survey(block, agreed_levels(votes, z, TOLERANCE), scouts)
