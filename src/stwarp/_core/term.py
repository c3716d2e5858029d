"""The form that every data term of the energy takes, and the simplest of them: matched points."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor


@dataclass(frozen=True)
class Pull:
    """A term's local quadratic model: minus its gradient (batch, n, ndim) and its Hessian (batch, n, ndim, ndim)."""

    force: Tensor
    curvature: Tensor


class Term(Protocol):
    """An energy that depends on where some points of the observed frame land in the source's."""

    @property
    def points(self) -> Tensor:
        """(n, ndim)"""

    @property
    def strictness(self) -> Tensor:
        """(batch or 1, n). The quadratic model holds for steps whose squares, weighted by this, sum to under 1."""

    def __call__(self, positions: Tensor) -> Pull: ...


@dataclass(frozen=True)
class Anchors:
    """Σ (position − target)ᵀ precision (position − target) / 2, with `precision` (n, ndim, ndim)."""

    points: Tensor
    targets: Tensor
    precision: Tensor

    @property
    def strictness(self) -> Tensor:
        # The term is exactly quadratic, but the flow is linear only over about a tenth of the tissue.
        return self.points.new_full((1, len(self.points)), 100 / len(self.points))

    def __call__(self, positions: Tensor) -> Pull:
        force = (self.precision * (self.targets - positions)[..., None, :]).sum(dim=-1)
        return Pull(force, self.precision.expand(len(positions), -1, -1, -1))
