"""The mixture that says whether a pixel matches the source, is empty ground, or is an artifact.

Arrays are (batch, channel, pixel). Channel 0 is tissue cover, from 0 to 1; the others are detail of unit variance.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

MATCH, BACKGROUND, ARTIFACT = range(3)

_ARTIFACT_WIDTH = 3.0  # in standard deviations of a match, at the least


@dataclass(frozen=True)
class Known:
    """Parameters that the user has fixed. The rest are estimated. A mean lists the leading channels."""

    sigma_m: float | None = None
    sigma_b: float | None = None
    sigma_a: float | None = None
    background_mean: tuple[float, ...] = ()
    artifact_mean: tuple[float, ...] = ()


def weighted_mean(values: Tensor, weight: Tensor) -> Tensor:
    """Mean over the last axis, which is kept. No weight at all gives zero."""
    return (values * weight).sum(dim=-1, keepdim=True) / (weight.sum(dim=-1, keepdim=True) + 1e-6)


def first_guess(observed_cover: Tensor, source_cover: Tensor) -> Tensor:
    """Class memberships before anything is fitted: tissue on one side only does not match."""
    excess = observed_cover - source_cover
    return torch.cat([excess.abs() <= 0.7, excess < -0.7, excess > 0.7], dim=1).float()


def _log_gaussian(squares: Tensor, variance: Tensor, seen: Tensor) -> Tensor:
    return -0.5 * (torch.addcdiv(variance.log(), squares, variance) * seen).sum(dim=1)


def _squares_about_mean(observed: Tensor, weight: Tensor, given: tuple[float, ...]) -> Tensor:
    mean = weighted_mean(observed, weight)
    for channel, value in enumerate(given[: mean.shape[1]]):
        mean[:, channel] = value
    return (observed - mean).square()


def posterior(
    observed: Tensor, residual: Tensor, variance: Tensor, seen: Tensor, classes: Tensor, prior: Tensor, known: Known
) -> Tensor:
    """One EM round: the constant classes' means and variances from `classes`, then new memberships.

    `residual` and `variance` describe the matching class, `seen` says how far each channel counts at each pixel,
    and `prior` (batch, class, pixel) need not be normalised.
    """
    # Background has no tissue: only pixels that are nearly empty may teach it its mean.
    weight = classes[:, BACKGROUND, None] * (observed[:, :1] < 0.1)
    ground = _squares_about_mean(observed, weight, known.background_mean)
    ground_variance = torch.ones_like(variance)
    ground_variance[:, 0] = known.sigma_b**2 if known.sigma_b else variance[:, 0]

    weight = classes[:, ARTIFACT, None] * seen + 1e-4
    odd = _squares_about_mean(observed, weight, known.artifact_mean)
    odd_variance = torch.maximum(weighted_mean(odd, weight), _ARTIFACT_WIDTH**2 * variance)
    if known.sigma_a:
        odd_variance.fill_(known.sigma_a**2)

    each = [(residual.square(), variance), (ground, ground_variance), (odd, odd_variance)]
    logits = torch.stack([_log_gaussian(*moments, seen) for moments in each], dim=1) + prior.log()
    odds = (logits - logits.amax(dim=1, keepdim=True)).clamp(min=-20).exp()  # no denormals
    return odds / odds.sum(dim=1, keepdim=True)
