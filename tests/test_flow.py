from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.linalg import expm

from stwarp._core.flow import Modes, integrate
from stwarp._core.grid import Grid
from stwarp._core.prior import Prior
from stwarp._core.warp import Linearised, Warp
from stwarp._values.steps import Flow

CPU = torch.device("cpu")


def modes_in(ndim, count=14):
    return Modes((-1.0, -0.8, -0.7)[:ndim], (2.0, 1.6, 1.4)[:ndim], count, CPU)


def random(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("ndim", [2, 3])
def test_linear_velocities_flow_to_a_product_of_exponentials_in_time_order(ndim):
    grid, rates = Grid.covering([-4] * ndim, [4] * ndim, 1.0), 0.5 * random(2, ndim, ndim)
    velocity = (rates @ grid.points().T).unflatten(-1, grid.shape)
    start = 0.5 * random(30, ndim)
    exact = start.numpy() @ (expm(rates[1].numpy() / 2) @ expm(rates[0].numpy() / 2)).T
    np.testing.assert_allclose(integrate(velocity[None], grid, start[None], 20)[-1][0], exact, atol=1e-3)
    flow = Flow(velocity.numpy(), grid)
    np.testing.assert_allclose(flow(start.numpy()), exact, atol=0.01)
    np.testing.assert_allclose(flow.inverse(exact), start, atol=0.01)


def test_velocity_does_not_vanish_at_or_beyond_the_edge_of_its_grid():
    grid = Grid.covering((0, 0), (1, 1), 0.5)
    flow = Flow(np.full((3, 2, *grid.shape), 0.25, np.float32), grid)
    points = np.array([[0.0, 1.0], [50.0, -9.0]])
    np.testing.assert_allclose(flow(points), points + 0.25, atol=1e-5)


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("p", [1, 2])
def test_penalty_equals_its_integral_in_real_space(ndim, p):
    modes, a, sigma, cells = modes_in(ndim), 0.2, 0.3, 48
    steps = np.array(modes.width) / cells
    grid = Grid(tuple(modes.low + steps / 2), tuple(steps), (cells,) * ndim)
    coefficients = random(ndim, modes.count)
    phases = (grid.points().double()[:, None] - torch.tensor(modes.low)) * modes.wavenumbers.double()
    cosines = phases.cos().prod(dim=2)
    cosines /= cosines.square().mean(dim=0).sqrt()
    np.testing.assert_allclose(modes.at(grid.points()), cosines, atol=1e-4)
    field = (coefficients.double() @ cosines.T).reshape(ndim, *grid.shape).numpy()
    for _ in range(p):
        laplacian = 0
        for axis in range(ndim):
            padded = np.pad(field, [(int(i == ndim - axis),) * 2 for i in range(ndim + 1)], mode="edge")
            laplacian = laplacian + np.diff(padded, 2, axis=ndim - axis) / steps[axis] ** 2
        field = field - a**2 * laplacian
    deviations = Prior(a=a, p=p, sigma=sigma, depth=1.0).deviations(modes)[ndim * (ndim + 1) :]
    found = 0.5 * (coefficients.flatten() / deviations).square().sum()
    assert found == pytest.approx((field**2).sum() * steps.prod() / (2 * sigma**2), rel=0.02)


def test_more_modes_extend_the_list():
    np.testing.assert_array_equal(modes_in(3, 200).orders[:20], modes_in(3, 20).orders)


@pytest.mark.parametrize("ndim", [2, 3])
def test_derivatives_agree_with_finite_differences(ndim):
    modes = modes_in(ndim)
    warp = replace(Warp.starting_at(torch.eye(ndim + 1)[None], modes, 3), coefficients=0.03 * random(1, 3, ndim, 14))
    points, force, generators = 0.3 * random(200, ndim), random(1, 200, ndim).roll(1, 1), Prior().generators(ndim, CPU)
    linearised = Linearised(warp, points, generators)

    def slope(**directions):
        def moved(h):
            return replace(warp, **{name: getattr(warp, name) + h * d for name, d in directions.items()})(points)

        return (moved(1e-2) - moved(-1e-2)) / 2e-2

    def assert_close(found, exact):
        assert (found - exact).norm() < 0.08 * exact.norm()

    change = random(ndim, 14)
    assert_close(linearised.jacobian()[..., len(generators) :] @ change.flatten(), slope(coefficients=change))
    assert_close(linearised.jacobian()[..., ndim + 1], slope(matrix=generators[ndim + 1]))
    nudges = torch.eye(3 * ndim * 14).reshape(-1, 3, ndim, 14)
    exact = torch.stack([(slope(coefficients=nudge) * force).sum() for nudge in nudges])
    assert_close(linearised.work(force)[1].flatten(), exact)
    columns = [(warp(points + h) - warp(points - h)) / 0.1 for h in 0.05 * torch.eye(ndim)]
    assert_close(linearised.stretch(), torch.stack(columns, dim=-1))
