"""From an image to a section: tell stain from background, and tissue from marks on the slide."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stwarp._core.grid import Grid, smooth
from stwarp._core.morphology import disc_sum, grow, shrink
from stwarp._core.raster import Raster
from stwarp._errors import UnusableSection
from stwarp._registration.section import Section, similarity, straight_edges
from stwarp._values.image import Image
from stwarp._values.reducing import block_means
from stwarp._values.steps import Linear

_SIDE = 480  # pixels along the longer side, at the most
_FEWEST_PIXELS = 16
_THRESHOLD = 0.22  # of the usual stain
_CLOSING = 0.012  # of the tissue's size; narrower gaps are tissue
_OPENING = 0.04  # of the tissue's size; thinner things that stand alone are frames, streaks and dust
_SPONGY = 0.45
_LEAST_HUE = 0.35  # of the darkness
_LIGHT = 0.4  # of the brightest parts, for the darkest
_COLOURS = 1
_TRUST = 0.3
_GRAIN = 1.2  # pixels


def _quantile(values: Tensor, share: float) -> Tensor:
    """Along the last axis, from an even sample."""
    return values[..., :: max(1, values.shape[-1] // 10_000) | 1].quantile(share, dim=-1)


def _without_alpha(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The colour channels, and where they are opaque."""
    alpha = pixels[-1] / pixels[-1].max()
    is_alpha = len(pixels) in (2, 4) and (alpha > 0.99).float().mean() > 0.2 and (alpha * (1 - alpha)).mean() < 0.02
    return (pixels[:-1], alpha > 0.99) if is_alpha else (pixels, torch.ones_like(alpha, dtype=torch.bool))


def _unpadded(grey: Tensor) -> Tensor:
    """Scanners and cropping tools pad with exact black or white, which says nothing about the background."""
    is_white = grey > grey.max() - 0.015 * (grey.max() - grey.min())
    rows, columns = (is_white.float().mean(dim=axis) < 0.97 for axis in (1, 0))
    # A background that is itself black has bright tissue in it, and padding borders on something light.
    black = grey == 0
    border = grey[grow(black, 3) & ~grow(black, 1)]
    is_padding = len(border) > 0 and border.median() > grey[~black].mean()
    return shrink(rows[:, None] & columns & ~(black & is_padding), 2)


