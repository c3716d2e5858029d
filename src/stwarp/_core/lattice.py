"""A coarse lattice of nodes over a section's pixels. The flow is integrated at the nodes alone."""

from functools import lru_cache

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor

from stwarp._core.flow import Modes
from stwarp._core.grid import Grid, along_axes

_NODES_PER_HALF_WAVE = 1.8
_FEWEST_NODES = 6


@lru_cache(maxsize=64)
def _spline(nodes: int, pixels: int, degree: int, device: torch.device) -> Tensor:
    weights = make_interp_spline(np.linspace(0, 1, nodes), np.eye(nodes), k=degree)(np.linspace(0, 1, pixels))
    return torch.tensor(np.where(abs(weights) > 1e-9, weights, 0), dtype=torch.float32, device=device)


class Lattice:
    """Nodes close enough to resolve `modes` on the 2D grid `pixels`."""

    def __init__(self, pixels: Grid, modes: Modes) -> None:
        half_waves = np.subtract(pixels.end, pixels.origin) / modes.width[:2] * modes.orders.max(axis=0)[:2]
        self.pixels = pixels
        self.grid = pixels.resized([max(_FEWEST_NODES, int(n) + 3) for n in _NODES_PER_HALF_WAVE * half_waves])
        sizes = list(zip(self.grid.size, pixels.size, strict=True))
        self._spreading = [_spline(*size, 3, modes.device) for size in sizes]
        # Weights that are never negative keep a gathered curvature positive.
        self._gathering = [_spline(*size, 1, modes.device).T for size in sizes]

    def to_pixels(self, points: Tensor) -> Tensor:
        """Interpolate (batch, node, ndim) to (batch, pixel, ndim)."""
        return along_axes(points.mT.unflatten(-1, self.grid.shape), self._spreading).flatten(2).mT

    def gather(self, field: Tensor) -> Tensor:
        """Sum (batch, ..., pixel) onto the nodes, as (batch, node, ...)."""
        return along_axes(field.unflatten(-1, self.pixels.shape), self._gathering).flatten(-2).movedim(-1, 1)
