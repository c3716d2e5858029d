"""The Gaussian prior on a warp's unknowns, and its choice from the data."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from stwarp._core.flow import Modes

Model = Literal["rigid", "similarity", "affine", "diffeomorphic"]

_NUDGE = 1.05
_MOST_FACTOR = 1.6  # in one step
_DEPTH_DOUBT = 0.5  # some cuts are flat, and others buckle


@dataclass(frozen=True)
class Prior:
    """Lengths are in units of the square root of the observed tissue's area.

    The first six fields are standard deviations of each kind of linear motion, and zero forbids it. `a` and `p`
    are those of the penalty. Its weight σ is `sigma` if that is given, and is otherwise set so that the flow's
    expected root-mean-square gradient is `strain / stiffness`. Out of the plane it is `depth` times that.
    When the data choose `a`, `strain` and `depth`, the logarithm of `strain` is expected to stay within about `doubt`.
    """

    shift: float = 1.0
    level: float = 1.0
    turn: float = 1.0
    tilt: float = 0.1
    scale: float = 0.15
    shear: float = 0.06
    a: float = 0.12
    strain: float = 0.22
    p: float = 2.0
    depth: float = 0.5
    stiffness: float = 1.0
    sigma: float | None = None
    fixed_a: bool = False
    doubt: float = 0.5
    adapted_from: tuple[float, float, float] | None = None

    def within(self, model: Model) -> Prior:
        if model == "diffeomorphic":
            return self
        scale, shear = {"rigid": (0.0, 0.0), "similarity": (self.scale, 0.0), "affine": (self.scale, self.scale)}[model]
        return replace(self, scale=scale, shear=shear, strain=0.0, sigma=None)

    def generators(self, ndim: int, device: torch.device) -> Tensor:
        """A basis of the affine motions, each one standard deviation long: (ndim (ndim + 1), ndim + 1, ndim + 1)."""
        unit = torch.eye(ndim + 1, dtype=torch.float32)
        entry = unit[:, None, :, None] * unit[None, :, None, :]
        motions = [(self.shift if axis < 2 else self.level) * entry[axis, ndim] for axis in range(ndim)]
        motions.append(self.scale * entry[range(ndim), range(ndim)].sum(dim=0))
        motions += [self.shear * (entry[axis, axis] - entry[0, 0]) for axis in range(1, ndim)]
        for i, j in combinations(range(ndim), 2):
            motions.append((self.turn if j == 1 else self.tilt) * (entry[i, j] - entry[j, i]))
            motions.append(self.shear * (entry[i, j] + entry[j, i]))
        return torch.stack(motions).to(device)

    def deviations(self, modes: Modes) -> Tensor:
        """Standard deviation of every unknown, in the order of `Linearised.jacobian`."""
        ndim, spread = len(modes.width), modes.spread(self.a, self.p)
        if self.sigma is None:
            spread = spread / spread[1:2].sum().clamp(min=1e-30)  # a high power would underflow when squared
            spread = spread * self.strain / ((spread[:, None] * modes.wavenumbers).norm() + 1e-10)
        else:
            spread = spread * self.sigma
        spread = (spread / self.stiffness).clamp(max=1.0)
        each = [spread.new_ones(ndim * (ndim + 1)), spread, spread, *[self.depth * spread] * (ndim - 2)]
        return torch.cat(each).clamp(min=1e-9)


def factorise(hessian: Tensor, deviations: Tensor) -> Tensor:
    """Cholesky factor of the posterior precision, with unknowns measured in prior standard deviations."""
    system = hessian * deviations[..., None] * deviations[..., None, :]
    diagonal = system.diagonal(dim1=-2, dim2=-1)
    diagonal += 1 + 1e-5 * diagonal  # float32 could otherwise lose positive definiteness
    return torch.linalg.cholesky_ex(system)[0]


def likelier(prior: Prior, modes: Modes, hessian: Tensor, evidence: Tensor) -> Prior:
    """One step of Fisher scoring on the logarithms of `a`, `strain` and `depth`, with the warp integrated out.

    The data's log-likelihood is `evidence · u − uᵀ hessian u / 2`.
    """
    plain = replace(prior, stiffness=1.0)
    deviations, longer = plain.deviations(modes), replace(plain, a=_NUDGE * prior.a).deviations(modes)
    from_end, ndim = torch.arange(len(deviations), 0, -1, device=modes.device), len(modes.width)
    bends, buckles = from_end <= ndim * modes.count, from_end <= (ndim - 2) * modes.count
    slopes = torch.stack([(longer / deviations).log() / np.log(_NUDGE), bends.to(deviations), buckles.to(deviations)])
    covariance = torch.cholesky_inverse(factorise(hessian, deviations))
    gradient = slopes @ ((covariance @ (deviations * evidence)).square() + covariance.diagonal() - 1)
    covariance.diagonal().sub_(1)
    found = torch.cat([gradient[None], 2 * slopes @ covariance.square() @ slopes.T]).nan_to_num(0, 0, 0).cpu().numpy()

    now = prior.a, prior.strain, prior.depth
    usual, precision = prior.adapted_from or now, np.array([2 * prior.doubt, prior.doubt, _DEPTH_DOUBT]) ** -2
    free = np.array([not prior.fixed_a, prior.sigma is None, prior.sigma is None])
    ascent = (found[0] - precision * np.log(np.divide(now, usual))) * free
    step = np.linalg.solve(found[1:] * np.outer(free, free) + np.diag(precision), ascent)
    a, strain, depth = np.multiply(now, np.exp(step / max(1, abs(step).max() / np.log(_MOST_FACTOR)))).tolist()
    return replace(prior, a=a, strain=strain, depth=depth, adapted_from=usual)
