"""Redrawing an image through a map, a tile at a time."""

from collections.abc import Callable
from typing import Any, Literal, get_args
from uuid import uuid4

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stwarp._core.grid import Grid, sample
from stwarp._files.images import MOST_LAZY_VALUES, MOST_VALUES
from stwarp._values.image import Image
from stwarp._values.steps import Footprint

Mapping = Callable[[np.ndarray], np.ndarray]
Extent = Literal["source", "target", "union"]
Fill = float | tuple[float, ...]

_CHUNK = 2048  # pixels a side, of a lazy result
_TILE = 512
_MOST_READ = 1 << 26  # values of the source for one tile
_STRIDES = (32, 8, 4, 2, 1)  # pixels between the points at which the map is worked out
_TOLERANCE = 0.01  # source pixels, for the interpolation between those points
_READING_TOLERANCE = 2.0  # the same, where they only say which part of the source to read


def blank(
    shape: tuple[int, ...], spacing: float | tuple[float, float], origin: tuple[float, float], um: float | None = None
) -> Image:
    """An image that takes no memory, to stand for its pixel grid."""
    return Image(np.broadcast_to(np.uint8(0), shape), spacing, origin, um_per_unit=um)


def canvas_over(xy: np.ndarray, pixel: float) -> Image:
    """The pixel grid whose outer edges hold these points."""
    low, high = xy.min(axis=0), xy.max(axis=0)
    columns, rows = np.ceil((high - low) / pixel - 1e-6).clip(1).astype(int).tolist()
    return blank((rows, columns), pixel, tuple(low + pixel / 2))


def canvas_around(image: Image, forward: Mapping) -> Image:
    """A pixel grid that holds the mapped image, with pixels of about the mapped size."""
    left, right, bottom, top = image.extent
    mesh = forward(np.stack(np.meshgrid(np.linspace(left, right, 33), np.linspace(top, bottom, 33)), axis=-1))
    across, down = np.diff(mesh, axis=1)[1:], np.diff(mesh, axis=0)[:, 1:]
    area = np.abs(across[..., 0] * down[..., 1] - across[..., 1] * down[..., 0]).sum()
    return canvas_over(mesh.reshape(-1, 2), float(np.sqrt(area / np.prod(image.array.shape[:2], dtype=float))))


def _on_pixels_of(canvas: Image, *covered: Image) -> Image:
    """The pixels of `canvas`, continued or cut down so that they just cover some images."""
    corners = canvas._from_pixels.inverse(np.concatenate([image._corners for image in covered]))
    first, last = np.floor(corners.min(axis=0) + 0.5 + 1e-6), np.ceil(corners.max(axis=0) - 0.5 - 1e-6)
    columns, rows = (last - first + 1).astype(int).tolist()
    return blank((rows, columns), canvas.spacing, tuple(canvas._from_pixels(first)), canvas.um_per_unit)


def chosen_canvas(own: Image, like: Image | None, tissue: Footprint | None, extent: Extent | None) -> Image:
    """`own` holds the mapped source. The target is `like`, or else its `tissue`."""
    extent = extent or ("target" if like else "source")
    if extent not in get_args(Extent):
        raise ValueError(f"`extent` must be 'source', 'target' or 'union', not {extent!r}.")
    if like is None:
        if extent == "source":
            return own
        if tissue is None:
            raise ValueError("This transform does not know the target's extent. Pass an image of the target as `like`.")
        like = canvas_over(tissue.probes(10**6), own.spacing[0])
    return _on_pixels_of(like, *{"source": [own], "target": [like], "union": [own, like]}[extent])


