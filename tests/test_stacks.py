import numpy as np
import pandas as pd
import pytest

import stwarp as st
from tissue import MIDLINE, brightfield, error, stack, stain

LEVELS = [1500, 1900, 2100, 2600, 2900, 3500, 3700, 4200]


def qualities(adata):
    return [st.get.transform(adata, library_id=name).quality for name in adata.obs["section"].cat.categories]


def rows_of(adata, index):
    return (adata.obs["section"] == f"cut/{index}").to_numpy()


@pytest.mark.parametrize("z", ["reversed mm", "order alone"])
def test_one_brain_fitted_jointly(atlas, z):
    levels = LEVELS if z == "reversed mm" else [1500, 1650, 1800, 1950, 2100, 3600, 3900, 4200]
    adata = stack(atlas, levels, tilt=5)
    adata.obs["z"] = -adata.obs["z"] / 1000 if z == "reversed mm" else adata.obs["section"].cat.as_ordered()
    st.tl.align_atlas(adata, atlas, library_key="section", z_key="z", um_per_unit=1)
    for index in range(len(levels)):
        assert error(adata.obsm["atlas"][rows_of(adata, index)], adata.obsm["truth"][rows_of(adata, index)]) < 110
    assert not any(quality.mirrored or quality.out_of_order for quality in qualities(adata))
    assert (
        sum("velocity" in step and step["velocity"].shape[2] > 1 for step in adata.uns["atlas"]["steps"].values()) == 1
    )


def test_a_section_among_others_beyond_the_atlas_is_not_moved_into_it(atlas):
    adata, rng = stack(atlas, [*LEVELS, 3000, 3010, 3020, 3030]), np.random.default_rng(0)
    for index in range(8, 12):
        adata.obs.loc[rows_of(adata, index), "z"] = 6000 + 100 * index
        if index != 10:
            adata.obsm["spatial"][rows_of(adata, index)] = rng.uniform(0, 3000, (rows_of(adata, index).sum(), 2))
    st.tl.align_atlas(adata, atlas, library_key="section", z_key="z", um_per_unit=1, plane="coronal")
    assert [index for index, quality in enumerate(qualities(adata)) if quality.refused] == [8, 9, 10, 11]


def test_junk_is_refused_though_its_neighbours_are_junk_too(atlas):
    adata, rng = stack(atlas, [1500, 1900, 2300, 2700, 3100, 3500]), np.random.default_rng(0)
    adata.obsm["spatial"][:40_000] = rng.uniform(0, 3000, (40_000, 2))
    st.tl.align_atlas(adata, atlas, library_key="section", z_key="z", um_per_unit=1, plane="coronal")
    assert [index for index, quality in enumerate(qualities(adata)) if quality.refused] == [0, 1, 2, 3]


def test_sections_at_one_z_are_placed_when_the_only_other_is_empty(atlas):
    adata = stack(atlas, [2800, 2800, 3500])
    empty = rows_of(adata, 2)
    adata.obsm["spatial"][empty] = np.nan
    st.tl.align_atlas(adata, atlas, library_key="section", z_key="z", um_per_unit=1, plane="coronal")
    assert [bool(quality.refused) for quality in qualities(adata)] == [False, False, True]
    assert error(adata.obsm["atlas"][~empty], adata.obsm["truth"][~empty]) < 110


def test_a_wrong_z_is_found_in_a_long_series(atlas):
    adata = stack(atlas, 1400 + 150 * np.arange(19))
    adata.obs.loc[rows_of(adata, 15), "z"] = 1775
    st.tl.align_atlas(adata, atlas, library_key="section", z_key="z", um_per_unit=1, plane="coronal")
    assert [index for index, quality in enumerate(qualities(adata)) if quality.out_of_order] == [15]
    assert error(adata.obsm["atlas"][rows_of(adata, 15)], adata.obsm["truth"][rows_of(adata, 15)]) < 130


def test_faulty_sections_are_found_and_the_rest_go_on(atlas, caplog):
    adata = stack(atlas, [*LEVELS, 3200, 4000], n_cells=20_000)
    adata = adata[adata.obsm["truth"][:, 2] < MIDLINE + 300].copy()
    adata.obsm["spatial"][rows_of(adata, 3)] *= [-1, 1]
    adata.obs.loc[rows_of(adata, 9), "z"] = 2300
    adata.obsm["spatial"][rows_of(adata, 8)] = np.random.default_rng(0).uniform(0, 3000, (rows_of(adata, 8).sum(), 2))
    st.tl.align_atlas(adata, atlas, library_key="section", z_key="z", um_per_unit=1, hemisphere="left")
    found = qualities(adata)
    assert [index for index, quality in enumerate(found) if quality.refused] == [8]
    assert [index for index, quality in enumerate(found) if quality.mirrored] == [3]
    assert [index for index, quality in enumerate(found) if quality.out_of_order] == [9]
    assert all(f"'cut/{index}'" in caplog.text for index in (3, 8, 9))
    assert adata.obs["atlas_region"][rows_of(adata, 8)].isna().all()
    for index in (0, 3, 9):
        assert error(adata.obsm["atlas"][rows_of(adata, index)], adata.obsm["truth"][rows_of(adata, index)]) < 130


