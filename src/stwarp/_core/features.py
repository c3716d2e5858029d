"""What is compared at one scale: the tissue's outline, and the detail within it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from stwarp._core.denoise import denoised
from stwarp._core.grid import Grid, along_axes, smoother, with_slopes
from stwarp._core.raster import Kind, Raster

_MARGIN = 2.0  # pixels of empty ground around the tissue
_DEPTH_BLUR = 0.5  # pixels; a section is thin, so a volume is blurred less across its planes than within them


@dataclass(frozen=True)
class Look:
    """How detail is brought out.

    `evenness`, from 0 to 1, brings faint and bold areas to the same contrast. Changes slower than `surround` pixels
    are taken for staining or detection, not anatomy. `denoise` takes sampling noise out of a section's slopes.
    """

    evenness: float = 0.0
    surround: float = 5.0
    denoise: bool = False


PLAIN = Look()


@dataclass(frozen=True)
class Level:
    """`channels` is (1 + detail channels, *shape): first the blurred tissue mask, then detail of unit variance.

    On a 2D grid it may also be (1 + detail channels, member, *shape), with a plane for each member of a batch.
    """

    grid: Grid
    channels: Tensor
    cuts: Tensor | None = None
    trust: float = 1.0
    denoise: bool = False
    kind: Kind = None

    @property
    def pixel(self) -> float:
        return self.grid.spacing[0]

    @property
    def planes(self) -> Tensor:
        """The channels as (plane, channel, y, x), whether there is one plane or a pile."""
        return self.channels.reshape(len(self.channels), -1, *self.grid.plane.shape).transpose(0, 1)

    @cached_property
    def with_slopes(self) -> Tensor:
        """The channels and then their derivatives along x, y (and z), as (member, (1 + ndim) * channel, *shape)."""
        stacked = with_slopes(self.channels, self.grid)
        if self.denoise:
            stacked[1:] = denoised(stacked[1:], self.channels[0], self.grid)
        return stacked.reshape(len(stacked) * len(self.channels), -1, *self.grid.shape).transpose(0, 1)


def piled(levels: Sequence[Level]) -> Level:
    """One batch of sections on the same grid."""
    return replace(levels[0], channels=torch.stack([seen.channels for seen in levels], dim=1), cuts=None)


def level(raster: Raster, sigma: float, look: Look = PLAIN, sides: int | None = None) -> Level:
    """Band-pass a raster within its plane, on pixels as wide as the blur `sigma`.

    Means are taken over tissue alone, so a tear or the edge of the field leaves no mark in the detail.
    `sides` is that of `Grid.rounded_up`.
    """
    margins = np.array([_MARGIN, _MARGIN, 1.0])[: raster.grid.ndim] * sigma
    grid = Grid.covering(raster.grid.origin - margins, raster.grid.end + margins, sigma)
    grid = grid.rounded_up(sides) if sides else grid
    blur = smoother(raster.grid, (sigma, sigma, _DEPTH_BLUR * sigma)[: grid.ndim], raster.tissue.device, grid)
    blur[2:] = [across / across.sum(dim=1, keepdim=True) for across in blur[2:]]  # the volume's end is not the tissue's
    tissue = along_axes(raster.tissue, blur).clamp(0, 1)
    tone = along_axes(raster.values, blur).div_(tissue + 1e-6)
    tone[: raster.amounts].clamp_(min=0).sqrt_()

    surround = smoother(grid, [look.surround * sigma] * 2, tissue.device)
    nearby_tissue = along_axes(tissue, surround) + 1e-6
    detail = tone.sub_(along_axes(tone * tissue, surround).div_(nearby_tissue)).mul_((tissue / 0.1).clamp(max=1))
    detail = _standardised(detail, tissue, grid)
    if look.evenness:
        contrast = along_axes(detail.square().mean(dim=0) * tissue, surround) / nearby_tissue
        detail = _standardised(detail.div_((look.evenness * contrast + 1 - look.evenness).sqrt()), tissue, grid)
    cuts = None if raster.cuts is None else (along_axes(raster.cuts, blur) / (tissue + 1e-6)).clamp(max=1)
    return Level(grid, torch.cat([tissue[None], detail]), cuts, raster.trust, look.denoise, raster.kind)


def _standardised(detail: Tensor, tissue: Tensor, grid: Grid) -> Tensor:
    """In place."""
    axes = tuple(range(-grid.ndim, 0))
    variance = detail.square().mul_(tissue).sum(axes, keepdim=True) / (tissue.sum(axes, keepdim=True) + 1e-6)
    # The floor keeps the rounding error of a flat channel from being blown up into detail.
    return detail.div_((variance + 1e-6).sqrt())
