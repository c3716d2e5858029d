from types import SimpleNamespace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as some

import stwarp as st
from stwarp._registration.contest import Candidate, leader
from tissue import cells, error, rotation

CLOSE = 70  # µm; the best similarity leaves about 90


def test_writes_each_cells_own_position_and_the_fit(plain):
    assert st.tl.align(plain.source, plain.target) is None
    aligned = plain.source.obsm["spatial_aligned"]
    assert error(aligned, plain.truth) < CLOSE
    assert len(np.unique(aligned, axis=0)) == len(aligned)
    assert plain.source.obs["spatial_aligned_overlap"].mean() > 0.97
    np.testing.assert_array_equal(st.get.transform(plain.source).apply(plain.xy), aligned)
    assert "spatial_aligned" not in plain.target.obsm


def test_copy_and_views_leave_the_original_alone(plain):
    assert "moved" in st.tl.align(plain.source, plain.target, copy=True, key_added="moved").obsm
    view = plain.source[::2]
    with pytest.warns(ad.ImplicitModificationWarning):
        st.tl.align(view, plain.target)
    assert error(st.get.transform(view).apply(plain.xy), plain.truth) < 1.3 * CLOSE
    assert not plain.source.uns
    assert set(plain.source.obsm) == {"spatial", "truth"}


@settings(max_examples=8)
@given(some.floats(0, 360), some.sampled_from([1e-3, 1.0, 5.1]), some.floats(-5e7, 5e7))
def test_pose_and_units_do_not_matter(fitted, degrees, unit, shift):
    sections, transform = fitted
    xy = (sections.xy @ rotation(degrees).T + shift) * unit
    moved = st.register(np.random.default_rng(0).permutation(xy), sections.target_xy)
    assert error(moved.apply(xy), transform.apply(sections.xy)) < 20
    assert moved.quality.scale == pytest.approx(1 / unit, rel=0.08)


@pytest.mark.parametrize("torn", ["source", "target"])
@pytest.mark.parametrize("unit", [1.0, 0.2])
def test_missing_tissue_does_not_drag_the_warp(plain, torn, unit):
    def survives(xy):
        return (xy @ [1, 0.3] < 5000) & (np.linalg.norm(xy - [2000, 2500], axis=1) > 450)

    kept = survives(plain.truth)
    source = plain.xy[kept] if torn == "source" else plain.xy
    target = plain.target_xy[survives(plain.target_xy)] if torn == "target" else plain.target_xy
    transform = st.register(source * unit, target, mirror=False)
    assert error(transform.apply(plain.xy[kept] * unit), plain.truth[kept]) < 1.2 * CLOSE
    inside = transform.overlap(plain.xy * unit) if torn == "target" else transform.inverse.overlap(plain.target_xy)
    assert np.mean((inside > 0.5) == (kept if torn == "target" else survives(plain.target_xy))) > 0.92


def test_a_mirror_image_is_taken_only_when_clearly_better(plain, fitted):
    assert fitted[1].quality.mirrored is False  # the whole section is symmetric
    half = plain.truth[:, 0] < 3300
    flipped = plain.xy[half] * [-1, 1]
    transform = st.register(flipped, plain.target_xy[plain.target_xy[:, 0] < 3300])
    assert transform.quality.mirrored
    assert error(transform.apply(flipped), plain.truth[half]) < 1.2 * CLOSE
    assert (transform.jacobian(flipped) < 0).all()
    assert st.register(plain.xy, plain.target_xy, mirror=True).quality.mirrored


@pytest.mark.parametrize(("strength", "overlap", "is_taken"), [(45, 1.0, True), (45, 0.7, False), (12, 0.7, True)])
def test_a_mirror_image_gains_nothing_by_overlapping_more(strength, overlap, is_taken):
    corners = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) / 2
    problem = SimpleNamespace(size=1.0, marks=lambda matrix: corners @ matrix[:2, :2].T)
    face_up = Candidate(problem, None, np.eye(3), strength, overlap)
    face_down = Candidate(problem, None, np.diag([-1, 1, 1]), 80, 1.0)
    unrelated = Candidate(problem, None, np.diag([-1, -1, 1]), 10, 1.0)
    assert leader([face_up, face_down, unrelated]).mirrored == is_taken


@pytest.mark.parametrize("model", ["rigid", "similarity", "affine"])
def test_linear_models_are_what_they_say(plain, model):
    xy = plain.xy * [1.1, 1.0]
    transform = st.register(xy, plain.target, model=model)
    design = np.c_[xy, np.ones(len(xy))]
    matrix = np.linalg.lstsq(design, transform.apply(xy), rcond=None)[0]
    np.testing.assert_allclose(design @ matrix, transform.apply(xy), atol=1e-4)
    longest, shortest = np.linalg.svd(matrix[:2], compute_uv=False)
    assert (longest / shortest > 1.03) if model == "affine" else longest == pytest.approx(shortest, rel=1e-4)
    assert (longest == pytest.approx(1, rel=1e-4)) == (model == "rigid")
    assert error(transform.apply(xy), plain.truth) < 250


