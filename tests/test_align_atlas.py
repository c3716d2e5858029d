import anndata as ad
import numpy as np
import pandas as pd
import pytest

import stwarp as st
from tissue import MIDLINE, brightfield, cells, error, stack, stain

CLOSE = 90  # µm, about one voxel


@pytest.fixture(scope="module")
def placed(atlas):
    adata = st.datasets.toy_section(atlas, level=3400, tilt=6)
    st.tl.align_atlas(adata, atlas, um_per_unit=1)
    return adata


def test_finds_level_and_tilt_and_writes_labels(placed, atlas):
    assert error(placed.obsm["atlas"], placed.obsm["truth"]) < CLOSE
    transform = st.get.transform(placed)
    assert (transform.quality.plane, transform.quality.hemisphere) == ("coronal", "both")
    assert transform.quality.level == pytest.approx(placed.obsm["truth"][:, 0].mean(), abs=80)
    assert transform.quality.tilt == pytest.approx((0, -6), abs=2.5)
    assert all(strength < transform.quality.strength for _, strength in transform.quality.runners_up)
    assert error(transform.inverse.apply(placed.obsm["atlas"]), placed.obsm["spatial"]) < 0.3

    obs = placed.obs
    assert np.mean(obs["atlas_region"].astype(str) == obs["true_region"].astype(str)) > 0.8
    np.testing.assert_array_equal(obs["atlas_region_id"], atlas.ids_at(placed.obsm["atlas"]))
    np.testing.assert_array_equal(obs["atlas_region"].isna(), obs["atlas_region_id"] == 0)
    table = atlas.structures.set_index("acronym")
    assert list(placed.uns["atlas_region_colors"]) == table["color"][obs["atlas_region"].cat.categories].tolist()
    assert obs["atlas_region_name"].dropna().tolist() == table["name"][obs["atlas_region"].dropna()].tolist()


def test_surer_cells_are_right_more_often(placed):
    right = (placed.obs["atlas_region"].astype(str) == placed.obs["true_region"].astype(str)).to_numpy()
    unsure, sure = np.array_split(np.argsort(placed.obs["atlas_confidence"].to_numpy()), 2)
    assert right[sure].mean() > right[unsure].mean() + 0.1


def test_results_survive_a_file(placed, tmp_path):
    placed.copy().write_h5ad(tmp_path / "a.h5ad")
    loaded = ad.read_h5ad(tmp_path / "a.h5ad")
    np.testing.assert_array_equal(st.get.transform(loaded).apply(loaded.obsm["spatial"]), placed.obsm["atlas"])
    assert loaded.uns["atlas"]["atlas"] == "toy atlas"


def test_rolling_up(placed, atlas):
    by_depth = st.tl.roll_up(placed, atlas, depth=1, copy=True).obs
    assert set(by_depth["atlas_group"].dropna()) == {"rind", "core"}
    assert ((by_depth["atlas_group"] == "rind") == by_depth["atlas_region"].isin(["L1", "L2", "L3"])).all()
    chosen = st.tl.roll_up(placed, atlas, regions=["rind", "L2"], copy=True).obs
    expected = chosen["atlas_region"].astype(object).map({"L1": "rind", "L2": "L2", "L3": "rind"})
    assert chosen["atlas_group"].astype(object).fillna("").tolist() == expected.fillna("").tolist()
    with pytest.raises(KeyError, match="no region 'l2'"):
        st.tl.roll_up(placed, atlas, regions=["l2"])


def test_annotation_on_a_section_and_values_in_the_volume(placed, atlas):
    xy = placed.obsm["spatial"]
    labels = atlas.annotate(st.get.transform(placed), st.Image(np.zeros((700, 700)), 10, tuple(xy.min(axis=0))))
    columns, rows = np.rint((xy - labels.origin) / 10).astype(int).T
    assert np.mean(labels.array[rows, columns] == placed.obs["atlas_region_id"]) > 0.97
    assert st.get.volume(placed, atlas).sum() == placed.n_obs
    means = st.get.volume(placed, atlas, "atlas_region_id")
    np.testing.assert_array_equal(means[np.isfinite(means)], atlas.annotation[np.isfinite(means)])


def test_a_hemisection_in_unknown_units_gets_a_side_only_from_the_user(atlas):
    adata = st.datasets.toy_section(atlas)
    adata = adata[adata.obsm["truth"][:, 2] < MIDLINE + 200]
    xy, truth = adata.obsm["spatial"] * 3.7, np.array(adata.obsm["truth"])
    (unknown,) = st.register_atlas([xy], atlas)
    assert unknown.quality.hemisphere == "unknown"
    assert unknown.quality.scale == pytest.approx(1 / 3.7, rel=0.08)
    (right,) = st.register_atlas([xy], atlas, hemisphere="right", levels=(2000, 3500))
    assert right.quality.hemisphere == "right"
    assert error(right.apply(xy), truth * [1, 1, -1] + [0, 0, 2 * MIDLINE]) < 1.3 * CLOSE


