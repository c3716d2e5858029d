from dataclasses import replace

import numpy as np
import pytest
import torch

from stwarp._core import contrast, mixture
from stwarp._core.flow import Modes
from stwarp._core.linear import after_motion
from stwarp._core.prior import Prior
from stwarp._core.solver import solve
from stwarp._core.term import Anchors
from stwarp._core.warp import Warp


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def start(ndim, count=20):
    modes = Modes((-1.0,) * ndim, (2.0,) * ndim, count, torch.device("cpu"))
    return Warp.starting_at(torch.eye(ndim + 1)[None], modes, 3)


def anchors(points, targets, sigma):
    return Anchors(points, targets, torch.eye(points.shape[1]).expand(len(points), -1, -1) / sigma**2)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_contrast_is_the_weighted_least_squares_polynomial(order):
    x, weight = random(500), random(500, seed=1).abs()
    y = torch.sin(x) + 0.1 * random(500, seed=2)
    found, slopes = contrast.predict(x[None, None], torch.ones(1, 1, 1, 500), y[None, None], weight[None, None], order)
    exact = np.polyfit(x, y, order, w=weight.sqrt())
    np.testing.assert_allclose(found[0, 0], np.polyval(exact, x), atol=0.01)
    np.testing.assert_allclose(slopes[0, 0, 0], np.polyval(np.polyder(exact), x), atol=0.01)


def test_contrast_survives_no_weight_and_a_constant_source():
    ones = torch.ones(1, 2, 50)
    for weight in (0 * ones[:, :1], ones[:, :1]):
        assert contrast.predict(ones, ones[:, None], random(1, 1, 50), weight, 3)[0].isfinite().all()


def mixed_pixels():
    truth = torch.tensor([0] * 800 + [1] * 100 + [2] * 100)
    predicted = torch.stack([torch.ones(1000), random(1000)])[None]
    observed = predicted + 0.1 * random(1, 2, 1000, seed=1)
    observed[0, :, 800:900], observed[0, 1, 900:] = 0.02 * random(2, 100, seed=2), 6 + random(100, seed=3)
    return truth, observed, observed - predicted


def test_mixture_finds_the_three_classes():
    truth, observed, residual = mixed_pixels()
    classes = torch.full((1, 3, 1000), 1 / 3)
    for _ in range(12):
        variance = mixture.weighted_mean(residual.square(), classes[:, :1])
        prior = classes.mean(dim=2, keepdim=True)
        classes = mixture.posterior(
            observed, residual, variance, torch.ones(1, 2, 1000), classes, prior, mixture.Known()
        )
    assert (classes[0].argmax(dim=0) == truth).float().mean() > 0.98
    np.testing.assert_allclose(variance.sqrt().flatten(), 0.1, rtol=0.15)


def test_mixture_with_everything_given_is_bayes_rule():
    _, observed, residual = mixed_pixels()
    known = mixture.Known(sigma_b=0.4, sigma_a=2.0, background_mean=(0.1, 0.2), artifact_mean=(1.0, 5.0))
    prior, ones = torch.tensor([0.7, 0.2, 0.1])[:, None], torch.ones(1, 2, 1000)
    found = mixture.posterior(observed, residual, ones[..., :1] / 4, ones, torch.ones(1, 3, 1000), prior, known)

    def density(values, mean, sigma):
        return torch.distributions.Normal(torch.tensor(mean), torch.tensor(sigma)).log_prob(values[0].T).sum(1).exp()

    each = [density(residual, 0.0, 0.5), density(observed, [0.1, 0.2], [0.4, 1.0]), density(observed, [1.0, 5.0], 2.0)]
    exact = torch.stack(each) * prior
    np.testing.assert_allclose(found[0], exact / exact.sum(dim=0), atol=1e-4)


@pytest.mark.parametrize("ndim", [2, 3])
def test_solution_is_the_minimum_that_autograd_finds(ndim):
    points = 0.3 * random(60, ndim)
    targets = points + 0.1 * torch.sin(3 * points.roll(1, dims=1))
    prior = Prior(shift=0.0, level=0.0, turn=0.0, tilt=0.0, scale=0.0, shear=0.0, a=0.3, strain=0.2)
    warp = start(ndim)
    deviations = prior.deviations(warp.modes)[ndim * (ndim + 1) :].reshape(ndim, -1)

    def energy(whitened):
        misses = replace(warp, coefficients=whitened * deviations)(points) - targets
        return 0.5 * whitened.square().sum() / 3 + 0.5 * misses.square().sum() / 0.02**2

    whitened = torch.zeros_like(warp.coefficients, requires_grad=True)
    optimiser = torch.optim.LBFGS([whitened], max_iter=300, line_search_fn="strong_wolfe")

    def closure():
        optimiser.zero_grad()
        value = energy(whitened)
        value.backward()
        return value

    optimiser.step(closure)
    found = warp
    for _ in range(8):
        found = solve([anchors(points, targets, 0.02)], found, prior, 10).warp
    assert energy(found.coefficients / deviations).item() == pytest.approx(energy(whitened).item(), rel=0.01)
    assert found.coefficients.std(dim=1).max() > 1e-4, "the velocity should vary over time"


def test_stiffness_follows_the_data():
    points, chosen = 0.3 * random(300, 2), []
    for size in (0.002, 0.1):
        targets = points + size * torch.sin(5 * points.roll(1, dims=1)) + 0.005 * random(300, 2, seed=1)
        fit = solve([anchors(points, targets, 0.005)], start(2, 60), Prior(), 10, adapt=True)
        for _ in range(4):
            fit = solve([anchors(points, targets, 0.005)], fit.warp, fit.prior, 10, adapt=True)
        chosen.append(fit.prior.strain)
    assert chosen[1] > 3 * chosen[0]


def test_the_data_choose_how_far_a_plane_may_buckle():
    points, chosen = 0.3 * random(300, 3) * torch.tensor([1, 1, 0]), []
    for height in (0.0, 0.1):
        waves = torch.sin(5 * points[:, [1, 0, 0]]) * torch.tensor([0.03, 0.03, height])
        term = anchors(points, points + waves + 0.005 * random(300, 3, seed=1), 0.005)
        chosen.append(solve([term], start(3, 60), Prior(), 10, adapt=True).prior.depth)
    assert chosen[0] < Prior().depth < chosen[1]


@pytest.mark.parametrize("size", [1e-6, 0.01, 1.0])
def test_a_motion_is_its_matrix_exponential(size):
    matrix, motion = random(5, 4, 4), random(5, 4, 4, seed=1)
    motion *= size / torch.linalg.matrix_norm(motion, 2, keepdim=True)
    exact = matrix.double() @ torch.linalg.matrix_exp(motion.double())
    np.testing.assert_allclose(after_motion(matrix, motion), exact, atol=5e-6)