class _Redrawing:
    """Not a dataclass, because dask would load a lazy source that it found among the fields of one."""

    def __init__(self, image: Image, backward: Mapping, canvas: Image, nearest: bool, fill: Fill) -> None:
        self.source = image.array if image.array.ndim == 3 else image.array[..., None]
        self.backward, self.nearest = backward, nearest
        self.from_canvas, self.to_source = canvas._from_pixels, image._from_pixels.inverse
        self.fill = np.asarray(fill).astype(self.source.dtype)

    def _lattice(self, rows: range, columns: range, tolerance: float) -> tuple[np.ndarray, int]:
        """Source pixels (row, column, 2) at every so many pixels of the canvas, and that stride."""
        for stride in _STRIDES:
            x, y = (part.start + stride * np.arange(max(len(part) // stride + 2, 3)) for part in (columns, rows))
            at = self.to_source(self.backward(self.from_canvas(np.stack(np.meshgrid(x, y), axis=-1))))
            if stride == 1 or max(abs(np.diff(at, 2, axis=axis)).max() for axis in (0, 1)) < 8 * tolerance:
                break
        return at, stride

    def draw(self, result: np.ndarray, rows: range, columns: range, source: Any, offset: np.ndarray) -> None:
        """Fill `result` from `source`, which is the part of the image that starts at the pixel `offset`."""
        is_small, is_loaded = max(len(rows), len(columns)) <= _TILE, isinstance(source, np.ndarray)
        if is_small or not is_loaded:
            at, stride = self._lattice(rows, columns, _TOLERANCE if is_small else _READING_TOLERANCE)
            at, size, margin = at - offset, source.shape[1::-1], 1 if is_small else 8 * _READING_TOLERANCE
            low = (np.floor(at.min(axis=(0, 1))) - margin).clip(0, size).astype(int)
            high = (np.ceil(at.max(axis=(0, 1))) + margin + 1).clip(0, size).astype(int)
            if (high <= low).any():
                result[:] = self.fill
                return
            if np.prod(high - low) * source.shape[2] <= _MOST_READ or result.shape[:2] == (1, 1):
                source, offset = source[low[1] : high[1], low[0] : high[0]], offset + low
                source = source if is_loaded else source.compute(scheduler="synchronous")
                if is_small:
                    self._sample(result, source, at - low, stride)
                    return
        if len(rows) > len(columns):
            half = len(rows) // 2
            self.draw(result[:half], rows[:half], columns, source, offset)
            self.draw(result[half:], rows[half:], columns, source, offset)
        else:
            half = len(columns) // 2
            self.draw(result[:, :half], rows, columns[:half], source, offset)
            self.draw(result[:, half:], rows, columns[half:], source, offset)

    def _sample(self, result: np.ndarray, window: np.ndarray, lattice: np.ndarray, stride: int) -> None:
        height, width = window.shape[:2]
        # float32 holds 16-bit values exactly, but not wider ones.
        precision = np.float32 if self.nearest else np.result_type(window.dtype, np.float32)
        nodes = torch.from_numpy(np.ascontiguousarray(lattice, precision)).permute(2, 0, 1)[None]
        fine = [(n - 1) * stride + 1 for n in lattice.shape[:2]]
        at = functional.interpolate(nodes, fine, mode="bilinear", align_corners=True)[0]
        at = at[:, : result.shape[0], : result.shape[1]]
        if self.nearest:
            column, row = at.round().long()
            result[:] = window[row.clamp_(0, height - 1).numpy(), column.clamp_(0, width - 1).numpy()]
        else:
            field = torch.from_numpy(window.astype(precision)).permute(2, 0, 1)[None]
            values = sample(field, Grid((0, 0), (1, 1), (width, height)), at.flatten(1).T[None], "border")[0]
            values = values if window.dtype.kind == "f" else values.round_()
            for channel, plane in enumerate(values.unflatten(1, at.shape[1:]).numpy()):
                result[..., channel] = plane
        if lattice.min() < -0.5 or (lattice > (width - 0.5, height - 0.5)).any():
            result[_outside(at, width, height).numpy()] = self.fill

    def __call__(self, block_info: Any) -> np.ndarray:
        rows, columns, channels = (range(*ends) for ends in block_info[None]["array-location"])
        result = np.empty((len(rows), len(columns), len(channels)), self.source.dtype)
        self.draw(result, rows, columns, self.source, np.zeros(2, int))
        return result


def _outside(at: Tensor, width: int, height: int) -> Tensor:
    return (at[0] < -0.5) | (at[1] < -0.5) | (at[0] > width - 0.5) | (at[1] > height - 0.5)


def resample(image: Image, backward: Mapping, canvas: Image, labels: bool, fill: Fill) -> Image:
    """The result is lazy if the image is."""
    dtype, channels = image.array.dtype, int(np.prod(image.array.shape[2:]))
    with np.errstate(invalid="ignore"):
        if np.size(fill) not in (1, channels) or (dtype.kind != "f" and (np.asarray(fill).astype(dtype) != fill).any()):
            raise ValueError(f"`fill={fill!r}` is not a value, or one for each channel, that a {dtype} image can hold.")
    shape, lazy = (*canvas.array.shape[:2], channels), image._is_lazy
    limit = (MOST_LAZY_VALUES if lazy else MOST_VALUES) // channels
    if shape[0] * shape[1] > limit:
        raise ValueError(f"A warped image of {shape[0]} × {shape[1]} pixels is over the limit of {limit:,}.")
    redrawing = _Redrawing(image, backward, canvas, labels or dtype.kind == "b", fill)
    if lazy:
        import dask.array

        side = _CHUNK // 2 if channels * dtype.itemsize > 8 else _CHUNK
        chunks = dask.array.core.normalize_chunks((side, side, -1), shape)
        result = dask.array.map_blocks(
            redrawing, chunks=chunks, meta=np.empty((0, 0, 0), dtype), name=f"warp-{uuid4().hex}"
        )
    else:
        result = redrawing({None: {"array-location": [(0, n) for n in shape]}})
    array = result if image.array.ndim == 3 else result[..., 0]
    return Image(array, canvas.spacing, canvas.origin, um_per_unit=canvas.um_per_unit)
