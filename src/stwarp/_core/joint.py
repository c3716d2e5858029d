"""A pile of sections fitted together: each has a warp of its own, and all then pass through one shared 3D warp.

A step eliminates the sections' unknowns (a Schur complement), moves the shared warp, and then moves each section
for the pull that is left. Sections come in groups, so that memory is bounded by the largest group.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from stwarp._core.match import Match
from stwarp._core.prior import Prior, factorise
from stwarp._core.solver import Step
from stwarp._core.term import Pull
from stwarp._core.warp import Linearised, Warp

_CURVATURE_SECTIONS = 48  # spread over the pile; their curvature stands for that of all
_INDEPENDENT_SECTIONS = 60  # more than this repeat their neighbours' errors, and add no weight to the shared warp
_SETTLED, _FAR = 0.05, 1.0  # of a pixel


@dataclass
class Group:
    """A batch of sections. Their warps lead from the plane z = 0 into the frame of the pile."""

    match: Match
    warp: Warp

    def positions(self, shared: Warp) -> Tensor:
        return _through(shared, self.warp(self.match.points))


def _through(shared: Warp, points: Tensor) -> Tensor:
    return shared(points.flatten(0, 1)).reshape(points.shape)


def _times(matrices: Tensor, vectors: Tensor) -> Tensor:
    return (matrices * vectors[..., None, :]).sum(dim=-1)


def _unchanged(by_time: Tensor, change: Tensor) -> Tensor:
    """The sections take up most of any pull, so a step of the shared warp is taken to leave the rest as it is."""
    return by_time


class _Pulled:
    """A group's pull, carried back through the shared warp, and the step that its sections would take alone."""

    def __init__(self, group: Group, shared: Warp, prior: Prior, shared_generators: Tensor) -> None:
        self.group, self.prior = group, prior
        self.generators, self.deviations = prior.generators(3, shared.matrix.device), prior.deviations(group.warp.modes)
        self.points = group.warp(group.match.points)
        outer = Linearised(shared, self.points.flatten(0, 1), shared_generators)
        self.positions = outer.positions.reshape(self.points.shape)
        self.stretch = outer.stretch().reshape(*self.points.shape, 3)
        self.pull = group.match(self.positions)

        step = self.own_step(self.pull.force)
        self.factor = factorise(step.hessian, self.deviations)
        moved = _times(
            self.stretch @ group.warp.matrix[:, None, :3, :3], step.shift(step.change(self.deviations, self.factor))
        )
        left = self.pull.force - _times(self.pull.curvature, moved)
        self.descent, self.by_time = outer.work(left.flatten(0, 1)[None] @ shared.matrix[:, :3, :3])

    def own_step(self, force: Tensor, whole: bool = True) -> Step:
        warp, stretch = self.group.warp, self.stretch
        pull = Pull(_times(stretch.mT, force), stretch.mT @ self.pull.curvature @ stretch)
        return Step.under(pull, warp, Linearised(warp, self.group.match.points, self.generators), whole)

    def shared_hessian(self, rows: list[int], shared: Warp, shared_generators: Tensor) -> Tensor:
        """Of these sections' energy in the shared unknowns, with their own unknowns left free to follow."""
        warp, curvature = self.group.warp[rows], self.pull.curvature[rows]
        outer = Linearised(shared, self.points[rows].flatten(0, 1), shared_generators).jacobian()
        outer = (shared.matrix[:, None, :3, :3] @ outer).reshape(len(rows), -1, *outer.shape[2:])
        inner = Linearised(warp, self.group.match.points, self.generators).jacobian() * self.deviations
        inner = self.stretch[rows] @ warp.matrix[:, None, :3, :3] @ inner
        pushed = (curvature @ outer).flatten(1, 2)
        followed = torch.linalg.solve_triangular(self.factor[rows], inner.flatten(1, 2).mT @ pushed, upper=False)
        return outer.flatten(0, 2).T @ pushed.flatten(0, 1) - followed.flatten(0, 1).T @ followed.flatten(0, 1)

    def follow(self, shared: Warp) -> float:
        """Move the sections now that the shared warp has moved. Returns their mean step in pixels."""
        moved = _through(shared, self.points) - self.positions
        step = self.own_step(self.pull.force - _times(self.pull.curvature, moved), whole=False)
        change = step.change(self.deviations, self.factor)
        length = (step.shift(change).square().sum(dim=2) * self.group.match.strictness).sum(dim=1, keepdim=True).sqrt()
        self.group.warp = step.taken(change / length.clamp(min=1), self.deviations, self.generators)
        return float(length.mean())


def _sampled_hessian(pulled: Sequence[_Pulled], stride: int, shared: Warp, generators: Tensor) -> Tensor:
    hessians = []
    for part in pulled:
        rows = list(range(min(stride, len(part.points)) // 2, len(part.points), stride))
        hessians.append(part.shared_hessian(rows, shared, generators) * (len(part.points) / len(rows)))
    return torch.stack(hessians).sum(dim=0, keepdim=True)


def solve_jointly(
    groups: Sequence[Group], shared: Warp, own_prior: Prior, shared_prior: Prior, steps: int
) -> tuple[Warp, list[float]]:
    """Updates the groups, whose matches are last called at the result. Returns the shared warp and steps' lengths."""
    generators, deviations = shared_prior.generators(3, shared.matrix.device), shared_prior.deviations(shared.modes)
    count = sum(len(group.warp) for group in groups)
    stride, weight = -(-count // _CURVATURE_SECTIONS), min(1.0, _INDEPENDENT_SECTIONS / count)
    moves: list[float] = []
    for _ in range(steps):
        pulled = [_Pulled(group, shared, own_prior, generators) for group in groups]
        # The Hessian is most of a step's work, and hardly changes once steps are short.
        if not moves or moves[-1] > _FAR:
            hessian = _sampled_hessian(pulled, stride, shared, generators)
        descent = torch.stack([part.descent for part in pulled]).sum(dim=0)
        by_time = torch.stack([part.by_time for part in pulled]).sum(dim=0)
        step = Step(shared, weight * hessian, weight * descent, partial(_unchanged, weight * by_time))
        # The Hessian is only that of a sample, so it is padded a little.
        factor = factorise(step.hessian + 1e-3 * step.hessian.diagonal(dim1=1, dim2=2).diag_embed(), deviations)
        change = step.change(deviations, factor)

        trial = step.taken(change, deviations, generators)
        unit = shared.matrix[0].det().abs() ** (1 / 3)
        squares = [
            ((_through(trial, p.points) - p.positions).square().sum(dim=2) * p.group.match.strictness).sum()
            for p in pulled
        ]
        length = float((torch.stack(squares).sum() / count).sqrt() / unit)
        shared = trial if length <= 1 else step.taken(change / length, deviations, generators)
        moves.append(float(np.hypot(length, np.mean([part.follow(shared) for part in pulled]))))
        if moves[-1] < _SETTLED:
            break
    for group in groups:
        group.match(group.positions(shared))
    return shared, moves
