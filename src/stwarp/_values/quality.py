from dataclasses import dataclass, replace
from html import escape
from typing import Literal

Plane = Literal["coronal", "sagittal", "horizontal"]

_AT_REST = 0.5  # pixels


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
    affine_correlation
        The same under the affine part alone. The difference is what bending gained.
    overlap
        Share of the smaller section that lies on the other.
    bending
        Root mean square of the motion beyond the affine part, as a share of the section's size.
    area_range
        The least and the most that local areas are multiplied by, beyond the affine part, over 98% of the tissue.
    last_step
        How far the last step of the fit moved the tissue, in pixels of the finest raster. See `converged`.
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
    affine_correlation: float | None = None
    overlap: float | None = None
    bending: float | None = None
    area_range: tuple[float, float] | None = None
    last_step: float | None = None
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

    @property
    def gain(self) -> float | None:
        """`correlation` less `affine_correlation`."""
        if self.correlation is None or self.affine_correlation is None:
            return None
        return self.correlation - self.affine_correlation

    @property
    def converged(self) -> bool | None:
        """Whether the last step moved the tissue by under half a pixel."""
        return None if self.last_step is None else self.last_step < _AT_REST

    def _reversed(self) -> Quality:
        areas = self.area_range and (1 / self.area_range[1], 1 / self.area_range[0])
        return replace(self, scale=self.scale and 1 / self.scale, area_range=areas)

    def _unbent(self) -> Quality:
        return replace(self, correlation=self.affine_correlation, bending=None, area_range=None)

    def _followed_by(self, other: Quality) -> Quality:
        mirrored = None if None in (self.mirrored, other.mirrored) else self.mirrored != other.mirrored
        scale = self.scale and other.scale and self.scale * other.scale
        return Quality(mirrored=mirrored, scale=scale, refused=self.refused or other.refused)

    def _lines(self) -> dict[str, str]:
        """Each figure that applies, in words."""
        levels = self.runners_up and ", ".join("{:.0f} µm ({:.0f} nats)".format(*other) for other in self.runners_up)
        figures = {
            "refused": (self.refused, "{}"),
            "features": (self.features, "{}"),
            "strength": (self.strength, "{:.0f} nats against chance"),
            "lead": (self.lead, "{:.1f} times the best unrelated pose"),
            "overlap": (self.overlap, "{:.0%}"),
            "correlation": (self.correlation, "{:.2f}"),
            "gain": (self.gain, "{:+.2f} in correlation over affine"),
            "bending": (self.bending, "{:.1%} of the section's size"),
            "area_range": (self.area_range, "{0[0]:.2f} to {0[1]:.2f}"),
            "converged": (self.converged, f"{{}} (last step {self.last_step or 0:.2f} pixels)"),
            "mirrored": (self.mirrored, "{}"),
            "scale": (self.scale, "{:.4g}"),
            "plane": (self.plane, "{}"),
            "level": (self.level, "{:.0f} µm"),
            "tilt": (self.tilt, "{0[0]:z.1f}° and {0[1]:z.1f}°"),
            "hemisphere": (self.hemisphere, "{}"),
            "runners_up": (levels or None, "{}"),
            "out_of_order": (self.out_of_order or None, "{}"),
        }
        return {name: layout.format(value) for name, (value, layout) in figures.items() if value is not None}

    def _summary(self) -> str:
        lines = self._lines()
        return "; ".join(
            f"{n} {lines[n]}" for n in ("refused", "strength", "overlap", "level", "out_of_order") if n in lines
        )

    def __repr__(self) -> str:
        return "\n".join(f"{name:13}{text}" for name, text in self._lines().items())

    def _repr_html_(self) -> str:
        cells = (
            f"<th>{name}</th><td style='text-align:left'>{escape(text)}</td>" for name, text in self._lines().items()
        )
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>"
