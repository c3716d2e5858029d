"""Spongy tissue, in which a stain shows the walls of many small cavities."""

import numpy as np
import pytest
import torch

import stwarp as st
from stwarp._registration.pictures import from_image
from tissue import INNER, PIXELS, brightfield, cut, error, sponge

SPONGE = sponge()


def test_structures_that_wander_from_cut_to_cut_are_followed():
    (source, truth), target = cut(SPONGE, 3.5), st.Image(brightfield(SPONGE))
    fit, smooth = (st.register(source, target, init=0, settings=st.Settings(resolution=r)) for r in (None, 3.2))
    assert error(fit.apply(INNER), truth) < 0.75 * error(smooth.apply(INNER), truth)
    assert fit.jacobian(INNER).min() > 0
    assert error(fit.inverse.apply(fit.apply(INNER)), INNER) < 0.1


def test_cells_of_the_very_same_cut_are_not_shaken():
    rng = np.random.default_rng(0)
    rows = rng.choice(SPONGE.size, 20_000, p=(SPONGE + 0.1).ravel() / (SPONGE + 0.1).sum())
    xy = PIXELS.reshape(-1, 2)[rows] + rng.uniform(-0.5, 0.5, (len(rows), 2))
    fit = st.register(xy, st.Image(brightfield(SPONGE)), init=0)
    assert error(fit.apply(xy), xy) < 0.7
    assert fit.quality.area_range == pytest.approx((1, 1), abs=0.1)


def test_landmarks_keep_the_last_word():
    source, marks = cut(SPONGE, 3.5)[0], INNER[::400]
    settings = st.Settings(sigma_p=0.05)
    fit = st.register(source, st.Image(brightfield(SPONGE)), landmarks=(marks, marks + 1), settings=settings)
    assert error(fit.apply(marks), marks + 1) < 0.3


def test_tissue_without_a_solid_core_is_tissue():
    image = st.Image(brightfield(SPONGE))
    assert st.register(image, image, init=0).overlap(INNER).mean() > 0.6


def test_a_photograph_with_dark_tissue_all_round_is_not_taken_for_fluorescence():
    xy = PIXELS[:80, :80]
    amount = 0.1 + 0.04 * np.sin(xy / 6).prod(axis=-1) + 0.003 * np.linalg.norm(xy - 40, axis=-1)
    found = from_image(st.Image(brightfield(amount)), None, "the image", torch.device("cpu"), None).raster.values[0]
    assert np.corrcoef(found.flatten(), amount.ravel())[0, 1] > 0.9
