"""From positions to a section: find the tissue among stray points, trace its outline, and count."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from scipy.spatial import cKDTree
from torch import Tensor

from stwarp._core.grid import Grid, smooth
from stwarp._core.morphology import disc_sum, grow, shrink
from stwarp._core.raster import Raster, splat, tally
from stwarp._errors import UnusableSection
from stwarp._registration.section import Section, similarity, straight_edges
from stwarp._values.steps import Linear

FEWEST_POINTS = 50

_SURVEYED = 40_000  # points; enough to find the frame of any section
_WINDOW, _WINDOW_PIXEL = 10.0, 1 / 12  # in median distances from the middle
_PIXEL_RANGE = (1 / 300, 1 / 100)
_CLOSING = 2.5  # point spacings; narrower gaps are tissue
_RIM = 1.4  # point spacings of tissue beyond the outermost points
_CROWD = 0.12  # of the usual density; sparser points are strays
_GRAIN = 2.3  # point spacings
_CROWDED = 6  # points for each pixel, beyond which their places within it average out
_ROWS_AT_ONCE = 1 << 17


def _survey(xy: np.ndarray) -> np.ndarray:
    return xy if len(xy) <= _SURVEYED else xy[np.random.default_rng(0).integers(len(xy), size=_SURVEYED)]


def _nearest(xy: np.ndarray, middle: np.ndarray, count: int) -> np.ndarray:
    """The points nearest to `middle`, in order."""
    if len(xy) > _SURVEYED:
        # A circle that holds as many points of a sample holds enough of the whole.
        reach = np.linalg.norm(_nearest(xy[:: len(xy) // _SURVEYED + 1], middle, count)[-1] - middle)
        parts = np.array_split(xy, len(xy) // _ROWS_AT_ONCE + 1)
        xy = np.concatenate([part.compress(abs(part[:, 0] - middle[0]) <= 1.01 * reach, axis=0) for part in parts])
    squares = (xy[:, 0] - middle[0]) ** 2 + (xy[:, 1] - middle[1]) ** 2
    patch = np.argpartition(squares, min(count, len(xy) - 1))[:count]
    return xy[patch[np.argsort(squares[patch])]]


def is_lattice(xy: np.ndarray) -> bool:
    """Whether the points are spots or bins: nearly all have four neighbours at one and the same distance."""
    if len(xy) < FEWEST_POINTS:
        return False
    regular = []
    for middle in xy[[len(xy) // 4, len(xy) // 2, 3 * len(xy) // 4]]:
        patch = _nearest(xy, middle, 300)
        distances = cKDTree(patch).query(patch[: len(patch) // 2], k=5)[0]
        regular.append(np.mean(distances[:, 4] < 1.25 * np.median(distances[:, 1])))
        if regular[-1] < 0.3:
            return False
    return bool(np.mean(regular) > 0.7)


def _usual(density: Tensor, counts: Tensor) -> float:
    """The geometric mean of the density that the points find around them."""
    return float(((density.clamp(min=1e-9).log() * counts).sum() / counts.sum()).exp())


def _frame(xy: np.ndarray, name: str) -> tuple[Linear, np.ndarray, float]:
    """The frame, with x along the tissue's long axis; half the tissue's extent; and the spacing of the points."""
    surveyed = _survey(xy).astype(float)
    centre = np.median(surveyed, axis=0)
    distances = np.hypot(*(surveyed - centre).T)
    radius = float(np.median(distances))
    near = (surveyed - centre)[distances < _WINDOW * radius] / max(radius, 1e-300)
    if len(near) < 3 or np.linalg.eigvalsh(np.cov(near.T))[0] < 1e-4:
        raise UnusableSection(f"The points of {name} lie on a line or on one spot, so they outline no tissue.")
    window = Grid.covering((-_WINDOW, -_WINDOW), (_WINDOW, _WINDOW), _WINDOW_PIXEL)
    counts = splat(torch.tensor(near, dtype=torch.float32), window)[0]
    density = smooth(counts, window, max(_WINDOW_PIXEL, 4 / len(near) ** 0.5))
    usual = _usual(density, counts)
    area = float((density > 0.3 * usual).sum()) * _WINDOW_PIXEL**2
    occupied = window.points(counts.device)[((density > 0.1 * usual) & (counts > 0)).flatten()].numpy().astype(float)

    along = np.linalg.eigh(np.cov(occupied.T))[1][:, 1]
    along *= 1 if np.mean(((occupied - occupied.mean(axis=0)) @ along) ** 3) > 0 else -1
    linear = np.array([along, [-along[1], along[0]]]) / area**0.5
    low, high = (occupied @ linear.T).min(axis=0), (occupied @ linear.T).max(axis=0)
    middle = centre + radius * np.linalg.solve(linear, (low + high) / 2)
    spacing = _WINDOW_PIXEL * (len(surveyed) / len(xy) / usual / area) ** 0.5
    return Linear(similarity(linear / radius, middle)), (high - low) / 2, spacing


def rasterize(
    xy: np.ndarray,
    to_frame: Linear,
    grid: Grid,
    device: torch.device,
    weights: Callable[[slice], np.ndarray] | None = None,
    parts: Iterable[slice] | None = None,
) -> Tensor:
    """Sum the points, or `weights(rows)` of shape (row, channel), onto the grid. Memory does not grow with them."""

    to_pixels = to_frame.then(Linear.scaling(grid.spacing, grid.origin).inverse)

    def summed(rows: slice) -> Tensor:
        mass = None if weights is None else torch.as_tensor(weights(rows), dtype=torch.float32, device=device)
        if len(xy) > _CROWDED * grid.count:
            return tally(torch.as_tensor(to_pixels(xy[rows]), dtype=torch.float32, device=device), grid, mass)
        return splat(torch.as_tensor(to_frame(xy[rows]), dtype=torch.float32, device=device), grid, mass)

    parts = parts or (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(xy), _ROWS_AT_ONCE))
    return reduce(Tensor.add_, map(summed, parts))


def from_points(
    xy: np.ndarray, name: str, device: torch.device, um_per_unit: float | None = None, weights: np.ndarray | None = None
) -> Section:
    """A section whose one channel is the weighted density of the finite positions `xy`, with a mean of 1."""
    if len(xy) < FEWEST_POINTS:
        raise UnusableSection(
            f"There are {len(xy)} usable positions in {name}; a section needs at least {FEWEST_POINTS}."
        )
    to_frame, half, spacing = _frame(xy, name)
    pixel = max(float(np.clip(spacing / 2, *_PIXEL_RANGE)), half.max() / 1000)
    reach = max(_CLOSING * spacing, 3 * pixel)
    grid = Grid.covering(-half - 0.04 - reach, half + 0.04 + reach, pixel)
    counts = rasterize(xy, to_frame, grid, device)[0]

    nearby = disc_sum(counts, reach / pixel)
    counts = counts * (nearby > max(2.5, _CROWD * _usual(nearby, counts)))
    tissue = shrink(grow(counts > 0.24, reach / pixel), (reach - _RIM * spacing) / pixel).float()
    if not tissue.any():
        raise UnusableSection(f"The points of {name} are too scattered to outline any tissue.")
    if weights is not None:
        counts = rasterize(xy, to_frame, grid, device, lambda rows: weights[rows, None])[0]
    counts = counts * tissue
    raster = Raster(grid, tissue, counts[None] * (tissue.sum() / counts.sum()), kind="counts").trimmed()
    raster = replace(raster, cuts=straight_edges(raster, spacing))
    return Section(raster, to_frame, max(_GRAIN * spacing, pixel), spacing, um_per_unit)
