import numpy as np
import torch

from stwarp._core.features import Look, level
from stwarp._registration.points import from_points


def layered(count, seed):
    """A square of cells with three dense layers across its lower half."""
    rng = np.random.default_rng(seed)
    xy = rng.uniform(0, 4000, (4 * count, 2))
    in_layer = (abs(xy[:, 1, None] - [500, 1100, 1500]) < 80).any(axis=1)
    return xy[in_layer | (rng.random(len(xy)) < 0.25)]


def test_slopes_are_kept_only_across_layers():
    section = from_points(layered(30_000, 0), "cells", torch.device("cpu"))
    plain, clean = (level(section.raster, section.grain, Look(denoise=on)) for on in (False, True))
    x, y = section.to_frame.inverse(plain.grid.points().numpy()).T
    inner = abs(x - 2000) < 1700
    layers, flat = inner & (abs(y - 1000) < 700), inner & (abs(y - 3000) < 700)

    def noise_to_signal(seen):
        slopes = section.to_frame.matrix[:2, :2].T @ seen.with_slopes[0, [3, 5]].flatten(1).numpy()
        return np.array([slopes[0, layers].std(), slopes[:, flat].std()]) / slopes[1, layers].std()

    assert (noise_to_signal(clean) < 0.5 * noise_to_signal(plain)).all()
    assert torch.equal(clean.with_slopes[0, :2], plain.channels)
