import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some
from scipy import ndimage

from stwarp._core.features import Look, level
from stwarp._core.grid import Grid, sample, slopes, smooth
from stwarp._core.morphology import grow
from stwarp._core.raster import Raster, batched, splat


@given(some.lists(some.integers(2, 7), min_size=2, max_size=3), some.integers(0, 99))
def test_sampling_agrees_with_scipy(size, seed):
    rng = np.random.default_rng(seed)
    origin, spacing = rng.normal(size=len(size)), rng.uniform(0.5, 2, len(size))
    field, index = rng.normal(size=size[::-1]), rng.uniform(-1, np.array(size), (20, len(size)))
    grid = Grid(tuple(origin), tuple(spacing), tuple(size))
    found = sample(torch.tensor(field)[None, None], grid, torch.tensor(origin + index * spacing)[None], "border")
    np.testing.assert_allclose(
        found[0, 0], ndimage.map_coordinates(field, index.T[::-1], order=1, mode="nearest"), atol=1e-9
    )


def test_rasterization_is_a_sum_of_weighted_gaussians():
    rng = np.random.default_rng(0)
    points, weights = rng.uniform(-1, 1, (40, 2)), rng.uniform(0, 2, (40, 3))
    fine, coarse, sigma = Grid.covering((-2, -2), (2, 2), 0.02), Grid.covering((-1, -1.5), (1, 1.5), 0.1), 0.2
    found = smooth(splat(torch.tensor(points).float(), fine, torch.tensor(weights).float()), fine, sigma, coarse)
    squares = ((coarse.points().numpy()[:, None] - points) ** 2).sum(axis=2)
    exact = np.exp(-squares / (2 * sigma**2)) @ weights / (2 * np.pi * sigma**2)
    np.testing.assert_allclose(found.flatten(1).T / 0.02**2, exact, atol=0.005 * exact.max())


@pytest.mark.parametrize("ndim", [2, 3])
def test_splatting_keeps_mass_and_centre_and_drops_what_is_off_the_grid(ndim):
    points = torch.rand(100, ndim, generator=torch.Generator().manual_seed(0))
    grid = Grid.covering([-0.1] * ndim, [1.1, 1.3, 1.5][:ndim], 0.13)
    counts = splat(torch.cat([points, torch.full((1, ndim), 9.0), torch.full((1, ndim), torch.nan)]), grid).flatten()
    assert counts.sum() == pytest.approx(100, abs=1e-3)
    np.testing.assert_allclose(counts @ grid.points() / 100, points.mean(dim=0), atol=1e-5)


def test_growing_agrees_with_the_distance_transform():
    mask = np.random.default_rng(0).random((40, 55)) < 0.01
    np.testing.assert_array_equal(grow(torch.tensor(mask), 4.3), ndimage.distance_transform_edt(~mask) <= 4.3)


def test_a_tear_leaves_no_mark_in_the_detail():
    grid = Grid.covering((-1, -1), (1, 1), 0.02)
    tissue = (grid.points().norm(dim=1) > 0.4).float().reshape(grid.shape)
    assert level(Raster(grid, tissue, 3 * tissue[None]), 0.05).channels[1].abs().max() < 0.05


@pytest.mark.parametrize("ndim", [2, 3])
def test_sampling_is_the_same_however_many_threads_share_it(ndim, monkeypatch):
    generator, grid = torch.Generator().manual_seed(0), Grid((0.0,) * ndim, (0.25,) * ndim, (5,) * ndim)
    field, points = torch.rand(1, 2, *grid.shape, generator=generator), torch.rand(1, 40_001, ndim, generator=generator)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    torch.testing.assert_close(sample(field, grid, points), sample(field, grid, points.expand(2, -1, -1))[:1])


@given(some.lists(some.integers(1, 6), min_size=2, max_size=3))
def test_slopes_agree_with_numpy(size):
    grid = Grid((0.0,) * len(size), (0.5, 2.0, 0.1)[: len(size)], tuple(size))
    field = np.random.default_rng(0).normal(size=grid.shape)
    for axis, found in enumerate(slopes(torch.tensor(field), grid)):
        exact = np.gradient(field, grid.spacing[axis], axis=-1 - axis) if size[axis] > 1 else 0
        np.testing.assert_allclose(found, exact, atol=1e-12)


def test_each_section_of_a_batch_is_seen_as_it_is_alone():
    grid, rng = Grid.covering((-0.6, -0.4), (0.7, 0.4), 0.02), np.random.default_rng(0)
    masks = [(grid.points().norm(dim=1) < radius).float().reshape(grid.shape) for radius in (0.2, 0.5)]
    rasters = [
        Raster(grid, mask, mask * torch.tensor(rng.uniform(0, mask.sum(), (2, *grid.shape))).float()) for mask in masks
    ]
    together = level(batched(rasters), 0.05, Look(evenness=0.5), sides=8)
    assert together.grid.size == (40, 24)
    for member, raster in enumerate(rasters):
        alone = level(raster, 0.05, Look(evenness=0.5), sides=8)
        np.testing.assert_allclose(together.with_slopes[member], alone.with_slopes[0], atol=0.01)
