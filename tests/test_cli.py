import json
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import shapely

import stwarp as st
from stwarp._files.cell_tables import read_cells
from stwarp.cli import main
from tissue import bent, brightfield, error, stack, stain

ALIGNED = ["x_aligned", "y_aligned"]


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def files(fitted):
    sections, transform = fitted
    names = [f"c{number}" for number in range(len(sections.xy))]
    pd.DataFrame({"cell": names, "X": sections.xy[:, 0], "Y": sections.xy[:, 1]}).to_csv("source.csv", index=False)
    pd.DataFrame(sections.target_xy, columns=["Center_X", "Center_Y"]).to_parquet("target.parquet")
    transform.save("fit.npz")
    return sections


@pytest.mark.parametrize("command", ["align", "atlas", "stack", "apply", "cohort", "report", "demo"])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        run(command, "--help")
    assert f"usage: stwarp {command}" in capsys.readouterr().out


@pytest.mark.parametrize("out", ["o.csv", "o.tsv.gz", "o.parquet", "o.h5ad", "o.zarr", "o.npz"])
def test_the_output_follows_its_extension(files, out, capsys):
    assert run("align", "source.csv", "target.parquet", "-o", out, "--transform", "also.npz") == 0
    if out == "o.npz":
        found = st.Transform.load(out).apply(files.xy)
    elif out in ("o.h5ad", "o.zarr"):
        found = getattr(ad, f"read_{out[2:]}")(out).obsm["spatial_aligned"]
    else:
        table = pd.read_parquet(out) if out == "o.parquet" else pd.read_csv(out, sep="," if out == "o.csv" else "\t")
        assert list(table) == ["cell", "X", "Y", *ALIGNED, "spatial_aligned_overlap"]
        found = table[ALIGNED].to_numpy()
    assert error(found, files.truth) < 40
    np.testing.assert_allclose(st.Transform.load("also.npz").apply(files.xy), found)
    assert "strength" in capsys.readouterr().out


def test_images_polygons_and_the_inverse(files, atlas):
    st.Image(brightfield(stain(atlas)), 20, um_per_unit=1).write("he.tif")
    st.Image(np.rot90(stain(atlas))).write("other.tif")
    assert run("align", "other.tif", "he.tif", "-o", "o.tif", "--transform", "o.npz") == 0
    assert np.corrcoef(st.Image.read("o.tif").array.ravel(), stain(atlas).ravel())[0, 1] > 0.98
    assert run("apply", "o.npz", "he.tif", "--inverse", "--like", "other.tif", "--fill", 235, "-o", "back.png") == 0
    assert (
        np.corrcoef(st.Image.read("back.png").array.ravel(), brightfield(np.rot90(stain(atlas))).ravel())[0, 1] > 0.98
    )

    feature = {
        "geometry": shapely.box(100, 100, 120, 150).__geo_interface__,
        "properties": {"objectType": "annotation"},
    }
    Path("a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": [feature]}))
    assert run("apply", "o.npz", "a.geojson", "-o", "b.geojson") == 0
    (moved,) = json.loads(Path("b.geojson").read_text())["features"]
    assert shapely.geometry.shape(moved["geometry"]).bounds == pytest.approx((186, 100, 236, 120), abs=1)
    assert moved["properties"] == feature["properties"]


def test_a_stack_of_files_and_an_atlas(atlas, atlas_files):
    adata = stack(atlas, [2600, 2700, 2800], n_cells=8000)
    adata.write_h5ad("all.h5ad")
    for number, xy in enumerate(np.split(adata.obsm["spatial"], 3)):
        pd.DataFrame(xy, columns=["x", "y"]).to_csv(f"s{number}.csv", index=False)
    assert run("stack", "s0.csv", "s1.csv", "s2.csv", "--z", 0, 100, 200, "-o", "o.csv", "--transform", "o.npz") == 0
    table = pd.read_csv("o.csv")
    assert table.groupby("section")["z_aligned"].mean().to_dict() == {"s0": 0, "s1": 100, "s2": 200}
    assert run("apply", "o.npz", "s2.csv", "-o", "again.csv") == 1
    assert run("apply", "o.npz", "s2.csv", "--section", "s2", "-o", "again.csv") == 0
    np.testing.assert_allclose(pd.read_csv("again.csv")[ALIGNED], table[ALIGNED][16000:])

    assert run("atlas", "all.h5ad", "--library-key", "section", "--z-key", "z", *atlas_files, "-o", "a.csv") == 0
    table = pd.read_csv("a.csv")
    assert list(table["obs_names"]) == list(adata.obs_names)
    assert np.mean(table["atlas_region"] == table["true_region"]) > 0.75


