from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The papers' own parameters. Each one left as `None` is chosen from the data.

    Lengths are in the source's units. Noise levels and class means describe the section that is being predicted
    (see the method page): its tissue cover, from 0 to 1, followed by its detail channels, each of variance 1.

    Attributes
    ----------
    a, p
        Length and power of the penalty's operator, (id − a²Δ)^p.
    sigma_r
        Weight of the penalty, with lengths measured in the square root of the tissue's area. Larger is softer.
    sigma_m
        Noise of the detail at matching pixels.
    sigma_b
        Noise of the cover at background pixels.
    sigma_a
        Spread of artifact pixels.
    sigma_p
        How far landmarks may miss.
    background_mean, artifact_mean
        Known class means: the cover, then as many detail channels as are given.
    order
        Of the contrast polynomial, 1 to 3.
    time_steps
        Of the velocity field.
    resolution
        The finest blur, which is also the finest pixel.
    """

    a: float | None = None
    p: float = 2.0
    sigma_r: float | None = None
    sigma_m: float | None = None
    sigma_b: float | None = None
    sigma_a: float | None = None
    sigma_p: float | None = None
    background_mean: Sequence[float] = ()
    artifact_mean: Sequence[float] = ()
    order: int | None = None
    time_steps: int = 3
    resolution: float | None = None

    def __post_init__(self) -> None:
        for name in ("a", "p", "sigma_r", "sigma_m", "sigma_b", "sigma_a", "sigma_p", "resolution"):
            require_positive(name, getattr(self, name))
        if self.order not in (None, 1, 2, 3):
            raise ValueError(f"`order` must be 1, 2 or 3, not {self.order!r}.")
        if self.time_steps not in range(1, 33):
            raise ValueError(f"`time_steps` must be a whole number from 1 to 32, not {self.time_steps!r}.")


def require_positive(name: str, value: float | None) -> None:
    if value is not None and not (isfinite(value) and value > 0):
        raise ValueError(f"`{name}` must be a positive number, not {value!r}.")
