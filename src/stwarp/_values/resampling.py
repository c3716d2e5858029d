"""Redrawing an image through a map."""

from collections.abc import Callable
from itertools import product

import numpy as np

from stwarp._files.images import MOST_VALUES
from stwarp._values.image import Image

Mapping = Callable[[np.ndarray], np.ndarray]

_PIXELS_AT_ONCE = 1 << 17


def blank(shape: tuple[int, ...], spacing: float | tuple[float, float], origin: tuple[float, float]) -> Image:
    """An image that takes no memory, to stand for its pixel grid."""
    return Image(np.broadcast_to(np.uint8(0), shape), spacing, origin)


def canvas_around(image: Image, forward: Mapping) -> Image:
    """A pixel grid that holds the mapped image, with pixels of about the mapped size."""
    left, right, bottom, top = image.extent
    mesh = forward(np.stack(np.meshgrid(np.linspace(left, right, 33), np.linspace(top, bottom, 33)), axis=-1))
    across, down = np.diff(mesh, axis=1)[1:], np.diff(mesh, axis=0)[:, 1:]
    area = np.abs(across[..., 0] * down[..., 1] - across[..., 1] * down[..., 0]).sum()
    pixel = float(np.sqrt(area / np.prod(image.array.shape[:2])))
    low, high = mesh.min(axis=(0, 1)), mesh.max(axis=(0, 1))
    columns, rows = np.ceil((high - low) / pixel - 1e-6).astype(int).tolist()
    return blank((rows, columns), pixel, tuple(low + pixel / 2))


def resample(image: Image, backward: Mapping, canvas: Image, labels: bool, fill: float) -> Image:
    source = image.array.reshape(*image.array.shape[:2], -1)
    height, width = canvas.array.shape[:2]
    if height * width * source.shape[2] > MOST_VALUES:
        raise ValueError(f"A warped image of {height} × {width} pixels would hold over {MOST_VALUES:,} values.")
    result = np.empty((height, width, source.shape[2]), source.dtype)
    to_pixels, step = image._from_pixels.inverse, _PIXELS_AT_ONCE // width + 1
    for start in range(0, height, step):
        at = to_pixels(backward(canvas._centres(slice(start, start + step)).reshape(-1, 2)))
        result[start : start + step] = _read(source, at, labels or source.dtype == bool, fill).reshape(
            -1, *result.shape[1:]
        )
    array = result.reshape(height, width, *image.array.shape[2:])
    return Image(array, canvas.spacing, canvas.origin, um_per_unit=canvas.um_per_unit)


def _read(source: np.ndarray, at: np.ndarray, nearest: bool, fill: float) -> np.ndarray:
    last = np.array(source.shape[1::-1]) - 1
    inside = ((at >= -0.5) & (at <= last + 0.5)).all(axis=1)
    at = at.clip(0, last)
    if nearest:
        values = source[tuple(np.rint(at).astype(int).T[::-1])]
    else:
        low = at.astype(int)
        ends = (low, np.minimum(low + 1, last))
        shares = (1 - (at - low), at - low)
        values = np.sum(
            [
                source[ends[i][:, 1], ends[j][:, 0]] * (shares[i][:, 1] * shares[j][:, 0])[:, None]
                for i, j in product((0, 1), repeat=2)
            ],
            axis=0,
        )
        values = values if source.dtype.kind == "f" else np.rint(values)
    values[~inside] = fill
    return values
