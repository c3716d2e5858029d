import json

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile

import stwarp as st
from tissue import Sections, brightfield, cells, spots, stain


@pytest.fixture(scope="module")
def half(atlas):
    """A whole section, aligned to a reference that has only the part left of x = 4000."""
    sections = Sections.of(atlas, genes=True)
    sections.target = sections.target[sections.target_xy[:, 0] < 4000].copy()
    st.tl.align(sections.source, sections.target)
    return sections


def test_labels_and_genes_come_from_the_nearest_cell_and_none_from_outside(half):
    reference = half.target.copy()
    reference.uns["true_region_colors"] = ["#112233"] * len(reference.obs["true_region"].cat.categories)
    adata = st.tl.transfer(half.source, reference, ["true_region", "Gene1"], copy=True)
    inside, outside = half.truth[:, 0] < 3900, half.truth[:, 0] > 4200
    given = adata.obs["reference_true_region"]
    assert np.mean(given.to_numpy(str)[inside] == adata.obs["true_region"].to_numpy(str)[inside]) > 0.85
    assert given[outside].isna().all() and adata.obs["reference_Gene1"][outside].isna().all()
    row = np.flatnonzero(inside)[0]
    nearest = np.linalg.norm(half.target_xy - adata.obsm["spatial_aligned"][row], axis=1).argmin()
    assert adata.obs["reference_Gene1"].iloc[row] == reference.X[nearest, 1]
    assert len(adata.uns["reference_true_region_colors"]) == len(given.cat.categories)
    assert "reference_Gene1" not in half.source.obs
    with pytest.raises(KeyError, match="no column or gene 'nothing'"):
        st.tl.transfer(half.source, reference, "nothing")


def test_many_scattered_cells_each_find_their_own_twin(half):
    rng = np.random.default_rng(0)
    adata = cells(np.repeat(half.xy, 70_000 // len(half.xy) + 1, axis=0))
    adata.obsm["spatial"] = rng.permutation(adata.obsm["spatial"] + rng.normal(0, 10, (adata.n_obs, 2)))
    st.tl.apply(adata, st.get.transform(half.source))
    order = rng.permutation(adata.n_obs)
    reference = cells(adata.obsm["spatial_aligned"][order])
    reference.obs["row"] = order
    found = st.tl.transfer(adata, reference, "row", copy=True).obs["reference_row"].to_numpy(float, na_value=np.nan)
    assert np.isfinite(found).mean() > 0.3
    np.testing.assert_array_equal(found[np.isfinite(found)], np.flatnonzero(np.isfinite(found)))


def test_the_smallest_polygon_wins(half):
    boxes = [shapely.box(2000, 2000, 2500, 2500), shapely.box(1000, 1000, 9000, 3000)]
    adata = st.tl.transfer(half.source, pd.DataFrame({"geometry": boxes, "name": ["small", "large"]}), copy=True)
    x, y = adata.obsm["spatial_aligned"].T
    in_small, in_large = (shapely.contains_xy(box, x, y) for box in boxes)
    expected = np.select(
        [adata.obs["spatial_aligned_overlap"] < 0.5, in_small, in_large], ["nan", "small", "large"], "nan"
    )
    np.testing.assert_array_equal(adata.obs["reference_name"].to_numpy(str), expected)
    assert (in_large & (expected == "nan")).any()


def test_qupath_annotations_are_in_the_pixels_of_the_image(plain, atlas, tmp_path):
    tifffile.imwrite(
        tmp_path / "he.ome.tif", brightfield(stain(atlas)), metadata={"PhysicalSizeX": 20, "PhysicalSizeY": 20}
    )
    st.tl.align(plain.source, st.Image.read(tmp_path / "he.ome.tif"))
    properties = {"objectType": "annotation", "classification": {"name": "Tumor", "color": [200, 0, 0]}}
    geometry = shapely.box(100, 100, 150, 150).__geo_interface__
    (tmp_path / "a.geojson").write_text(
        json.dumps([{"type": "Feature", "geometry": geometry, "properties": properties}])
    )
    st.tl.transfer(plain.source, tmp_path / "a.geojson")
    tumour = plain.source.obsm["spatial_aligned"][plain.source.obs["reference_classification"] == "Tumor"]
    assert (*tumour.min(axis=0), *tumour.max(axis=0)) == pytest.approx((1990, 1990, 2990, 2990), abs=6)


def test_a_label_image_gives_exact_ids(half):
    ids = np.array([[0, 614_454_277], [614_454_271, 5]], np.uint32)
    adata = st.tl.transfer(half.source, st.Image(ids, 2000, (1000, 1000)), copy=True)
    column, row = (adata.obsm["spatial_aligned"] // 2000).astype(int).T
    known = (column < 2) & (row < 2) & (adata.obs["spatial_aligned_overlap"] >= 0.5)
    labels = adata.obs["reference_label"].astype(float).fillna(0)
    np.testing.assert_array_equal(labels[known], ids[row[known], column[known]])
    assert not labels[~known].any()


def test_pseudospots_sum_the_cells_within_each_spot(with_genes):
    reference = spots(with_genes.target, 150)
    st.tl.align(with_genes.source, reference)
    summed, xy = (
        st.get.pseudospots(with_genes.source, reference, diameter=110),
        with_genes.source.obsm["spatial_aligned"],
    )
    within = np.linalg.norm(reference.obsm["spatial"][:, None] - xy, axis=2) < 55
    np.testing.assert_allclose(summed.X.toarray(), within @ with_genes.source.X)
    np.testing.assert_array_equal(summed.obs["n_cells"], within.sum(axis=1))
    assert list(summed.obs_names) == list(reference.obs_names)
    assert st.get.pseudospots(with_genes.source, reference).obs["n_cells"].sum() > 0.95 * len(xy)


def test_a_visium_spot_is_55_um_wide(data):
    folder = data / "vendor_formats/visium_outs/spatial"
    table = pd.read_csv(data / "visium_brain/sagittal_posterior_1/spatial/tissue_positions_list.csv", header=None)
    visium = cells(table[[5, 4]].to_numpy(float))
    visium.uns["spatial"] = {"one": {"scalefactors": json.loads((folder / "scalefactors_json.json").read_text())}}
    middle = np.median(visium.obsm["spatial"], axis=0)
    even = cells(middle + np.random.default_rng(0).uniform(-2000, 2000, (200_000, 2)))
    st.tl.apply(even, st.Transform.from_matrix(np.eye(3)))
    share = st.get.pseudospots(even, visium).obs["n_cells"].sum() / even.n_obs
    assert share == pytest.approx(np.pi * 27.5**2 / (100**2 * np.sqrt(3) / 2), rel=0.05)


def test_shared_pixels_hold_both_sections(half):
    pixels = st.get.shared_pixels(half.source, half.target, size=200)
    row = pixels.obs["n_section"].argmax()
    for name, adata, key in (("section", half.source, "spatial_aligned"), ("reference", half.target, "spatial")):
        within = (abs(adata.obsm[key] - pixels.obsm["spatial"][row]) < 100).all(axis=1)
        np.testing.assert_allclose(pixels.layers[name][row].toarray()[0], adata.X[within].sum(axis=0))
        assert pixels.layers[name].sum() == adata.X.sum()
        assert pixels.obs[f"n_{name}"].sum() == adata.n_obs
    assert not pixels.obs["overlap"][pixels.obsm["spatial"][:, 0] > 4200].any()
    assert pixels.obs["overlap"][pixels.obsm["spatial"][:, 0] < 3800].mean() > 0.8
