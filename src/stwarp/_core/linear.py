"""Linear algebra that never waits for a card, as torch's own `cholesky_solve` and `matrix_exp` do."""

import torch
from torch import Tensor

_TERMS, _SQUARINGS = 5, 2


def solved(factor: Tensor, right: Tensor) -> Tensor:
    """The x with `factor` `factor`ᵀ x = `right`, for a lower triangular factor."""
    halfway = torch.linalg.solve_triangular(factor, right, upper=False)
    return torch.linalg.solve_triangular(factor.mT, halfway, upper=True)


def after_motion(matrix: Tensor, motion: Tensor) -> Tensor:
    """`matrix` exp(`motion`) for two batches, as exact as float32 for motions of up to a radian."""
    # The series is kept without its leading identity, beside which small terms would be rounded away.
    part = motion / 2**_SQUARINGS
    excess = part
    for term in range(_TERMS, 1, -1):
        excess = torch.baddbmm(part, part, excess, alpha=1 / term)
    for _ in range(_SQUARINGS):
        excess = torch.baddbmm(excess, excess, excess, beta=2)
    return torch.baddbmm(matrix, matrix, excess)
