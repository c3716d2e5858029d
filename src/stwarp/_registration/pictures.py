"""From an image to a section: tell stain from background, and tissue from marks on the slide."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stwarp._core.grid import Grid, slopes, smooth
from stwarp._core.morphology import grow, shrink
from stwarp._core.raster import Raster
from stwarp._errors import UnusableSection
from stwarp._registration.section import Section, similarity, straight_edges
from stwarp._values.image import Image
from stwarp._values.steps import Linear

_SIDE = 480  # pixels along the longer side, at the most
_FEWEST_PIXELS = 16
_VALUES_AT_ONCE = 1 << 24
_THRESHOLD = 0.15  # of strong stain
_CLOSING = 0.012  # of the tissue's size; narrower gaps are tissue
_OPENING = 0.04  # of the tissue's size; thinner things that stand alone are frames, streaks and dust
_COLOURS = 2
_GRAIN = 1.2  # pixels


def _block_means(array: np.ndarray, factors: tuple[int, int], device: torch.device) -> Tensor:
    """(channel, y, x), reduced by whole factors (y, x), a strip at a time."""
    array = array.reshape(*array.shape[:2], -1)
    rows = factors[0] * max(1, _VALUES_AT_ONCE // (factors[0] * array[0].size))
    strips = (
        torch.from_numpy(array[start : start + rows].astype(np.float32)).permute(2, 0, 1).nan_to_num_(0, 0, 0)
        for start in range(0, len(array) - factors[0] + 1, rows)
    )
    return torch.cat([functional.avg_pool2d(strip, factors) for strip in strips], dim=1).to(device)


def _quantile(values: Tensor, share: float) -> Tensor:
    """Along the last axis, from an even sample."""
    return values[..., :: max(1, values.shape[-1] // 10_000) | 1].quantile(share, dim=-1)


def _without_alpha(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """The colour channels, and where they are opaque."""
    alpha = pixels[-1] / pixels[-1].max()
    is_alpha = len(pixels) in (2, 4) and (alpha > 0.99).float().mean() > 0.2 and (alpha * (1 - alpha)).mean() < 0.02
    return (pixels[:-1], alpha > 0.99) if is_alpha else (pixels, torch.ones_like(alpha, dtype=torch.bool))


def _stain(pixels: Tensor, usable: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """Each channel's departure from the background, positive where there is stain, and the pixels that show it."""
    grey = pixels.mean(dim=0)
    roughness = smooth(torch.hypot(*slopes(grey, grid)), grid, 2.0)
    # Scanners pad with exact black, which says nothing about the background.
    exposed = usable & shrink(grey != 0, 2)
    exposed = exposed if exposed.sum() > 100 else usable
    flat = exposed & (roughness <= _quantile(roughness[exposed], 0.1))
    if grey[flat].median() > grey[exposed & ~flat].mean():
        background = _quantile(pixels[:, exposed & (grey >= grey[flat].median())], 0.5)
        return (background[:, None, None] - pixels) * exposed, exposed
    stain = pixels - _quantile(pixels[:, usable], 0.1)[:, None, None]
    return stain * usable / (_quantile(stain[:, usable], 0.99)[:, None, None] + 1e-12), usable


def _tissue(amount: Tensor, usable: Tensor, grid: Grid) -> Tensor:
    amount = smooth(amount, grid, 0.8)
    values = amount[usable]
    strong = _quantile(values[values >= values.clamp(min=0).mean()], 0.75)
    stained = amount > _THRESHOLD * strong
    size = float(stained.sum()) ** 0.5
    reach = max(1.5, _CLOSING * size)
    closed = shrink(grow(stained, reach), reach)
    return closed & grow(shrink(closed, _OPENING * size), 1.5 * _OPENING * size) & usable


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
    pixels, usable = _without_alpha(_block_means(image.array, (rows, columns), device))
    if mask is not None:
        usable &= _block_means(mask, (rows, columns), device)[0] > 0.99
    if usable.sum() < _FEWEST_PIXELS**2 or not pixels[:, usable].std(dim=1).any():
        raise UnusableSection(f"The image of {name} is blank, or all of it is masked.")

    unit_grid = Grid((0.0, 0.0), (1.0, 1.0), tuple(usable.shape[::-1]))
    stain, usable = _stain(pixels, usable, unit_grid)
    amount = stain.mean(dim=0)
    tissue = _tissue(amount, usable, unit_grid)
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
    return Section(replace(raster, cuts=straight_edges(raster, pixel)), to_frame, _GRAIN * pixel, pixel, um_per_unit)
