"""The unknowns of a fit, and how points move when they change."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from stwarp._core.flow import Modes, integrate
from stwarp._core.grid import lift, move, sample, slopes


@dataclass(frozen=True)
class Warp:
    """A batch of maps x -> matrix(flow(x)) from the observed frame to the source's.

    `motion` (batch, generator) is how far the matrix has come from its start, which the prior acts on.
    `coefficients` is (batch, time, ndim, mode).
    """

    matrix: Tensor
    motion: Tensor
    coefficients: Tensor
    modes: Modes

    @classmethod
    def starting_at(cls, matrix: Tensor, modes: Modes, time_steps: int) -> Self:
        batch, ndim = len(matrix), matrix.shape[-1] - 1
        coefficients = matrix.new_zeros(batch, time_steps, ndim, modes.count)
        return cls(matrix, matrix.new_zeros(batch, ndim * (ndim + 1)), coefficients, modes)

    @property
    def ndim(self) -> int:
        return self.matrix.shape[-1] - 1

    @cached_property
    def velocity(self) -> Tensor:
        return self.modes.velocity(self.coefficients)

    def __len__(self) -> int:
        return len(self.matrix)

    def __getitem__(self, rows: list[int] | slice) -> Warp:
        return Warp(self.matrix[rows], self.motion[rows], self.coefficients[rows], self.modes)

    def with_modes(self, count: int) -> Warp:
        if count == self.modes.count:
            return self
        coefficients = functional.pad(self.coefficients, (0, count - self.modes.count))
        return replace(self, coefficients=coefficients, modes=replace(self.modes, count=count))

    def __call__(self, points: Tensor) -> Tensor:
        """Map (n, ndim) or (batch, n, ndim). A 3D warp also takes points of the plane z = 0."""
        start = lift(points, self.ndim).expand(len(self), -1, -1)
        return move(self.matrix, integrate(self.velocity, self.modes.grid, start)[-1])


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, which is slow for many tiny matrices."""
    return (left[..., None] * right[..., None, :, :]).sum(dim=-2)


class Linearised:
    """Where a warp takes some points, and the derivatives of that with respect to its unknowns.

    A nudge to the velocity at time t moves a point by the modes' values where it then is, and the rest of the flow
    carries that move to the end. Derivatives are in the observed frame, before the matrix.
    """

    def __init__(self, warp: Warp, points: Tensor, generators: Tensor) -> None:
        velocity, grid, times = warp.velocity, warp.modes.grid, warp.coefficients.shape[1]
        path = torch.stack(integrate(velocity, grid, points.expand(len(warp), -1, -1)), dim=1)
        self.positions = move(warp.matrix, path[:, -1])
        self._motions = torch.einsum("jde,bne->bndj", generators[:, :-1], functional.pad(path[:, -1], (0, 1), value=1))

        halfway = (path[:, 1:] + path[:, :-1]) / 2
        gradient = slopes(velocity, grid).movedim(0, 3).flatten(2, 3).flatten(0, 1)
        half_step = sample(gradient, grid, halfway.flatten(0, 1), "border").mT.reshape(*halfway.shape, -1) / (2 * times)
        half_step.diagonal(dim1=-2, dim2=-1).add_(1)
        carried = [half_step[:, -1]]
        for time in reversed(range(times - 1)):
            carried.append(_product(_product(carried[-1], half_step[:, time + 1]), half_step[:, time]))
        self._carried = torch.stack(carried[::-1], dim=1) / times
        self._first_half_step, self._linear = half_step[:, 0] * times, warp.matrix[:, None, :-1, :-1]
        self._basis = warp.modes.at(halfway)

    def jacobian(self) -> Tensor:
        """(batch, n, ndim, unknown): first the generators, then a change of each coefficient at all times."""
        bending = self._carried.permute(0, 2, 3, 4, 1).flatten(2, 3) @ self._basis.transpose(1, 2)
        return torch.cat([self._motions, bending.reshape(*self._motions.shape[:3], -1)], dim=3)

    def stretch(self) -> Tensor:
        """The derivative of the mapped positions with respect to the points, (batch, n, ndim, ndim)."""
        return _product(self._linear, _product(self._carried[:, 0], self._first_half_step))

    def work(self, force: Tensor) -> tuple[Tensor, Tensor]:
        """Derivatives of Σ force · position: in the order of `jacobian`, and for each coefficient at each time."""
        by_time = (self._carried * force[:, None, :, :, None]).sum(dim=3).mT @ self._basis
        by_generator = (self._motions * force[..., None]).sum(dim=(1, 2))
        return torch.cat([by_generator, by_time.sum(dim=1).flatten(1)], dim=1), by_time


def joined(warps: list[Warp]) -> Warp:
    """One batch of warps that have the same modes."""
    return Warp(
        torch.cat([warp.matrix for warp in warps]),
        torch.cat([warp.motion for warp in warps]),
        torch.cat([warp.coefficients for warp in warps]),
        warps[0].modes,
    )
