"""Slopes of sampled tissue without the share that is sampling noise.

Where tissue is featureless, or along a layer, all slope is noise, and a warp that follows it slides off for nothing.
This is a Wiener filter for each place, direction and band: slopes that are no stronger than noise are dropped.
"""

import torch
from torch import Tensor

from stwarp._core.grid import Grid, along_axes, smooth, smoother

_SPLIT = 1.15  # pixels of further blur that part the fine band from the broad one
_WINDOW = 3.5  # blurs over which a band's power is averaged
_QUIET = 0.3  # quantile of the fine band's power in its weakest direction
_FINE_NOISE, _BROAD_NOISE = 1.5, 1.05  # times that quantile
_DETAIL_WEIGHT = 1.8  # what is left is surer than slopes at large
_OUTLINE_WEIGHT = 0.7  # an outline drawn round points is ragged


def _power(band: Tensor, cover: Tensor, grid: Grid, window: float) -> tuple[Tensor, Tensor]:
    """Local power in the strongest and the weakest direction, and (cos, sin) of twice the former's angle."""
    (x, y), average = band, smoother(grid, [window * grid.spacing[0]] * 2, band.device)
    moments = along_axes(torch.stack([x * x + y * y, x * x - y * y, 2 * x * y]) * cover, average)
    moments = moments / (2 * along_axes(cover, average) + 1e-6)
    spread = torch.hypot(moments[1], moments[2])
    return torch.stack([moments[0] + spread, moments[0] - spread]), moments[1:] / (spread + 1e-12)


def _filtered(band: Tensor, power: Tensor, direction: Tensor, noise: Tensor) -> Tensor:
    (x, y), (cos, sin) = band, direction
    strong, weak = (1 - noise / power.clamp(min=1e-9)).clamp(min=0)
    reflected = torch.stack([cos * x + sin * y, sin * x - cos * y])
    return (strong + weak) / 2 * band + (strong - weak) / 2 * reflected


def denoised(slopes: Tensor, tissue: Tensor, grid: Grid) -> Tensor:
    """For `slopes` (2, channel, y, x) of the tissue's cover and then its detail, on pixels as wide as their blur."""
    broad, cover = smooth(slopes[:, 1:], grid, _SPLIT * grid.spacing[0]), tissue.square()
    fine = slopes[:, 1:] - broad
    fine_power, fine_direction = _power(fine, cover, grid, _WINDOW)
    stride = max(2, max(grid.size) // 100)
    weakest = torch.where(cover > 0.8, fine_power[1], torch.nan)[:, ::stride, ::stride].flatten(1)
    quiet = weakest.nanquantile(_QUIET, dim=1).nan_to_num()[:, None, None]
    fine = _filtered(fine, fine_power, fine_direction, _FINE_NOISE * quiet)
    broad = _filtered(broad, *_power(broad, cover, grid, _WINDOW * (1 + _SPLIT**2) ** 0.5), _BROAD_NOISE * quiet)
    return torch.cat([_OUTLINE_WEIGHT * slopes[:, :1], _DETAIL_WEIGHT * (fine + broad)], dim=1)
