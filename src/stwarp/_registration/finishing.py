"""The last, short moves between a stain and another cut of the tissue, in which each vessel and duct has wandered."""

from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from stwarp._core import patches
from stwarp._core.features import Level, Look, level
from stwarp._core.grid import Grid, sample
from stwarp._core.morphology import grow
from stwarp._core.warp import Warp
from stwarp._registration.options import Options
from stwarp._registration.section import Section
from stwarp._values.steps import Flow

_LOOK = Look(evenness=0.9, surround=3.0)
_FINEST = 330  # pixels to the observed unit
_REACH = 0.032  # of the observed unit
_SECOND_SIZE, _SECOND_REACH = 0.55, 4  # of the first patches; pixels
_PIXELS_PER_NODE = 3
_SIGNIFICANT = 4.0  # standard errors of a correlation
# The share of the patches' best correlation that they have where they lie. On one and the same cut it is over 0.65.
_ASTRAY, _IN_PLACE = 0.5, 0.62


def _is_wanted(observed: Section, source: Section, options: Options) -> bool:
    """Two samples of points are too noisy for small patches, and a user who has set the smoothness has the say."""
    given = options.settings
    is_free = options.model == "diffeomorphic" and not (
        options.landmarks or given.a or given.sigma_r or given.resolution
    )
    return is_free and (observed.raster.is_stain or source.raster.is_stain)


def _scale(warp: Warp) -> float:
    return abs(float(warp.matrix[0].det())) ** 0.5


def _amount(section: Section, sigma: float, reach: float) -> Level:
    """Cavities count as tissue here, so that their walls show as detail."""
    raster = section.raster
    tissue = grow(raster.tissue > 0.5, reach / raster.grid.spacing[0]).float()
    return level(replace(raster, tissue=tissue, values=raster.values[:1], cuts=None), sigma, _LOOK)


def _need(correlation: Tensor, pixels: float) -> float:
    """From 0 to 1, how plainly the patches have left their places, given that the two sides share fine detail."""
    middle = len(correlation) // 2
    here, best = torch.stack([correlation[middle, middle].mean(), correlation.amax(dim=(0, 1)).mean()]).tolist()
    if here * (pixels / (2 * np.pi)) ** 0.5 < _SIGNIFICANT:
        return 0.0
    return float(np.interp(here / best, (_ASTRAY, _IN_PLACE), (1, 0)))


def _correlations(
    observed: Section, source: Section, warp: Warp, before: list[Flow], sigma: float, reach: int
) -> tuple[Tensor, Tensor, Grid]:
    """`patches.correlations` under the flows `before` and then `warp`; the tissue that both have; and its grid."""
    scale = _scale(warp)
    mine, theirs = _amount(observed, sigma, _REACH), _amount(source, scale * sigma, scale * _REACH)
    pixels = mine.grid.padded(reach)
    nodes = pixels.resized([n // _PIXELS_PER_NODE + 2 for n in pixels.size])
    moved = reduce(lambda xy, flow: flow(xy), before, nodes.points().numpy())
    mapped = warp(warp.matrix.new_tensor(moved)).mT.unflatten(-1, nodes.shape)
    positions = functional.interpolate(mapped, pixels.shape, mode="bilinear", align_corners=True).flatten(2).mT
    cover, detail = sample(theirs.channels[None], theirs.grid, positions)[0].unflatten(1, pixels.shape)
    shared = mine.channels[0] * cover[reach:-reach, reach:-reach]
    return patches.correlations(mine.channels[1] * shared, detail), shared, mine.grid


def _flow(correlation: Tensor, pixels: Grid, share: float) -> Flow:
    velocity = functional.pad(share * pixels.spacing[0] * patches.agreed_shifts(correlation), (1, 1, 1, 1))
    return Flow(velocity[None].cpu().numpy(), patches.centres(pixels).padded(1))


def finishing_flows(observed: Section, source: Section, warp: Warp, options: Options) -> list[Flow]:
    """Flows to go before `warp`, or none if that leaves nothing to gain."""
    if not _is_wanted(observed, source, options):
        return []
    sigma = max(1 / _FINEST, observed.least_blur, source.least_blur / _scale(warp))
    correlation, shared, pixels = _correlations(observed, source, warp, [], sigma, max(1, round(_REACH / sigma)))
    need = _need(correlation / shared.mean().clamp(min=1e-6), float(shared.sum())) / max(1.0, options.stiffness)
    if not need > 0:
        return []
    first = _flow(correlation, pixels, need)
    # Smaller patches would be lost among all the first shifts, but can choose among a few.
    correlation, _, pixels = _correlations(observed, source, warp, [first], _SECOND_SIZE * sigma, _SECOND_REACH)
    return [_flow(correlation, pixels, need), first]
