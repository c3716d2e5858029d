from dataclasses import dataclass
from typing import Literal

Plane = Literal["coronal", "sagittal", "horizontal"]


@dataclass(frozen=True)
class Quality:
    """What a fit found, and how far to trust it. Figures that do not apply are `None`.

    Attributes
    ----------
    strength
        Evidence for the match against chance, in nats, less the cost of the warp that it took.
    lead
        `strength` divided by that of the best unrelated pose. Near 1, the pose is a guess.
    correlation
        Between the two sides' fine detail after the fit.
    overlap
        Share of the smaller section that lies on the other.
    mirrored
        Whether the section was turned over.
    scale
        Target units for each source unit.
    features
        What was compared.
    plane, level, tilt
        In an atlas: the cutting plane; the section's mean position across that plane, in µm; and its angles to that
        plane about the plane's vertical and horizontal axes, in degrees.
    hemisphere
        In an atlas: "both"; "left" or "right" if the data or the user settled the side; and otherwise "unknown".
    runners_up
        In an atlas: the next best levels, as (µm, strength).
    out_of_order
        In a stack: whether the section lies elsewhere than its z says.
    refused
        Among several sections: why this one could not be fitted. Its transform maps everything to NaN.
    """

    strength: float | None = None
    lead: float | None = None
    correlation: float | None = None
    overlap: float | None = None
    mirrored: bool | None = None
    scale: float | None = None
    features: str | None = None
    plane: Plane | None = None
    level: float | None = None
    tilt: tuple[float, float] | None = None
    hemisphere: str | None = None
    runners_up: tuple[tuple[float, float], ...] | None = None
    out_of_order: bool | None = None
    refused: str | None = None

    def __repr__(self) -> str:
        shown = (
            f"{name}={value:.{4 if name in ('level', 'scale') else 3}g}"
            if isinstance(value, float)
            else f"{name}={value!r}"
            for name, value in vars(self).items()
            if value is not None and name not in ("runners_up", "tilt")
        )
        tilt = [] if self.tilt is None else [f"tilt=({self.tilt[0]:.1f}, {self.tilt[1]:.1f})"]
        return f"Quality({', '.join([*shown, *tilt])})"