@pytest.mark.parametrize("out", ["o.h5ad", "o.parquet"])
def test_files_with_unlike_columns_lose_nothing_in_a_stack(atlas, out):
    ids, rows = 2**60 + np.arange(8000), np.arange(8000)
    columns = {"id": ids, "cell": rows, "area": rows + 0.5}, {"cell": [f"c{row}" for row in rows], "area": np.nan}
    for number, xy in enumerate(np.split(stack(atlas, [2600, 2700], n_cells=8000).obsm["spatial"], 2)):
        pd.DataFrame(xy, columns=["x", "y"]).assign(**columns[number]).to_csv(f"s{number}.csv", index=False)
    assert run("stack", "s0.csv", "s1.csv", "-o", out) == 0
    table = ad.read_h5ad(out).obs if out == "o.h5ad" else pd.read_parquet(out)
    assert table.index.is_unique and table[["id", "area"]][8000:].isna().all(axis=None)
    assert list(map(int, table["id"][:8000])) == ids.tolist() and table["area"].iloc[1] == 1.5
    assert table["cell"].iloc[[1, 8001]].tolist() == ["1", "c1"]
    assert run("stack", "s0.csv", "s1.csv", "s0.csv", "-o", "twice.csv") == 1


def test_an_image_in_the_atlas_gives_its_labels(atlas, atlas_files):
    st.Image(brightfield(stain(atlas)), 20, um_per_unit=1).write("he.tif")
    assert run("atlas", "he.tif", *atlas_files, "-o", "labels.tif") == 0
    labels = st.Image.read("labels.tif").array[::4, ::4]
    assert np.mean(labels == atlas.annotation[35]) > 0.9


def test_failures_give_a_code_and_a_message_and_write_nothing(files, capsys):
    pd.DataFrame(np.random.default_rng(0).random((9000, 2)), columns=["x", "y"]).to_csv("noise.csv")
    Path("cut.h5ad").write_bytes(b"\x89HDF\r\n\x1a\n")
    Path("link.csv").symlink_to("source.csv")
    Path("mine.zarr").mkdir()
    before = {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}
    for code, message, *arguments in [
        (3, "No convincing match", "source.csv", "noise.csv", "-o", "o.csv"),
        (1, "no file absent.csv", "absent.csv", "target.parquet", "-o", "o.csv"),
        (1, "cut off", "cut.h5ad", "target.parquet", "-o", "o.csv"),
        (1, "--overwrite", "source.csv", "target.parquet", "-o", "noise.csv"),
        (1, "in use", "source.csv", "target.parquet", "-o", "link.csv", "--overwrite"),
        (1, "in use", "source.csv", "target.parquet", "-o", "o.npz", "--transform", "o.npz"),
        (1, "no zarr store", "source.csv", "target.parquet", "-o", "mine.zarr", "--overwrite"),
        (1, "must end in", "source.csv", "target.parquet", "-o", "o.xlsx"),
        (1, "is written as table", "source.csv", "target.parquet", "-o", "o.png"),
    ]:
        assert run("align", *arguments) == code
        assert message in capsys.readouterr().err
    assert before == {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}
    assert run("apply", "fit.npz", "source.csv", "-o", "noise.csv", "--overwrite") == 0


