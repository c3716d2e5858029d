"""Gauss-Newton steps on the matrix and the velocity together.

The matrix and the velocity's mean over time take a full Gauss-Newton step. How the velocity varies over time
hardly moves the end points, so that part takes a short gradient step. Both vanish at the energy's minimum.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from stwarp._core.linear import after_motion, solved
from stwarp._core.prior import Prior, factorise, likelier
from stwarp._core.term import Pull, Term
from stwarp._core.warp import Linearised, Warp

_SETTLED = 0.03  # of a pixel
_ROUGHLY_SETTLED = 0.1
_ADAPTING_STEPS = (0, 2)
_MOMENTUM = 0.8
_COUPLING = 0.1  # of the curvature in the mean velocity, taken for that in its variation
_MOST_VARIATION = 0.03  # of the velocity, in one step


@dataclass(frozen=True)
class Fit:
    """`cost` is the prior's energy, and `factor` that of `factorise`, for each member of the batch.

    `moves` is the length of each step in pixels.
    """

    warp: Warp
    prior: Prior
    cost: Tensor
    factor: Tensor
    moves: list[float]

    def uncertainty(self, points: Tensor) -> Tensor:
        """Posterior standard deviation of each coordinate of the mapped points, (batch, n, ndim)."""
        warp = self.warp
        jacobian = Linearised(warp, points, self.prior.generators(warp.ndim, points.device)).jacobian()
        jacobian = (warp.matrix[:, None, :-1, :-1] @ jacobian) * self.prior.deviations(warp.modes)
        spread = torch.linalg.solve_triangular(self.factor, jacobian.flatten(1, 2).mT, upper=False)
        return spread.norm(dim=1).unflatten(1, (-1, warp.ndim))


@dataclass(frozen=True)
class Step:
    """The data terms' Hessian and descent direction at a warp.

    `by_time(change)` is the descent direction for each time step's coefficients that is left after a change.
    """

    warp: Warp
    hessian: Tensor
    descent: Tensor
    by_time: Callable[[Tensor], Tensor]
    jacobian: Tensor | None = None

    @classmethod
    def under(cls, pull: Pull, warp: Warp, linearised: Linearised, whole: bool = True) -> Self:
        """Unless it is to be `whole`, the Hessian has its diagonal alone."""
        linear, jacobian = warp.matrix[:, None, :-1, :-1], linearised.jacobian()
        force, curvature, flat = pull.force @ linear[:, 0], linear.mT @ pull.curvature @ linear, jacobian.flatten(1, 2)
        pushed = (curvature @ jacobian).flatten(1, 2)

        def by_time(change: Tensor) -> Tensor:
            return linearised.work(force - (pushed @ change[..., None]).reshape(force.shape))[1]

        hessian = flat.mT @ pushed if whole else (flat * pushed).sum(dim=1).diag_embed()
        return cls(warp, hessian, (force.flatten(1)[:, None] @ flat)[:, 0], by_time, flat)

    @property
    def state(self) -> Tensor:
        return torch.cat([self.warp.motion, self.warp.coefficients.mean(dim=1).flatten(1)], dim=1)

    @property
    def evidence(self) -> Tensor:
        return self.descent + (self.hessian @ self.state[..., None])[..., 0]

    def change(self, deviations: Tensor, factor: Tensor) -> Tensor:
        whitened = deviations * self.descent - self.state / deviations
        return deviations * solved(factor, whitened[..., None])[..., 0]

    def shift(self, change: Tensor) -> Tensor:
        """How far `change` moves each point, (batch, n, ndim)."""
        assert self.jacobian is not None
        return (self.jacobian @ change[..., None]).reshape(len(change), -1, self.warp.ndim)

    def taken(self, change: Tensor, deviations: Tensor, generators: Tensor) -> Warp:
        warp, linear = self.warp, len(generators)
        times, *shape = warp.coefficients.shape[1:]
        spread = deviations[linear:]
        whitened = warp.coefficients.flatten(2) / spread
        excess = times * self.by_time(change).flatten(2) * spread - whitened
        damping = 1 + _COUPLING * spread.square() * self.hessian.diagonal(dim1=1, dim2=2)[:, None, linear:]
        variation = (excess - excess.mean(dim=1, keepdim=True)) / damping
        room = _MOST_VARIATION * whitened.norm(dim=(1, 2), keepdim=True)
        variation *= (room / (variation.norm(dim=(1, 2), keepdim=True) + 1e-12)).clamp(max=1)
        variation = (variation * spread).unflatten(2, shape)
        return Warp(
            after_motion(warp.matrix, (change[:, :linear] @ generators.flatten(1)).reshape(warp.matrix.shape)),
            warp.motion + change[:, :linear],
            warp.coefficients + change[:, linear:].reshape(-1, 1, *shape) + variation,
            warp.modes,
        )


def solve(
    terms: Sequence[Term], warp: Warp, prior: Prior, steps: int, *, adapt: bool = False, rough: bool = False
) -> Fit:
    """Minimise the prior's energy plus the terms', until the points settle or `steps` (at least 1) are taken.

    With `adapt`, the prior of a batch of one moves towards that which the data suggest. The terms are last called at
    the returned warp, unless that is only a `rough` start for a finer fit.
    """
    points = torch.cat([term.points for term in terms])
    counts = [len(term.points) for term in terms]
    strictness = torch.cat([term.strictness.expand(len(warp), -1) for term in terms], dim=1)[..., None]
    generators, deviations = prior.generators(warp.ndim, points.device), prior.deviations(warp.modes)

    def pull_at(positions: Tensor) -> Pull:
        pulls = [term(part) for term, part in zip(terms, positions.split(counts, dim=1), strict=True)]
        return Pull(torch.cat([p.force for p in pulls], dim=1), torch.cat([p.curvature for p in pulls], dim=1))

    heading, moves = points.new_zeros(()), []
    for count in range(steps):
        linearised = Linearised(warp, points, generators)
        step = Step.under(pull_at(linearised.positions), warp, linearised)
        if adapt and count in _ADAPTING_STEPS:
            prior = likelier(prior, warp.modes, step.hessian[0], step.evidence[0])
            deviations = prior.deviations(warp.modes)
        factor = factorise(step.hessian, deviations)
        change = step.change(deviations, factor)
        shift = step.shift(change) * strictness.sqrt()
        length = shift.norm(dim=(1, 2), keepdim=True) + 1e-12
        # Noise inflates the curvature, so steps that keep their heading are too short.
        turning = (shift / length * heading).sum(dim=(1, 2), keepdim=True).clamp(min=-0.4)
        heading = shift / length
        warp = step.taken(change * torch.minimum(1 + _MOMENTUM * turning, 1 / length)[:, 0], deviations, generators)
        moves.append(float(length.max()))
        if moves[-1] < (_ROUGHLY_SETTLED if rough else _SETTLED):
            break
    if not rough:
        pull_at(warp(points))
    bending = (warp.coefficients.flatten(2) / deviations[len(generators) :]).square().sum(dim=2).mean(dim=1)
    return Fit(warp, prior, 0.5 * (warp.motion.square().sum(dim=1) + bending), factor, moves)
