"""Small copies of images of any size."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stwarp._values.image import Image

_VALUES_AT_ONCE = 1 << 24


def _pooled(pixels: np.ndarray, factors: tuple[int, int]) -> np.ndarray:
    """Rows are summed first, so that no float copy of the pixels is made."""
    pixels = np.nan_to_num(pixels, posinf=0, neginf=0) if pixels.dtype.kind == "f" else pixels
    strips = pixels.reshape(-1, factors[0], *pixels.shape[1:]).sum(axis=1, dtype=np.float32)
    means = functional.avg_pool2d(torch.from_numpy(strips).permute(2, 0, 1), (1, factors[1])) / factors[0]
    return means.permute(1, 2, 0).numpy()


def block_means(array: Any, factors: tuple[int, int]) -> Tensor:
    """(channel, y, x) from (y, x[, channel]), reduced by whole factors (y, x), a part at a time."""
    array = array if array.ndim == 3 else array[..., None]
    array = array[: array.shape[0] // factors[0] * factors[0], : array.shape[1] // factors[1] * factors[1]]
    if isinstance(array, np.ndarray):
        rows = factors[0] * max(1, _VALUES_AT_ONCE // (factors[0] * array[0].size))
        means = np.concatenate([_pooled(array[top : top + rows], factors) for top in range(0, len(array), rows)])
    else:
        side = (_VALUES_AT_ONCE / array.shape[2]) ** 0.5
        array = array.rechunk((*(factor * max(1, int(side / factor)) for factor in factors), -1))
        chunks = [[n // factor for n in sizes] for sizes, factor in zip(array.chunks, (*factors, 1), strict=True)]
        means = array.map_blocks(_pooled, factors, chunks=tuple(map(tuple, chunks)), meta=np.empty((0, 0, 0), "f4"))
    return torch.from_numpy(np.asarray(means)).permute(2, 0, 1).contiguous()


def reduced(image: Image, side: int) -> Image:
    """A float32 copy in memory, (y, x, channel), with at most `side` pixels along each axis."""
    rows, columns = (min(n, -(-max(image.array.shape[:2]) // side)) for n in image.array.shape[:2])
    spacing = np.multiply(image.spacing, (columns, rows))
    pixels = block_means(image.array, (rows, columns)).permute(1, 2, 0).numpy()
    return Image(pixels, tuple(spacing), tuple(image._corners[0] + spacing / 2), um_per_unit=image.um_per_unit)
