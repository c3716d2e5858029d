from dataclasses import replace

import numpy as np
import pytest
import torch

from stwarp._core.features import level
from stwarp._core.grid import Grid
from stwarp._core.raster import Raster
from stwarp._registration.search import Sweep, search
from tissue import noise

PIXEL = 0.03


@pytest.mark.parametrize("shared", [0, 1])
@pytest.mark.parametrize("margin", [0.1, 0.3, 0.6])
def test_a_shift_and_its_score_are_found_between_pixels(shared, margin):
    grid = Grid.covering((-1.2, -1.2), (1.2, 1.2), 0.01)
    x, y = grid.points().T.unflatten(1, grid.shape)
    tissue = ((x / 0.6) ** 2 + (y / 0.45) ** 2 < 1).float()
    values = tissue * torch.tensor(noise(3, 0)[None, : grid.shape[0], : grid.shape[1]]).float().exp()
    whole = Raster(grid, tissue, values)
    seen, sweep, scores = level(whole, PIXEL), Sweep(torch.zeros(1), (False,), shared), []
    for cut in range(6):
        # Each crop moves the source's pixels against the tissue, and its size sets the spectrum's.
        crop = slice(int(60 - 100 * margin) + cut, None)
        source = whole.cropped(crop, crop)
        source = replace(source, grid=replace(source.grid, origin=tuple(np.add(source.grid.origin, [0.2, -0.1]))))
        score, matrix = search(seen, level(source, PIXEL), sweep)
        np.testing.assert_allclose(matrix[0, 0, 0, :2, 2], [0.2, -0.1], atol=0.15 * PIXEL)
        scores.append(float(score))
    assert min(scores) > 0.95 * max(scores)