def test_a_section_in_other_units_or_a_scrap_costs_the_others_nothing(atlas):
    z = [2000, 2400, 2800, 3200, 3600]
    cut = [st.datasets.toy_section(atlas, level=level, rng=index).obsm for index, level in enumerate(z)]
    sections = [part["spatial"] * factor for part, factor in zip(cut, [1e-6, 1, 1e3, 1, 0.1], strict=True)]
    transforms = st.register_atlas(sections, atlas, z=z, um_per_unit=1, plane="coronal")
    assert ["same units" in (t.quality.refused or "") for t in transforms] == [True, False, True, False, False]
    for index in (1, 3):
        assert error(transforms[index].apply(sections[index]), cut[index]["truth"]) < 130
    with pytest.raises(st.AlignmentError, match="um_per_unit"):
        st.register_atlas([part["spatial"] / 1000 for part in cut], atlas, z=z, um_per_unit=1)


@pytest.mark.parametrize("levels", [[2800], [2000, 2400, 2800, 3400]])
def test_stained_series(atlas, levels):
    images = [st.Image(brightfield(stain(atlas, level))[::-1, ::-1], 20) for level in levels]
    xy = np.random.default_rng(0).uniform(1500, 3500, (99, 2))
    for level, transform in zip(levels, st.register_atlas(images, atlas, z=levels, um_per_unit=1), strict=True):
        assert error(transform.apply([6700, 4780] - xy), np.c_[np.full(99, level), xy[:, ::-1]]) < 60


def rebuilt_error(adata, rows=slice(None)):
    rebuilt = np.c_[adata.obsm["spatial_aligned"], np.ones(adata.n_obs)][rows]
    truth = adata.obsm["truth"][rows, 1:]
    return error(rebuilt @ np.linalg.lstsq(rebuilt, truth, rcond=None)[0], truth)


def test_a_rebuilt_stack_keeps_its_shape_and_sheds_distortion(atlas):
    adata = stack(atlas, 1200 + 80 * np.arange(14), distortion=110)
    rigid = st.tl.align_stack(adata, library_key="section", z_key="z", model="rigid", copy=True)
    st.tl.align_stack(adata, library_key="section", z_key="z")
    assert rebuilt_error(adata) < 0.75 * rebuilt_error(rigid) < 100
    np.testing.assert_array_equal(
        adata.obsm["spatial_aligned_3d"], np.c_[adata.obsm["spatial_aligned"], adata.obs["z"]]
    )
    assert adata.obs["spatial_aligned_overlap"].mean() > 0.95

    def growth(xy):
        return np.prod(
            np.linalg.eigvalsh(np.cov(xy[rows_of(adata, 13)].T)) / np.linalg.eigvalsh(np.cov(xy[rows_of(adata, 0)].T))
        )

    assert growth(adata.obsm["spatial_aligned"]) == pytest.approx(growth(adata.obsm["truth"][:, 1:]), rel=0.3)


def test_a_stack_goes_on_past_junk_and_empty_sections(atlas):
    adata = stack(atlas, 2400 + 60 * np.arange(7), genes=True, n_cells=4000)
    junk, empty = rows_of(adata, 2), rows_of(adata, 5)
    adata.obsm["spatial"][junk] = np.random.default_rng(0).uniform(0, 4000, (4000, 2))
    adata.obsm["spatial"][empty] = np.nan
    st.tl.align_stack(adata, library_key="section")
    assert np.isnan(adata.obsm["spatial_aligned"][junk | empty]).all()
    assert [bool(quality.refused) for quality in qualities(adata)] == [index in (2, 5) for index in range(7)]
    assert rebuilt_error(adata, ~(junk | empty)) < 75


def test_a_stack_of_one_stays_put(atlas):
    adata = stack(atlas, [2800])
    st.tl.align_stack(adata, library_key="section", z_key="z")
    np.testing.assert_allclose(adata.obsm["spatial_aligned"], adata.obsm["spatial"])


@pytest.mark.parametrize(("z", "message"), [(pd.Categorical(["a"] * 2000), "ordered categorical"), (0.0, "same z")])
def test_a_bad_z_is_named(atlas, z, message):
    adata = stack(atlas, [2800, 2900], n_cells=1000)
    adata.obs["z"] = z
    with pytest.raises(ValueError, match=message):
        st.tl.align_stack(adata, library_key="section", z_key="z")
