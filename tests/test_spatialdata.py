import dask.array as da
import numpy as np
import pandas as pd
import pytest
import shapely
from matplotlib import pyplot

import stwarp as st
from tissue import bent, brightfield, error, rotation, stack, stain

sd = pytest.importorskip("spatialdata")
models, moves = sd.models, sd.transformations
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

XY = ("x", "y")


def turned(degrees, scale=1.0, shift=(0, 0)):
    return np.vstack([np.c_[scale * rotation(degrees), shift], [0, 0, 1]])


def circles(xy, matrix=None, index=None, system="global"):
    """Circles that lie at `xy` in their coordinate system, however their own frame is turned."""
    matrix = np.eye(3) if matrix is None else matrix
    own = st.Transform.from_matrix(matrix).inverse.apply(xy)
    placing = {system: moves.Affine(matrix, XY, XY)}
    return models.ShapesModel.parse(own, geometry=0, radius=np.full(len(xy), 5.0), index=index, transformations=placing)


def annotating(adata, region, ids):
    table = adata.copy()
    table.obsm.pop("spatial", None)
    table.uns.pop("spatialdata_attrs", None)
    table.obs["region"], table.obs["cell_id"] = pd.Categorical(np.broadcast_to(region, len(table))), ids
    regions = list(table.obs["region"].cat.categories)
    return models.TableModel.parse(table, region=regions, region_key="region", instance_key="cell_id")


def centres(element, system):
    return sd.get_centroids(element, coordinate_system=system)[["x", "y"]].compute().to_numpy()


def with_table(sections):
    ids = np.arange(len(sections.xy))
    return sd.SpatialData(
        shapes={"cells": circles(sections.xy)}, tables={"table": annotating(sections.source, "cells", ids)}
    )


@pytest.fixture
def store(data):
    return sd.read_zarr(data / "vendor_formats/merfish.zarr")


@pytest.fixture
def moving(store):
    """The real store's cells, bent, in a turned frame of their own, with the table's rows shuffled."""
    order = np.random.default_rng(0).permutation(store["table"].n_obs)
    cells = circles(bent(centres(store["cells"], "global"), 30), turned(-70, 2.5, (40, 9)), store["cells"].index)
    table = store["table"][order]
    return sd.SpatialData(shapes={"cells": cells}, tables={"table": annotating(table, "cells", table.obs["cell_id"])})


def test_the_real_store_is_aligned_saved_read_and_drawn(moving, store, tmp_path):
    pytest.importorskip("spatialdata_plot")
    with pytest.raises(KeyError, match=r"the target.*'rasterized' \(images\), 'cells' \(shapes\)"):
        st.tl.align(moving, store)
    st.tl.align(moving, store, element=(None, "cells"))
    st.tl.transfer(moving, store, element="anatomical")
    moving.write(tmp_path / "moved.zarr")
    again, truth = sd.read_zarr(tmp_path / "moved.zarr"), centres(store["cells"], "global")
    assert error(centres(again["cells_aligned"], "aligned"), truth) < 5
    assert error(again["table"].obsm["spatial_aligned"], truth[again["table"].obs["cell_id"]]) < 5
    assert list(moves.get_transformation(again["cells"], get_all=True)) == ["global"]
    assert error(st.get.transform(again).apply(centres(again["cells"], "global")), truth) < 5
    assert again["table"].obs["reference_label"].nunique() == 6
    assert "aligned" not in store.coordinate_systems
    assert st.pl.alignment(again, store).images

    ax = pyplot.subplots()[1]
    again["table"].obs["region"] = pd.Categorical(["cells_aligned"] * again["table"].n_obs)
    again.set_table_annotates_spatialelement("table", "cells_aligned")
    again.pl.render_shapes("cells_aligned", color=again["table"].var_names[0]).pl.show("aligned", ax=ax)
    assert ax.get_xlim() == pytest.approx((truth[:, 0].min(), truth[:, 0].max()), abs=60)


def test_results_feed_scanpy_and_squidpy(moving, store):
    sc, sq = pytest.importorskip("scanpy"), pytest.importorskip("squidpy")
    st.tl.align(moving, store, table_key=(None, "table"))
    st.tl.transfer(moving, store, element="anatomical")
    table = moving["table"]
    ax = sc.pl.embedding(table, "spatial_aligned", color="reference_label", show=False)
    np.testing.assert_allclose(
        np.sort(ax.collections[0].get_offsets(), axis=0), np.sort(table.obsm["spatial_aligned"], axis=0)
    )
    ax = sq.pl.spatial_scatter(
        table, spatial_key="spatial_aligned", shape=None, color="reference_label", return_ax=True
    )
    assert sum(len(points.get_offsets()) for points in ax.collections) >= table.n_obs
    sq.gr.spatial_neighbors_knn(table, spatial_key="spatial_aligned")
    assert table.obsp["spatial_connectivities"].nnz == 6 * table.n_obs


