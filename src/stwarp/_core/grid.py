"""Regular grids, and reading and smoothing the fields that live on them.

Points are (x, y) or (x, y, z). A field's last axes run the other way: (..., y, x) or (..., z, y, x).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, exp, pi, prod
from typing import Literal, Self

import torch
from torch import Tensor
from torch.nn import functional

_GAUSSIAN_REACH = 3.999  # no whole number, where rounding would decide on a sample
_WORTH_THREADS = {2: 1 << 15, 3: 1 << 11}  # points


@dataclass(frozen=True)
class Grid:
    """Sample `i` of an axis lies at `origin + i * spacing`. All three tuples are in point order."""

    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    size: tuple[int, ...]

    @classmethod
    def covering(cls, low: Iterable[float], high: Iterable[float], step: float) -> Self:
        """The smallest grid with this step that is centred on a box and covers it."""
        box = [(float(a), float(b)) for a, b in zip(low, high, strict=True)]
        size = tuple(ceil((b - a) / step - 1e-6) + 1 for a, b in box)
        origin = tuple((a + b - (n - 1) * step) / 2 for (a, b), n in zip(box, size, strict=True))
        return cls(origin, (float(step),) * len(size), size)

    @property
    def ndim(self) -> int:
        return len(self.size)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.size[::-1]

    @property
    def count(self) -> int:
        return prod(self.size)

    @property
    def end(self) -> tuple[float, ...]:
        """Position of the last sample."""
        return tuple(a + (n - 1) * h for a, h, n in zip(self.origin, self.spacing, self.size, strict=True))

    def resized(self, size: Sequence[int]) -> Grid:
        """The same span with other sample counts. An axis of one sample stays as it is."""
        size = [m if n > 1 else 1 for m, n in zip(size, self.size, strict=True)]
        spacing = [h * (n - 1) / (m - 1) if m > 1 else h for h, n, m in zip(self.spacing, self.size, size, strict=True)]
        return Grid(self.origin, tuple(spacing), tuple(size))

    @property
    def plane(self) -> Grid:
        """The x and y axes alone."""
        return Grid(self.origin[:2], self.spacing[:2], self.size[:2])

    def cropped(self, *ranges: slice) -> Grid:
        """The samples in one index range for each axis."""
        kept = [range(n)[part] for n, part in zip(self.size, ranges, strict=True)]
        origin = tuple(a + h * part.start for a, h, part in zip(self.origin, self.spacing, kept, strict=True))
        return Grid(origin, self.spacing, tuple(map(len, kept)))

    def scaled(self, factor: float) -> Grid:
        return Grid(tuple(a * factor for a in self.origin), tuple(h * factor for h in self.spacing), self.size)

    def rounded_up(self, multiple: int) -> Grid:
        """A grid about the origin that covers this one, and whose sides are multiples of `multiple` samples."""
        axes = zip(self.origin, self.end, self.spacing, strict=True)
        size = tuple(multiple * ceil((2 * max(-a, b) / h + 1 - 1e-6) / multiple) for a, b, h in axes)
        return Grid(tuple(h * (1 - n) / 2 for h, n in zip(self.spacing, size, strict=True)), self.spacing, size)

    def padded(self, samples: int) -> Grid:
        """With this many more samples at each end of each axis."""
        origin = tuple(a - samples * h for a, h in zip(self.origin, self.spacing, strict=True))
        return Grid(origin, self.spacing, tuple(n + 2 * samples for n in self.size))

    def axis(self, index: int, device: torch.device | None = None) -> Tensor:
        steps = torch.arange(self.size[index], device=device, dtype=torch.float32)
        return self.origin[index] + self.spacing[index] * steps

    def points(self, device: torch.device | None = None) -> Tensor:
        """Every sample's position, (count, ndim), in the order of a flattened field."""
        mesh = torch.meshgrid([self.axis(index, device) for index in reversed(range(self.ndim))], indexing="ij")
        return torch.stack(mesh[::-1], dim=-1).reshape(-1, self.ndim)


@lru_cache(maxsize=64)
def _to_unit_cube(grid: Grid, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, ...]:
    gain = [2 / (h * n) for h, n in zip(grid.spacing, grid.size, strict=True)]
    offset = [1 / n - 1 - a * g for a, g, n in zip(grid.origin, gain, grid.size, strict=True)]
    return torch.tensor([gain, offset], device=device, dtype=dtype).unbind()