def test_an_interrupted_write_leaves_the_old_file(files, monkeypatch):
    def interrupted(path):
        yield read_cells(path)
        raise KeyboardInterrupt

    Path("o.csv").write_text("old")
    before = set(Path().iterdir())
    monkeypatch.setattr("stwarp.cli._commands.read_cells_in_parts", interrupted)
    assert run("apply", "fit.npz", "source.csv", "-o", "o.csv", "--overwrite") == 130
    assert Path("o.csv").read_text() == "old" and set(Path().iterdir()) == before


def test_names_stay_text(files):
    names = ["=1+1", "@SUM(A1)", "+x", "-x", "007", "1.10", "NA"]
    ids = [f"{10**38 + number}" for number in range(7)]
    pd.DataFrame({"=name": names, "EntityID": ids, "x": -np.arange(7.0), "y": 1.5}).to_csv("in.csv", index=False)
    for source, out in (("in.csv", "once.csv"), ("once.csv", "twice.csv"), ("twice.csv", "o.parquet")):
        assert run("apply", "fit.npz", source, "-o", out) == 0
    table = pd.read_csv("twice.csv", dtype=str, keep_default_na=False)
    assert list(table["'=name"]) == ["'=1+1", "'@SUM(A1)", "'+x", "'-x", "007", "1.10", "NA"]
    assert list(table["EntityID"]) == ids and table["x"][1] == "-1"
    assert list(pd.read_parquet("o.parquet")["=name"]) == names


@pytest.mark.parametrize(
    ("name", "columns", "options"),
    [
        ("vendor_formats/xenium/cells.csv.gz", ["x_centroid", "y_centroid"], {}),
        ("vendor_formats/xenium/transcripts.parquet", ["x_location", "y_location"], None),
        ("vendor_formats/xenium/cell_boundaries.csv.gz", ["vertex_x", "vertex_y"], {}),
        ("vendor_formats/merscope/small_cell_metadata.csv", ["center_x", "center_y"], {}),
        ("vendor_formats/cosmx/small_Lung9_Rep1_metadata_file.csv", ["CenterX_global_px", "CenterY_global_px"], {}),
        ("vendor_formats/visium_outs/spatial/tissue_positions_list.csv", [5, 4], {"header": None}),
        ("starmap_brain/well11_spatial.csv.gz", ["X", "Y"], {"skiprows": [1]}),
    ],
)
def test_vendor_tables(data, name, columns, options):
    table = pd.read_parquet(data / name) if options is None else pd.read_csv(data / name, **options)
    st.Transform.from_matrix([[0, 2, 1], [1, 0, 0], [0, 0, 1]]).save("fit.npz")
    assert (
        run("apply", "fit.npz", data / name, "-o", "o.h5ad") == run("apply", "fit.npz", data / name, "-o", "o.csv") == 0
    )
    expected = table[columns[::-1]].to_numpy(float) * [2, 1] + [1, 0]
    np.testing.assert_allclose(ad.read_h5ad("o.h5ad").obsm["spatial_aligned"], expected)
    np.testing.assert_allclose(pd.read_csv("o.csv")[ALIGNED], expected)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
def test_the_real_store(data):
    sd, store = pytest.importorskip("spatialdata"), data / "vendor_formats/merfish.zarr"
    sdata = sd.read_zarr(store)
    target = ad.AnnData(sdata["table"].X, var=sdata["table"].var)
    target.obsm["spatial"] = bent(sdata["cells"].get_coordinates().to_numpy(), 30)
    target.write_h5ad("target.h5ad")
    assert run("align", store, "target.h5ad", "--element", "cells", "-o", "o.zarr") == 0
    assert error(sd.read_zarr("o.zarr")["cells_aligned"].get_coordinates().to_numpy(), target.obsm["spatial"]) < 5
    assert run("apply", "o.zarr", store, "-o", "all.zarr") == 0
    assert "rasterized_aligned" in sd.read_zarr("all.zarr").images
    assert run("align", "o.zarr", "target.h5ad", "-o", "o.zarr/tables/x.zarr") == 1
