"""The Gaussian prior on a warp's unknowns, and its choice from the data."""

from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Literal

import torch
from torch import Tensor

from stwarp._core.flow import Modes

Model = Literal["rigid", "similarity", "affine", "diffeomorphic"]

_TRIAL_FACTOR = (1.6, 1.5)


@dataclass(frozen=True)
class Prior:
    """Lengths are in units of the square root of the observed tissue's area.

    The first six fields are standard deviations of each kind of linear motion, and zero forbids it. `a` and `p`
    are those of the penalty. Its weight σ is `sigma` if that is given, and is otherwise set so that the flow's
    expected root-mean-square gradient is `strain / stiffness`. Out of the plane it is `depth` times that.
    When the data choose `a` and `strain`, the logarithm of the latter is expected to stay within about `doubt`.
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
    adapted_from: tuple[float, float] | None = None

    def within(self, model: Model) -> "Prior":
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


def likeliest(prior: Prior, modes: Modes, hessian: Tensor, evidence: Tensor) -> Prior:
    """The neighbour of `prior` under which the data are most probable, with the warp integrated out.

    The data's log-likelihood is `evidence · u − uᵀ hessian u / 2`, summed over the batch.
    """
    free = (not prior.fixed_a, prior.sigma is None)
    factors = [(1, f, 1 / f) if is_free else (1,) for f, is_free in zip(_TRIAL_FACTOR, free, strict=True)]
    options = [(prior.a * i, prior.strain * j) for i, j in product(*factors)]
    trials = [replace(prior, a=a, strain=strain, stiffness=1.0) for a, strain in options]
    deviations = torch.stack([trial.deviations(modes) for trial in trials])[:, None]
    factor = factorise(hessian, deviations)
    explained = torch.linalg.solve_triangular(factor, (deviations * evidence)[..., None], upper=False)
    score = 0.5 * explained.square().sum(dim=(1, 2, 3)) - factor.diagonal(dim1=2, dim2=3).log().sum(dim=(1, 2))
    usual = prior.adapted_from or (prior.a, prior.strain)
    surprise = (torch.tensor(options) / torch.tensor(usual)).log() / torch.tensor([2 * prior.doubt, prior.doubt])
    a, strain = options[int((score.cpu() - 0.5 * surprise.square().sum(dim=1)).nan_to_num(-torch.inf).argmax())]
    return replace(prior, a=a, strain=strain, adapted_from=usual)