def test_everything_in_the_real_store_follows_a_fit(store, moving, tmp_path):
    transform = st.register(store, moving, element=("cells", None))
    carried = st.tl.apply(store, transform, copy=True)
    assert "aligned" not in store.coordinate_systems and "spatial_aligned" not in store["table"].obsm
    carried.write(tmp_path / "all.zarr")
    carried = sd.read_zarr(tmp_path / "all.zarr")
    xy = centres(store["cells"], "global")
    np.testing.assert_allclose(carried["table"].obsm["spatial_aligned"], transform.apply(xy))
    assert carried["anatomical_aligned"].is_valid.all()
    for before, after in zip(store["anatomical"].geometry, carried["anatomical_aligned"].geometry, strict=True):
        assert np.mean(shapely.contains_xy(before, xy) == shapely.contains_xy(after, transform.apply(xy))) > 0.999

    def under(image, system, xy):
        matrix = moves.get_transformation(image, system).to_affine_matrix(XY, XY)
        column, row = st.Transform.from_matrix(matrix).inverse.apply(xy).astype(int).T
        return image.to_numpy()[0, row.clip(0, image.shape[1] - 1), column.clip(0, image.shape[2] - 1)]

    values = (
        under(store["rasterized"], "global", xy),
        under(carried["rasterized_aligned"], "aligned", transform.apply(xy)),
    )
    assert np.corrcoef(values)[0, 1] > 0.85


def test_two_elements_of_one_object_and_a_linear_fit(plain, tmp_path):
    points = models.PointsModel.parse(pd.DataFrame(plain.xy, columns=XY), npartitions=3)
    sdata = sd.SpatialData(points={"a": points}, shapes={"b": circles(plain.target_xy, turned(20, 3))})
    st.tl.align(sdata, "b", element="a")
    assert error(centres(sdata["a_aligned"], "aligned"), plain.truth) < 40
    assert sdata["a_aligned"].npartitions == 3
    np.testing.assert_allclose(centres(sdata["b"], "aligned"), plain.target_xy, atol=1e-6)
    np.testing.assert_allclose(centres(sdata["a"], "global"), plain.xy)

    st.tl.align(sdata, sdata, element=("a", "b"), model="affine")
    assert "a_aligned" not in sdata
    sdata.write(tmp_path / "a.zarr")
    again = sd.read_zarr(tmp_path / "a.zarr")
    np.testing.assert_allclose(centres(again["a"], "aligned"), st.get.transform(again).apply(plain.xy), atol=0.01)
    assert 40 < error(centres(again["a"], "aligned"), plain.truth) < 150


def test_a_turned_multiscale_image_is_fitted_from_a_small_level(plain, atlas, tmp_path):
    matrix, read = turned(35, 2.5, (700, -300)), []
    fine = np.kron(brightfield(stain(atlas)), np.ones((8, 8, 1), np.uint8)).transpose(2, 0, 1)
    placing = {"slide": moves.Affine(matrix, XY, XY)}
    image = models.Image2DModel.parse(fine, scale_factors=[2, 2], transformations=placing, c_coords=list("rgb"))
    sd.SpatialData(images={"he": image}).write(tmp_path / "he.zarr")
    sdata = sd.read_zarr(tmp_path / "he.zarr")
    finest = sdata["he"]["scale0"]["image"]
    finest.data = finest.data.map_blocks(lambda block: read.append(1) or block, meta=finest.data._meta)
    on_slide = st.Transform.from_matrix(matrix).apply((plain.truth + 10) / 2.5)
    assert error(st.register(plain.source, sdata).apply(plain.xy), on_slide) < 45

    st.tl.align(sdata, plain.target, coordinate_system="slide")
    warped = sdata["he_aligned"]
    assert isinstance(warped["scale0"]["image"].data, da.Array) and list(warped["scale0"]["c"]) == list("rgb")
    coarse = warped["scale2"]["image"]
    to_pixels = st.Transform.from_matrix(moves.get_transformation(coarse, "aligned").to_affine_matrix(XY, XY)).inverse
    column, row = to_pixels.apply(plain.truth).astype(int).T
    expected = brightfield(stain(atlas))[(*np.rint(plain.truth / 20).astype(int).T[::-1], 1)]
    assert np.corrcoef(coarse.to_numpy()[1, row, column], expected)[0, 1] > 0.85
    assert not read
    assert st.pl.checkerboard(sdata, plain.target).images