def sample(field: Tensor, grid: Grid, points: Tensor, outside: Literal["zeros", "border"] = "zeros") -> Tensor:
    """Interpolate (batch or 1, channel, *shape) linearly at (batch, n, ndim), giving (batch, channel, n)."""
    gain, offset = _to_unit_cube(grid, points.device, points.dtype)
    unit, count = torch.addcmul(offset, points, gain), points.shape[1]
    # On the CPU, grid_sample gives each member of a batch one thread, so a lone member is cut into several.
    is_cut = len(points) == 1 and points.is_cpu and count >= _WORTH_THREADS[grid.ndim]
    batch = torch.get_num_threads() if is_cut else len(points)
    if is_cut and count % batch:
        unit = functional.pad(unit, (0, 0, 0, -count % batch))
    unit, field = unit.reshape(batch, *[1] * (grid.ndim - 1), -1, grid.ndim), field.expand(batch, *field.shape[1:])
    values = functional.grid_sample(field, unit, padding_mode=outside, align_corners=False).flatten(2)
    return values.transpose(0, 1).flatten(1)[None, :, :count] if is_cut else values


def with_slopes(field: Tensor, grid: Grid) -> Tensor:
    """The field and its derivatives along x, y (and z), stacked. Along an axis of one sample the derivative is zero."""
    stacked = field.new_empty(1 + grid.ndim, *field.shape)
    stacked[0] = field
    for axis, (spacing, size) in enumerate(zip(grid.spacing, grid.size, strict=True)):
        if size == 1:
            stacked[1 + axis].zero_()
            continue
        # Written in place, which is three times as fast as torch.gradient on a volume.
        values, slope = field.movedim(-1 - axis, 0), stacked[1 + axis].movedim(-1 - axis, 0)
        torch.sub(values[2:], values[:-2], out=slope[1:-1])
        apart = max(1, size - 2)
        slope[:: size - 1] = (values[1::apart] - values[:-1:apart]).mul_(2)
        slope /= 2 * spacing
    return stacked


def slopes(field: Tensor, grid: Grid) -> Tensor:
    return with_slopes(field, grid)[1:]


def along_axes(field: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Apply one (new, old) matrix to each of the field's axes, x first."""
    field = field @ matrices[0].T
    for index, matrix in enumerate(matrices[1:], start=1):
        field = (matrix @ field.flatten(-index)).unflatten(-1, field.shape[-index:])
    return field


@lru_cache(maxsize=32)
def _gaussians(rows: int, first: float, step: float, columns: int, sigma: float, device: torch.device) -> Tensor:
    """Row `i` is centred on column `first + i * step`."""
    unit, peak = sigma * 2**0.5, 1 / (sigma * (2 * pi) ** 0.5)
    centres = torch.linspace(first / unit, (first + (rows - 1) * step) / unit, rows, device=device, dtype=torch.float32)
    distance = centres[:, None] - torch.linspace(0, (columns - 1) / unit, columns, device=device, dtype=torch.float32)
    # Cut the tails: denormal numbers slow a matrix product many times over.
    kernel = distance.square_().clamp_(max=_GAUSSIAN_REACH**2).neg_().exp_()
    return torch.threshold_(kernel, exp(-0.5 * _GAUSSIAN_REACH**2), 0.0).mul_(peak)


def _gaussian_matrix(old: Grid, new: Grid, index: int, sigma: float, device: torch.device) -> Tensor:
    lengths = new.origin[index] - old.origin[index], new.spacing[index], sigma
    first, step, sigma = (round(length / old.spacing[index], 9) for length in lengths)
    # A narrower kernel would ripple between samples.
    return _gaussians(new.size[index], first, step, old.size[index], max(sigma, 0.6), device)


def smoother(old: Grid, sigmas: Sequence[float], device: torch.device, new: Grid | None = None) -> list[Tensor]:
    """Matrices for `along_axes` that blur the leading axes, taking the field as zero outside, and resample on `new`."""
    return [_gaussian_matrix(old, new or old, index, sigma, device) for index, sigma in enumerate(sigmas)]


def smooth(field: Tensor, grid: Grid, sigma: float, new: Grid | None = None) -> Tensor:
    """Blur in x and y."""
    return along_axes(field, smoother(grid, (sigma, sigma), field.device, new))


def move(matrix: Tensor, points: Tensor) -> Tensor:
    """Apply homogeneous matrices (..., d + 1, d + 1) to points (..., n, d)."""
    return points @ matrix[..., :-1, :-1].mT + matrix[..., None, :-1, -1]


def lift(points: Tensor, ndim: int) -> Tensor:
    """Put points of a plane at z = 0, if `ndim` asks for a z."""
    return functional.pad(points, (0, ndim - points.shape[-1]))