@pytest.mark.parametrize(("plane", "axes"), [("sagittal", (2, 1, 0)), ("horizontal", (1, 0, 2))])
def test_other_planes_are_found(atlas, plane, axes):
    table = atlas.structures
    turned = st.Atlas(
        reference=atlas.reference.transpose(axes),
        annotation=atlas.annotation.transpose(axes),
        structures=table,
        spacing=80,
    )
    adata = st.datasets.toy_section(turned, level=2200)
    st.tl.align_atlas(adata, atlas, um_per_unit=1)
    assert st.get.transform(adata).quality.plane == plane
    assert error(adata.obsm["atlas"], adata.obsm["truth"][:, axes]) < CLOSE


def test_a_stained_image(atlas):
    (transform,) = st.register_atlas([st.Image(brightfield(stain(atlas)), 20, um_per_unit=1)], atlas)
    xy = np.random.default_rng(0).uniform(1500, 3500, (99, 2))
    assert error(transform.apply(xy), np.c_[np.full(99, 2800), xy[:, ::-1]]) < 50


def test_labels_are_evidence_where_density_says_nothing(atlas):
    flat = st.Atlas(
        reference=1.0 * (atlas.annotation > 0), annotation=atlas.annotation, structures=atlas.structures, spacing=80
    )
    adata = st.datasets.toy_section(flat, level=2400)
    mapping = {name: name for name in adata.obs["true_region"].cat.categories}
    st.tl.align_atlas(adata, flat, um_per_unit=1, known_regions=("true_region", mapping))
    assert error(adata.obsm["atlas"], adata.obsm["truth"]) < CLOSE


def test_a_rigid_placement_is_a_plane_at_true_scale(placed, atlas):
    xy = placed.obsm["spatial"]
    (transform,) = st.register_atlas([xy], atlas, model="rigid", plane="coronal")
    moved = transform.apply(xy)
    np.testing.assert_allclose(np.linalg.norm(moved - moved[0], axis=1), np.linalg.norm(xy - xy[0], axis=1), rtol=1e-4)
    assert error(moved, placed.obsm["truth"]) < 2 * CLOSE


def test_noise_is_refused_and_nothing_is_written(atlas):
    adata = cells(np.random.default_rng(0).uniform(0, 4000, (20_000, 2)))
    with pytest.raises(st.AlignmentError, match="No convincing match"):
        st.tl.align_atlas(adata, atlas, um_per_unit=1)
    assert not adata.uns
    assert adata.obs.empty


def test_gene_patterns_raise_the_bar_and_a_true_section_clears_it(atlas):
    section = st.datasets.toy_section(atlas, genes=True, n_cells=10_000)
    options = {"features": "expression", "um_per_unit": 1, "plane": "coronal"}
    (transform,) = st.register_atlas([section], atlas, **options)
    assert error(transform.apply(section.obsm["spatial"]), section.obsm["truth"]) < 1.3 * CLOSE
    rng = np.random.default_rng(0)
    xy = rng.uniform(0, 4000, (10_000, 2))
    waves = rng.poisson(np.exp(np.sin(xy @ rng.normal(size=(2, 40)) / 400)))
    with pytest.raises(st.AlignmentError, match="a match needs 54"):
        st.register_atlas([cells(xy, X=waves.astype(np.float32))], atlas, **options)


def test_sections_on_their_own_and_an_empty_one_among_them(atlas, caplog):
    adata = stack(atlas, [3600, 2000, 3000])
    adata.obsm["spatial"][-10_000:] = np.nan
    st.tl.align_atlas(adata, atlas, library_key="section", um_per_unit=1)
    assert error(adata.obsm["atlas"][:-10_000], adata.obsm["truth"][:-10_000]) < 1.3 * CLOSE
    assert adata.obs["atlas_region"].iloc[-10_000:].isna().all()
    assert "0 usable positions in section 'cut/2'" in st.get.transform(adata, library_id="cut/2").quality.refused
    assert "'cut/2'" in caplog.text
    assert st.get.transform(adata[adata.obs["section"] == "cut/1"]).quality.level == pytest.approx(2000, abs=100)
    with pytest.raises(KeyError, match="library_id"):
        st.get.transform(adata)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"plane": "oblique"}, ValueError, "`plane`"),
        ({"levels": (-900, -100)}, ValueError, "`levels`"),
        ({"hemisphere": "L"}, ValueError, "`hemisphere`"),
        ({"library_key": "slice"}, KeyError, r"obs\['slice'\]"),
        ({"z_key": "z"}, ValueError, "needs `library_key`"),
        ({"library_key": "true_region", "z_key": "z"}, KeyError, r"obs\['z'\]"),
        ({"um_per_unit": 1000}, st.AlignmentError, "`um_per_unit`"),
        ({"known_regions": ("true_region", {"x": "L1"})}, KeyError, "No label"),
    ],
)
def test_bad_options_are_named(plain, atlas, options, kind, message):
    with pytest.raises(kind, match=message):
        st.tl.align_atlas(plain.source, atlas, **options)


def test_large_ids_stay_exact_and_outside_is_zero():
    annotation = np.full((8, 8, 8), 614_454_277, np.uint32)
    table = pd.DataFrame({"id": [614_454_277], "acronym": ["a"]})
    atlas = st.Atlas(reference=np.ones((8, 8, 8)), annotation=annotation, structures=table, spacing=10)
    assert atlas.ids_at([[-4, 0, 74], [-6, 0, 0], [0, 0, 76], [np.nan] * 3]).tolist() == [614_454_277, 0, 0, 0]
