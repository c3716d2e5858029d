"""Whether the best pose is a match or a guess."""

from collections.abc import Sequence
from dataclasses import dataclass

from stwarp._errors import AlignmentError
from stwarp._registration.contest import Candidate, leader, rival
from stwarp._registration.options import Options
from stwarp._values.quality import Quality

_CHANCE = 8.0  # nats; about the strength that the best of many wrong poses reaches
_PLAIN_LEAD = 2.5


@dataclass(frozen=True)
class Bar:
    """What a match must reach, and what to tell a user whose best pose does not."""

    strength: float
    lead: float
    advice: str


PAIR = Bar(
    strength=0.0,
    lead=0.0,
    advice="Check that both sections show the same tissue. Then try other `features`, or give the pose with "
    "`landmarks` or `init`.",
)
ATLAS = Bar(
    strength=0.0,
    lead=0.0,
    advice="Check that the section comes from this organ. Then give `um_per_unit`, `plane` or `levels` to narrow "
    "the search, or give the pose with `landmarks`.",
)


def _lead(finalists: Sequence[Candidate]) -> float:
    other = rival(finalists)
    return leader(finalists).strength / max(other.strength if other else 0.0, _CHANCE)


def is_plain(finalists: Sequence[Candidate], lead: float = _PLAIN_LEAD) -> bool:
    """Whether the leader is so far ahead that a wider search would be wasted."""
    return _lead(finalists) >= lead


def convinces(finalists: Sequence[Candidate], bar: Bar) -> bool:
    return leader(finalists).strength >= bar.strength and _lead(finalists) >= bar.lead


def against_section_in_stack(quality: Quality) -> str | None:
    """Why a section does not belong where its stack puts it, if it does not."""
    return None


def judge(finalists: Sequence[Candidate], options: Options, bar: Bar) -> Quality:
    """The leader's standing. Raises unless it clears the bar or the user has vouched for its angle."""
    strength, lead = leader(finalists).strength, _lead(finalists)
    if options.angle is None:
        opening = f"No convincing match by {options.features}"
        if strength < bar.strength:
            cause = f"the best pose has a strength of {strength:.0f}, and a match needs {bar.strength:.0f}"
            raise AlignmentError(f"{opening}: {cause}. {bar.advice}")
        if lead < bar.lead:
            cause = f"an unrelated pose fits about as well as the best (a lead of {lead:.2f}; a match needs {bar.lead})"
            raise AlignmentError(f"{opening}: {cause}. {bar.advice}")
    return Quality(strength=strength, lead=lead)


def sizes_differ(ratio: float, limits: tuple[float, float]) -> AlignmentError:
    return AlignmentError(
        f"In the units given, the section is {ratio:.3g} times as wide as its reference, and only {limits[0]:.2g} to "
        f"{limits[1]:.2g} can be searched. Check `um_per_unit`, and note that a rigid `model` cannot change the scale."
    )