def test_stiffness_and_settings_act(fitted):
    sections, usual = fitted

    def bending(**options):
        return st.register(sections.xy, sections.target_xy, **options).jacobian(sections.xy[::50]).std()

    assert bending(stiffness=30) < 0.5 * usual.jacobian(sections.xy[::50]).std()
    assert bending(settings=st.Settings(a=500, sigma_r=1e-4)) < 0.01
    everything = st.Settings(
        p=3,
        sigma_m=0.8,
        sigma_b=0.1,
        sigma_a=3,
        background_mean=[0],
        artifact_mean=[1, 3],
        order=3,
        time_steps=5,
        resolution=90,
    )
    assert sections.error(st.register(sections.xy, sections.target_xy, settings=everything)) < 1.2 * CLOSE


def test_strays_and_missing_positions_are_passed_over(plain):
    xy = np.r_[plain.xy, [[1e9, 0], [-3e4, 5e8], [np.nan, 1], [2, np.inf]]]
    adata = cells(xy)
    adata.obsm["spatial"] = pd.DataFrame(np.c_[xy, np.zeros(len(xy))], adata.obs_names, ["X", "Y", "Z"])
    st.tl.align(adata, plain.target_xy.astype(np.int32))
    assert error(adata.obsm["spatial_aligned"][:-4], plain.truth) < CLOSE
    assert np.isnan(adata.obsm["spatial_aligned"][-2:]).all()
    assert not adata.obs["spatial_aligned_overlap"].iloc[-4:].any()


def test_masked_cells_do_not_pull_but_are_mapped(plain):
    junk = np.random.default_rng(0).normal(plain.xy.mean(axis=0), 400, (40_000, 2))
    adata = cells(np.r_[plain.xy, junk])
    adata.obs["good"] = np.arange(adata.n_obs) < len(plain.xy)
    st.tl.align(adata, plain.target, mask="good")
    assert error(adata.obsm["spatial_aligned"][: len(plain.xy)], plain.truth) < CLOSE
    assert np.isfinite(adata.obsm["spatial_aligned"]).all()


def test_unrelated_tissue_is_refused_and_nothing_is_written(plain):
    with pytest.raises(st.AlignmentError, match=r"No convincing match by density.*`landmarks`"):
        st.tl.align(plain.source, np.random.default_rng(0).uniform(0, 5000, (20_000, 2)))
    assert not plain.source.uns
    assert list(plain.source.obs) == ["true_region"]
    assert "spatial_aligned" not in plain.source.obsm


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"spatial_key": "xy"}, KeyError, r"obsm\['xy'\] in the source"),
        ({"layer": "counts"}, KeyError, "layer 'counts'"),
        ({"features": "nothing"}, KeyError, "'nothing'"),
        ({"features": "expression"}, KeyError, "no genes in the source"),
        ({"features": "image"}, KeyError, "no image"),
        ({"mask": "keep"}, KeyError, "'keep'"),
        ({"mask": [True]}, ValueError, "mask of the source"),
        ({"model": "bendy"}, ValueError, "`model` must be one of"),
        ({"stiffness": 0}, ValueError, "`stiffness`"),
        ({"device": "tpu"}, ValueError, "`device`"),
        ({"key_added": "spatial"}, ValueError, "overwrite the original"),
        ({"um_per_unit": (1000, 1)}, st.AlignmentError, "Check `um_per_unit`"),
        ({"settings": st.Settings(resolution=1e-3)}, ValueError, "`resolution` must lie"),
    ],
)
def test_bad_options_are_named(plain, options, kind, message):
    with pytest.raises(kind, match=message):
        st.tl.align(plain.source, plain.target, **options)


@pytest.mark.parametrize(
    ("xy", "message"),
    [
        (np.zeros((0, 2)), "0 usable positions in the target"),
        (np.full((99, 2), np.nan), "0 usable positions"),
        (np.ones((99, 2)), "on a line or on one spot"),
        (np.arange(198.0).reshape(-1, 2), "on a line"),
        (np.ones((99, 99)), "st.Image"),
    ],
)
def test_degenerate_sections_are_named(plain, xy, message):
    with pytest.raises(ValueError, match=message):
        st.register(plain.source, xy)


def test_reruns_are_identical_whatever_the_global_state_and_leave_it_alone(fitted):
    sections, _ = fitted
    first = st.register(sections.xy, sections.target_xy, device="cpu").apply(sections.xy)
    before = torch.get_rng_state(), torch.get_num_threads()
    torch.set_default_dtype(torch.float64)
    try:
        second = st.register(sections.xy, sections.target_xy, device="cpu").apply(sections.xy)
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(first, second)
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1] == torch.get_num_threads()
    assert torch.is_grad_enabled()
