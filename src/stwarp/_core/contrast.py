"""Polynomial contrast: predict the observed channels from the source's by weighted least squares."""

import torch
from torch import Tensor

from stwarp._core.linear import solved


def predict(source: Tensor, slopes: Tensor, observed: Tensor, weight: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """Fit a polynomial in each source channel, and return the prediction and its spatial derivatives.

    Shapes: `source` (batch, s, n), `slopes` (batch, ndim, s, n), `observed` (batch or 1, o, n), `weight`
    (batch, 1, n); the results are (batch, o, n) and (batch, ndim, o, n). The coefficients are optimal, so they
    contribute nothing to the derivative.
    """
    powers, derivatives = [source], [slopes]
    for exponent in range(2, order + 1):
        derivatives.append(slopes * (exponent * powers[-1])[:, None])
        powers.append(powers[-1] * source)
    design = torch.cat([torch.ones_like(weight), *powers], dim=1)
    weighted = design * weight
    normal = weighted @ design.mT
    diagonal = normal.diagonal(dim1=1, dim2=2)
    diagonal += 1e-4 * diagonal + 1e-3  # constant or repeated channels must not make the system singular
    coefficients = solved(torch.linalg.cholesky_ex(normal)[0], weighted @ observed.mT).mT
    return coefficients @ design, coefficients[:, None, :, 1:] @ torch.cat(derivatives, dim=2)