def test_labels_keep_their_ids_and_fill_their_table(with_genes):
    pixels, first = np.unique(
        ((with_genes.xy - with_genes.xy.min(axis=0)) // 12).astype(int), axis=0, return_index=True
    )
    ids, labels = 2**24 + 1 + 2 * first, np.zeros(pixels.max(axis=0)[::-1] + 1, np.uint32)
    labels[pixels[:, 1], pixels[:, 0]] = ids
    element = models.Labels2DModel.parse(np.kron(labels, np.ones((3, 3), np.uint32)), chunks=(500, 500))
    sdata = sd.SpatialData(
        labels={"cells": element}, tables={"table": annotating(with_genes.source[first], "cells", ids)}
    )
    st.tl.align(sdata, with_genes.target)
    assert st.get.transform(sdata).quality.features == "expression"
    assert error(sdata["table"].obsm["spatial_aligned"], with_genes.truth[first]) < 30
    found = sd.get_centroids(sdata["cells_aligned"], "aligned").compute()
    assert set(found.index) == set(ids)
    assert error(found.loc[ids].to_numpy(), sdata["table"].obsm["spatial_aligned"]) < 2


def test_atlas_results_go_into_the_table_and_regions_come_back_as_shapes(plain, atlas, tmp_path):
    pytest.importorskip("spatialdata_plot")
    sdata = with_table(plain)
    st.tl.align_atlas(sdata, atlas, um_per_unit=1)
    st.tl.roll_up(sdata, atlas, depth=1)
    sdata["molecules"] = models.PointsModel.parse(pd.DataFrame(plain.xy[:900], columns=XY))
    st.tl.apply(sdata, st.get.transform(sdata), atlas=atlas, element="molecules")
    sdata.write(tmp_path / "a.zarr")
    again = sd.read_zarr(tmp_path / "a.zarr")
    obs, regions = again["table"].obs, again["cells_atlas_regions"]
    assert np.mean(obs["atlas_region"].to_numpy(str) == obs["true_region"].to_numpy(str)) > 0.8
    assert set(obs["atlas_group"].dropna()) == {"rind", "core"} and regions.is_valid.all()
    drawn = np.zeros(len(obs), int)
    for region in regions.itertuples():
        drawn[shapely.contains_xy(region.geometry, plain.xy)] = region.atlas_region_id
    assert np.mean(drawn == obs["atlas_region_id"]) > 0.95
    np.testing.assert_array_equal(again["molecules_atlas"]["atlas_region_id"].compute(), obs["atlas_region_id"][:900])
    ax = pyplot.subplots()[1]
    again.pl.render_shapes("cells_atlas_regions", color="atlas_region").pl.show("global", ax=ax)
    assert "L1" in {text.get_text() for text in ax.get_legend().get_texts()}


@pytest.fixture
def sections(atlas):
    """Three elements, annotated by one table."""
    adata = stack(atlas, [2600, 2700, 2800], n_cells=6000)
    names, ids = adata.obs["section"].str.replace("/", "").to_numpy(str), np.tile(np.arange(6000), 3)
    shapes = {name: circles(adata.obsm["spatial"][names == name], system=name) for name in np.unique(names).tolist()}
    return sd.SpatialData(shapes=shapes, tables={"table": annotating(adata, names, ids)})


def test_elements_are_the_sections_of_a_stack(sections, atlas):
    st.tl.align_stack(sections, library_key="region", z_key="z")
    table = sections["table"]
    design = np.c_[table.obsm["spatial_aligned"], np.ones(table.n_obs)]
    assert error(design @ np.linalg.lstsq(design, table.obsm["truth"][:, 1:])[0], table.obsm["truth"][:, 1:]) < 90
    np.testing.assert_allclose(centres(sections["cut2_aligned"], "aligned"), design[12000:, :2], atol=0.01)
    depths = {"cut0": 0, "cut1": 1, "cut2": 2}
    st.tl.align_atlas(sections, atlas, element=list(depths), z_key=depths, um_per_unit=1, plane="coronal")
    assert abs(table.obsm["atlas"] - table.obsm["truth"])[:, 0].mean() < 80


def test_aligning_one_element_keeps_the_results_of_another(sections):
    st.tl.align(sections, "cut1", element="cut0")
    first = sections["table"].obsm["spatial_aligned"].copy()
    assert np.isnan(first[6000:]).all()
    st.tl.align(sections, "cut1", element="cut2")
    np.testing.assert_array_equal(sections["table"].obsm["spatial_aligned"][:6000], first[:6000])
    assert list(st.get.transforms(sections)) == ["cut0", "cut2"]


def test_sections_within_one_element(atlas):
    adata = stack(atlas, [2600, 2700], n_cells=6000)
    table = annotating(adata, "cells", np.arange(adata.n_obs))
    sdata = sd.SpatialData(shapes={"cells": circles(adata.obsm["spatial"])}, tables={"table": table})
    st.tl.align_stack(sdata, library_key="section")
    np.testing.assert_allclose(centres(sdata["cells_aligned"], "aligned"), table.obsm["spatial_aligned"], atol=0.01)


def test_nothing_of_the_users_is_replaced_and_a_refusal_writes_nothing(plain):
    sdata = with_table(plain)
    with pytest.raises(st.AlignmentError):
        st.tl.align(sdata, np.random.default_rng(0).random((9000, 2)))
    with pytest.raises(KeyError, match=r"coordinate_system.*\['global'\]"):
        st.tl.align(sdata, plain.target, coordinate_system="other")
    sdata["cells_aligned"] = circles(plain.xy[:9])
    with pytest.raises(ValueError, match="'cells_aligned' is in the way"):
        st.tl.align(sdata, plain.target)
    assert sdata.coordinate_systems == ["global"] and "spatial_aligned" not in sdata["table"].uns
