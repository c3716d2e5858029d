"""The user's choices for one fit, as the registration layer takes them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from stwarp._core.mixture import Known
from stwarp._core.prior import Model, Prior
from stwarp._values.settings import Settings

Progress = Callable[[float], None]


@dataclass(frozen=True)
class Pairs:
    """Matched positions in the user's units. `tangents` (n, ndim) lie along the target's curves and are 0 elsewhere."""

    source: np.ndarray
    target: np.ndarray
    tangents: np.ndarray


@dataclass(frozen=True)
class Options:
    """`start` and `landmarks` both fix the pose; `landmarks` also pull on the fit, and with `alone` nothing else does.

    `shared` counts the leading channels that mean the same on both sides, and `features` names what they are.
    """

    model: Model = "diffeomorphic"
    stiffness: float = 1.0
    mirror: bool | None = None
    angle: float | None = None
    start: Pairs | Callable[[np.ndarray], np.ndarray] | None = None
    landmarks: Pairs | None = None
    alone: bool = False
    shared: int = 1
    features: str = "density"
    settings: Settings = field(default_factory=Settings)
    progress: Progress = lambda done: None

    @property
    def known(self) -> Known:
        given = self.settings
        means = tuple(given.background_mean), tuple(given.artifact_mean)
        return Known(given.sigma_m, given.sigma_b, given.sigma_a, *means)

    def prior(self, usual: Prior, unit: float) -> Prior:
        """The prior of the last fits, in a frame whose unit is `unit` of the source's units."""
        given = self.settings
        a = usual.a if given.a is None else given.a / unit
        prior = replace(usual, a=a, fixed_a=given.a is not None, p=given.p, sigma=given.sigma_r)
        return replace(prior, stiffness=self.stiffness).within(self.model)

    @property
    def silent(self) -> Options:
        """The same options, for work that the progress bar does not follow."""
        return replace(self, progress=lambda done: None)

    def stage(self, begin: float, end: float) -> Options:
        """The same options, for work that takes this part of the progress bar."""
        return replace(self, progress=lambda done: self.progress(begin + (end - begin) * done))
