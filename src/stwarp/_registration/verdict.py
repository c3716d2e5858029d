"""Whether the best pose is a match or a guess."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stwarp._errors import AlignmentError
from stwarp._registration.contest import Candidate, leader, rival
from stwarp._registration.options import Options
from stwarp._registration.section import Section
from stwarp._values.quality import Quality
from stwarp._values.steps import Linear
from stwarp._values.transform import Transform

_CHANCE = 8.0  # nats; about the strength that the best of many wrong poses reaches
_LEAST_OVERLAP = 0.5
_LEAST_SHARE = 0.4  # of the neighbours' strength; noise and other organs reach about 0.3
_LEAST_COARSE_SHARE = 0.5
_LEAST_LIKENESS = 0.62
_LEAST_OF_STRONGEST = 0.44
_CLEAR_CHOICE = (4.5, 0.2)  # nats, and a share of the weaker
_AMPLE = 30.0
_WIDTH_RANGE = 12.0
_ALIKE = 1.33  # ratio of lengths, within which neither section is a piece of the other
_FREE_PATTERNS = 2  # the atlas's bar allows for a stain's colours
_PER_PATTERN = (2.0, 0.03)  # nats and lead; with 12, other organs mostly reach 35 to 45 nats, and leads near 1.2


@dataclass(frozen=True)
class Bar:
    """What a match must reach, and what to tell a user whose best pose does not.

    `decisive` nats ahead of the rival stand in for the lead, since a round outline adds to both.
    """

    strength: float
    lead: float
    decisive: float
    advice: str


PAIR = Bar(
    strength=31.0,
    lead=1.75,
    decisive=25.0,
    advice="Check that both sections show the same tissue. Then try other `features`, or give the pose with "
    "`landmarks` or `init`.",
)
# A piece of a larger section has many more ways to fit by chance, and few sections lie face down.
PIECE, FACE_DOWN = replace(PAIR, strength=36.0), replace(PAIR, strength=50.0)
# The user has said that the sections of a stack belong together.
NEIGHBOURS = replace(PAIR, strength=25.0, lead=1.5)
ATLAS = Bar(
    strength=34.0,
    lead=1.2,
    decisive=40.0,
    advice="Check that the section comes from this organ. Then give `um_per_unit`, `plane` or `levels` to narrow "
    "the search, or give the pose with `landmarks`.",
)


@dataclass(frozen=True)
class Standing:
    """A section's match at one blur, beside what its neighbours reach over an area as large as its own.

    `correlation_of_strongest` is that of the brain's strongest section. It counts where the neighbours are junk too.
    """

    strength: float
    usual_strength: float
    correlation: float
    usual_correlation: float
    correlation_of_strongest: float

    @property
    def is_as_like(self) -> bool:
        floor = _LEAST_OF_STRONGEST * self.correlation_of_strongest
        return self.correlation >= max(_LEAST_LIKENESS * self.usual_correlation, floor)

    def reaches(self, share: float) -> bool:
        return self.strength >= share * self.usual_strength


def pair_bar(finalists: Sequence[Candidate], options: Options, *, is_link: bool) -> Bar:
    best = leader(finalists)
    if is_link:
        return NEIGHBOURS
    if best.mirrored != bool(options.mirror):
        return FACE_DOWN
    return PAIR if 1 / _ALIKE < best.problem.size < _ALIKE else PIECE


def atlas_bar(section: Section, options: Options) -> Bar:
    """Each gene pattern that the atlas lacks is one more way to fit it by chance."""
    patterns, (nats, lead) = max(0, len(section.raster.values) - options.shared - _FREE_PATTERNS), _PER_PATTERN
    return replace(ATLAS, strength=ATLAS.strength + nats * patterns, lead=round(ATLAS.lead + lead * patterns, 2))


def _lead(finalists: Sequence[Candidate]) -> float:
    other = rival(finalists)
    return leader(finalists).strength / max(other.strength if other else 0.0, _CHANCE)


def is_plain(finalists: Sequence[Candidate], lead: float) -> bool:
    """Whether the leader is so far ahead that a wider search would be wasted."""
    return _lead(finalists) >= lead


def convinces(finalists: Sequence[Candidate], bar: Bar, ceiling: float = np.inf) -> bool:
    strength, lead = min(leader(finalists).strength, ceiling), _lead(finalists)
    return strength >= bar.strength and (lead >= bar.lead or strength - strength / lead >= bar.decisive)


def is_clear_choice(one: float, other: float) -> bool:
    """Between two strengths of a section in a stack."""
    return abs(one - other) > max(_CLEAR_CHOICE[0], _CLEAR_CHOICE[1] * min(one, other))


def against_width_in_stack(ratio: float) -> str | None:
    """`ratio` is a section's width over that of its brain's median section."""
    if 1 / _WIDTH_RANGE < ratio < _WIDTH_RANGE:
        return None
    return f"It is {ratio:.3g} times as wide as the brain's median section. Check that all are in the same units."


def against_section_in_stack(overlap: float, fine: Standing, coarse: Standing, *, is_guess: bool) -> str | None:
    """Why a section does not belong where its stack puts it, if it does not."""
    if overlap < _LEAST_OVERLAP:
        return f"At the level that its z gives it, only {overlap:.0%} of it lies within the atlas."
    # Where loose parts have shifted, the detail is lost but the coarse pattern stays.
    is_ample = fine.strength >= _AMPLE and (fine.is_as_like or coarse.reaches(_LEAST_COARSE_SHARE))
    if not (coarse.is_as_like and (is_ample or fine.reaches(_LEAST_SHARE))):
        return (
            f"It matches the atlas with a strength of {fine.strength:.0f} and a likeness of {coarse.correlation:.2f}, "
            f"where its neighbours reach {fine.usual_strength:.0f} and {coarse.usual_correlation:.2f}, "
            f"and the brain's strongest section has a likeness of {coarse.correlation_of_strongest:.2f}."
        )
    return "Neither the atlas nor its neighbours show which way round it lies." if is_guess else None


def judge(finalists: Sequence[Candidate], options: Options, bar: Bar, ceiling: float = np.inf) -> Quality:
    """The leader's standing, with a strength of at most `ceiling`.

    Raises unless it clears the bar or the user has vouched for its angle.
    """
    strength, lead = min(leader(finalists).strength, ceiling), _lead(finalists)
    if options.angle is None and not convinces(finalists, bar, ceiling):
        if strength < bar.strength:
            cause = f"the best pose has a strength of {max(strength, 0):.1f}, and a match needs {bar.strength:.0f}"
        else:
            cause = f"the best pose leads chance or an unrelated one by {lead:.2f} times, and a match needs {bar.lead}"
        raise AlignmentError(f"No convincing match by {options.features}: {cause}. {bar.advice}")
    return Quality(strength=strength, lead=lead)


def refusal(reason: str, ndim: int) -> Transform:
    """Stands for a section that could not be fitted, among others that could. It maps everything to NaN."""
    return Transform((Linear(np.full((ndim + 1, 3), np.nan)),), Quality(refused=reason))


def sizes_differ(ratio: float, limits: tuple[float, float]) -> AlignmentError:
    return AlignmentError(
        f"In the units given, the section is {ratio:.3g} times as wide as its reference, and only {limits[0]:.2g} to "
        f"{limits[1]:.2g} can be searched. Check `um_per_unit`, and note that a rigid `model` cannot change the scale."
    )
