"""Matching small patches, for shifts that are too abrupt for a smooth flow and too long for a gradient to find.

Lengths are in pixels. Images have unit variance, so a mean of their product is a correlation.
"""

import torch
from torch import Tensor
from torch.nn import functional

from stwarp._core.grid import Grid, smooth

_BLOCK = 4  # between patches
_WINDOW = 4.0
_SHARPNESS = 22.0  # nats for a correlation of 1
_USUAL_SHIFT = 0.6  # of the longest
_LEAST_VARIANCE = 1.3
_BOLDNESS = 8.0  # how much more a patch's word counts, in nats, for a correlation of 1
_NEIGHBOURHOOD = 4.0
_INERTIA = 0.13  # of the mean patch's say, for staying in place


def centres(pixels: Grid) -> Grid:
    """Of the patches over an image."""
    origin = tuple(a + h * (_BLOCK - 1) / 2 for a, h in zip(pixels.origin, pixels.spacing, strict=True))
    return Grid(origin, tuple(_BLOCK * h for h in pixels.spacing), tuple(n // _BLOCK for n in pixels.size))


def _in_pixels(per_patch: Tensor) -> Grid:
    return Grid((0.0, 0.0), (_BLOCK, _BLOCK), (per_patch.shape[-1], per_patch.shape[-2]))


def correlations(observed: Tensor, source: Tensor) -> Tensor:
    """Of each patch under each shift, (y shift, x shift, y, x). `source` is larger by the longest shift all round."""
    height, width = observed.shape
    shifted, end = source.unfold(0, height, 1).unfold(1, width, 1), height // _BLOCK * _BLOCK
    products = []
    for row in shifted:
        strips = row[:, :end:_BLOCK] * observed[:end:_BLOCK]
        for line in range(1, _BLOCK):
            strips.addcmul_(row[:, line:end:_BLOCK], observed[line:end:_BLOCK])
        products.append(functional.avg_pool2d(strips, (1, _BLOCK), divisor_override=_BLOCK**2))
    return smooth(torch.stack(products), _in_pixels(products[0]), _WINDOW)


def agreed_shifts(correlation: Tensor) -> Tensor:
    """(2, y, x). Patches that match well and at one shift alone carry their neighbours along, and the rest stay put."""
    steps = torch.arange(len(correlation)).to(correlation)[:, None, None] - len(correlation) // 2
    usual = _USUAL_SHIFT * (len(correlation) // 2)
    score = correlation - (steps.square() + steps.square()[:, None]) / (2 * _SHARPNESS * usual**2)
    best = score.amax(dim=(0, 1))
    odds = score.sub_(best).mul_(_SHARPNESS).clamp_(min=-30).exp_()
    marginals = torch.stack([odds.sum(dim=0), odds.sum(dim=1)])
    total = marginals[0].sum(dim=0)
    means, squares = ((marginals * steps**power).sum(dim=1) / total for power in (1, 2))
    evidence = best + total.log() / _SHARPNESS
    say = (_BOLDNESS * (evidence - evidence.max())).exp() / ((squares - means**2).sum(dim=0) + _LEAST_VARIANCE)
    pooled = smooth(torch.cat([say[None], say * means]), _in_pixels(say), _NEIGHBOURHOOD)
    return pooled[1:] / (pooled[0] + _INERTIA * say.mean())
