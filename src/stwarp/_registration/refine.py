"""From a pose to the final fit, coarse to fine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from stwarp._core.features import Look
from stwarp._core.match import Match
from stwarp._core.prior import Prior
from stwarp._core.solver import Fit, solve
from stwarp._core.term import Anchors
from stwarp._core.warp import Warp
from stwarp._registration.contest import Problem
from stwarp._registration.diagnosis import diagnosed, history_of, seen_from
from stwarp._registration.options import Options
from stwarp._registration.section import Section
from stwarp._values.quality import Quality
from stwarp._values.steps import Flow, Linear, Step
from stwarp._values.trace import Trace

_STEPS = 8
_RUNG = 1.5
_MODES = 120
_MOST_PIXELS = 1024


def ladder(coarsest: float, finest: float, options: Options, unit: float) -> list[float]:
    """Pixels to the observed unit at each level. `unit` is that unit in the source's units."""
    if options.settings.resolution:
        finest = unit / options.settings.resolution
        if not 8 <= finest <= _MOST_PIXELS:
            raise ValueError(
                f"`resolution` must lie between {unit / _MOST_PIXELS:.3g} and {unit / 8:.3g} for this section."
            )
    count = max(0, round(np.log(finest / coarsest) / np.log(_RUNG)))
    return np.geomspace(finest, coarsest, count + 1)[::-1].tolist()


@dataclass(frozen=True)
class Refined:
    """The match was last called at the fit. `history` is that of `history_of`."""

    fit: Fit
    match: Match
    history: np.ndarray

    def diagnosed(self, standing: Quality, section: Section, options: Options) -> tuple[Quality, Trace]:
        """`standing` is the verdict on the pose."""
        quality, trace = diagnosed(self.match, self.fit.warp(self.match.points), self.history)[0]
        verdict = {name: getattr(standing, name) for name in ("strength", "lead", "runners_up")}
        return replace(quality, features=options.features, **verdict), seen_from(trace, section.to_frame)


def refine(
    problem: Problem,
    warp: Warp,
    prior: Prior,
    levels: Sequence[float],
    options: Options,
    landmarks: Anchors | None = None,
    *,
    look: Look,
) -> Refined:
    bends, history = options.model == "diffeomorphic", []
    warp, pulls = warp.with_modes(max(warp.modes.count, _MODES) if bends else 1), [landmarks] if landmarks else []
    for number, pixels in enumerate(levels, start=1):
        match = Match(*problem.levels(pixels, look, warp), warp.modes, options.settings.order or 1, options.known)
        if options.alone:
            fit = solve(pulls, warp, prior, 4 * _STEPS)
            match(fit.warp(match.points))
            return Refined(fit, match, history_of(match, fit.moves[-1:]))
        fit = solve([match, *pulls], warp, prior, _STEPS, adapt=bends, rough=number < len(levels))
        warp, prior = fit.warp, fit.prior
        history.append(history_of(match, fit.moves))
        options.progress(number / len(levels))
    return Refined(fit, match, np.concatenate(history, axis=1))


def steps_of(warp: Warp, options: Options) -> list[Step]:
    """A fitted warp, apart from torch and its device."""
    linear = Linear(warp.matrix[0].cpu().numpy().astype(float))
    if options.model != "diffeomorphic":
        return [linear]
    return [Flow(warp.velocity[0].cpu().numpy(), warp.modes.grid), linear]