def _fluorescence(pixels: Tensor, usable: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    stain = pixels - _quantile(pixels[:, usable], 0.1)[:, None, None]
    stain = stain * usable / (_quantile(stain[:, usable], 0.99)[:, None, None] + 1e-12)
    return stain, stain.mean(dim=0), stain.mean(dim=0)


def _absorbance(pixels: Tensor, background: Tensor, usable: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    absorbed = (1 - pixels / background.clamp(min=1e-12)[:, None, None]).clamp(max=0.97) * usable
    stain, darkness = -torch.log1p(-absorbed), absorbed.mean(dim=0)
    # Fiducials, dust and shadows are grey, so where the stain has a hue, the hue alone marks tissue.
    hue, power = absorbed - darkness, darkness.clamp(min=0).square().mean()
    usual = (hue * darkness.clamp(min=0)).mean(dim=(1, 2))
    if usual.norm() > _LEAST_HUE * power:
        darkness = torch.minimum(darkness, torch.einsum("c,cyx->yx", usual * power / usual.square().sum(), hue))
    # Nuclear stains absorb red and eosin does not, so red is the channel most like a density of cells.
    return stain, stain[0] if len(stain) == 3 else stain.mean(dim=0), darkness


def _stain(pixels: Tensor, usable: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The stain in each channel, its overall amount, and an image that shows where there is tissue."""
    grey = pixels.mean(dim=0)
    exposed = usable & _unpadded(grey)
    exposed = exposed if exposed.sum() > 100 else usable
    inner = shrink(functional.pad(exposed, (1, 1, 1, 1)), 3)[1:-1, 1:-1]
    rim = grey[exposed & ~inner]
    is_clear = (rim - rim.median()).abs().median() < 0.2 * grey[exposed].std()
    # Where tissue fills the image the rim is tissue too, but a colour image with nothing near black is a photograph.
    is_light = len(pixels) == 3 and _quantile(grey[exposed], 0.02) > _LIGHT * _quantile(grey[exposed], 0.98) > 0
    if rim.median() <= grey[exposed].mean().clamp(min=0) and (is_clear or not is_light):
        return _fluorescence(pixels, usable)
    lightest = exposed & (grey >= (rim.median() if is_clear else _quantile(grey[exposed], 0.95)))
    return _absorbance(pixels, _quantile(pixels[:, lightest], 0.5), usable & (grey != 0))


def _tissue(signal: Tensor, usable: Tensor, grid: Grid) -> Tensor:
    signal = smooth(signal, grid, 0.8)
    values = signal[usable]
    stained = signal > _THRESHOLD * _quantile(values[values >= values.clamp(min=0).mean()], 0.5)
    size = float(stained.sum()) ** 0.5
    reach = max(1.5, _CLOSING * size)
    closed = shrink(grow(stained, reach), reach)
    # Spongy tissue, such as lung, has no solid core, but covers much of a wider neighbourhood.
    wide = 3 * _OPENING * size
    is_spongy = disc_sum(closed, wide) > _SPONGY * disc_sum(usable, wide)
    return closed & grow(shrink(closed, _OPENING * size) | is_spongy, 1.5 * _OPENING * size) & usable


def _colours(stain: Tensor, amount: Tensor, tissue: Tensor) -> Tensor:
    """The main ways in which the channels vary other than with the amount of stain."""
    inside = torch.cat([amount[None], stain])[:, tissue]
    covariance = inside.cov()
    unexplained = stain - (covariance[1:, 0] / covariance[0, 0])[:, None, None] * amount
    variances, directions = torch.linalg.eigh(unexplained[:, tissue].cov().reshape(len(stain), -1))
    directions = directions[:, variances > 1e-4 * covariance[0, 0]].flip(1)[:, : _COLOURS + len(stain) // 4]
    return torch.einsum("ck,cyx->kyx", directions, unexplained)


def from_image(
    image: Image, mask: np.ndarray | None, name: str, device: torch.device, um_per_unit: float | None
) -> Section:
    """A section whose first channel is the amount of stain, with a mean of 1, and whose others are its hue."""
    shape, spacing = np.array(image.array.shape[:2]), np.array(image.spacing[::-1])
    rows, columns = np.ceil((shape * spacing).max() / _SIDE / spacing).astype(int).tolist()
    if min(shape // (rows, columns)) < _FEWEST_PIXELS:
        raise UnusableSection(
            f"The image of {name} is {shape[0]} × {shape[1]} pixels, which is too small or thin to align."
        )
    pixels, usable = _without_alpha(block_means(image.array, (rows, columns)).to(device))
    if mask is not None:
        usable &= block_means(mask, (rows, columns))[0].to(device) > 0.99
    if usable.sum() < _FEWEST_PIXELS**2 or not pixels[:, usable].std(dim=1).any():
        raise UnusableSection(f"The image of {name} is blank, or all of it is masked.")

    unit_grid = Grid((0.0, 0.0), (1.0, 1.0), tuple(usable.shape[::-1]))
    stain, amount, signal = _stain(pixels, usable)
    tissue = _tissue(signal, usable, unit_grid)
    if tissue.sum() < _FEWEST_PIXELS**2:
        raise UnusableSection(f"No tissue stands out from the background in the image of {name}.")
    amount = amount.clamp(min=0)
    values = torch.cat([amount[None], _colours(stain, amount, tissue)]) * tissue / amount[tissue].mean()

    step = np.array(image.spacing) * (columns, rows)
    unit = float(np.sqrt(float(tissue.sum()) * step.prod()))
    raster = Raster(Grid((0.0, 0.0), tuple((step / unit).tolist()), unit_grid.size), tissue.float(), values).trimmed()
    middle = np.add(raster.grid.origin, raster.grid.end) / 2
    raster = replace(raster, grid=replace(raster.grid, origin=tuple((raster.grid.origin - middle).tolist())))
    first_centre = image.origin + (step - image.spacing) / 2
    to_frame = Linear(similarity(np.eye(2) / unit, first_centre + middle * unit))
    pixel = max(raster.grid.spacing)
    raster = replace(raster, cuts=straight_edges(raster, pixel), trust=_TRUST)
    return Section(raster, to_frame, _GRAIN * pixel, pixel, um_per_unit, image._from_annotations.matrix)
