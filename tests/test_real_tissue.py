import json

import numpy as np
import pandas as pd
import pytest

import stwarp as st
from tissue import cells, error, rotation


def points(path):
    return (pd.read_parquet if path.suffix == ".parquet" else pd.read_csv)(path)[["x", "y"]].to_numpy(float)


def visium(folder):
    table = pd.read_csv(folder / "spatial/tissue_positions_list.csv", header=None)
    adata = cells(table.loc[table[1] == 1, [5, 4]].to_numpy())
    images = {"lowres": st.Image.read(folder / "spatial/tissue_lowres_image.png").array}
    factors = json.loads((folder / "spatial/scalefactors_json.json").read_text())
    adata.uns["spatial"] = {folder.name: {"images": images, "scalefactors": factors}}
    return adata


@pytest.fixture(scope="module")
def allen(data):
    folder = data / "allen_ccf"
    volumes = {"reference": folder / "ara_nissl_50_derived.nrrd", "annotation": folder / "annotation_25.nrrd"}
    return st.Atlas.from_files(**volumes, structures=folder / "structures.csv")


@pytest.mark.parametrize(
    ("source", "target", "um"),
    [("merfish_replicates/S2R3", "merfish_replicates/S2R2", 170), ("xenium_breast/rep2", "xenium_breast/rep1", 45)],
)
def test_replicates_meet_at_their_landmarks(data, source, target, um):
    xy, marks = (points(data / f"{source}_{name}") @ rotation(130) for name in ("cells.parquet", "landmarks.csv"))
    transform = st.register(xy, points(data / f"{target}_cells.parquet"))
    assert error(transform.apply(marks), points(data / f"{target}_landmarks.csv")) < um
    assert transform.jacobian(xy).min() > 0
    assert error(transform.inverse.apply(transform.apply(xy)), xy) < 0.4


def test_confidence_separates_right_from_wrong(data, allen):
    table = pd.read_parquet(data / "merfish_series/cells.parquet").query("section == 32")
    labels = pd.read_csv(data / "merfish_series/labels.csv").query("level == 'broad'").set_index("label")["allen_id"]
    table = table.assign(truth=table["broad"].map(labels))
    adata = cells(table[["x", "y"]].to_numpy(float))
    st.tl.align_atlas(adata, allen, um_per_unit=1)
    known = table["truth"].notna().to_numpy()
    right = (allen.roll_up(adata.obs["atlas_region_id"], regions=labels.tolist()) == table["truth"]).to_numpy()[known]
    unsure, sure = np.array_split(np.argsort(adata.obs["atlas_confidence"].to_numpy()[known]), 2)
    assert right[sure].mean() > right[unsure].mean() + 0.1


def test_an_h_and_e_finds_the_hippocampus(data, allen):
    (transform,) = st.register_atlas([visium(data / "visium_brain/coronal_v1")], allen)
    assert transform.quality.plane == "coronal"
    assert 6300 < transform.quality.level < 7800


@pytest.mark.parametrize(("degrees", "unit"), [(70, 1), (200, 1), (130, None)])
def test_a_small_field_is_found_at_any_angle(data, allen, degrees, unit):
    crop, axes = pd.read_csv(data / "xenium_brain/cells.csv.gz"), ["x_centroid", "y_centroid"]
    crop[axes] = crop[axes].to_numpy() @ rotation(degrees)
    (transform,) = st.register_atlas([crop], allen, um_per_unit=unit)
    assert transform.quality.plane == "coronal"
    assert 6300 < transform.quality.level < 7800


def test_a_hemisection_squashed_by_the_blade_is_drawn_out(data, allen):
    xy = pd.read_parquet(data / "merfish_series/cells.parquet").query("section == 40")[["x", "y"]].to_numpy(float)
    xy = xy[xy[:, 0] < np.median(xy[:, 0]) + 300] @ rotation(30)
    (transform,) = st.register_atlas([xy], allen, um_per_unit=1)
    assert 5700 < transform.quality.level < 6000
    assert np.quantile(transform.apply(xy)[:, 1], 0.999) > 6900  # the brain's floor


def test_serial_visium_sections(data, allen):
    source, target = (visium(data / f"visium_brain/sagittal_posterior_{number}") for number in (1, 2))
    quality = st.register(source, target).quality
    assert quality.correlation > 0.7
    assert quality.scale == pytest.approx(1, abs=0.03)
    assert st.register_atlas([source], allen)[0].quality.plane == "sagittal"


def test_other_organs_are_refused(data, allen):
    tumour, heart = points(data / "xenium_breast/rep1_cells.parquet"), points(data / "heart/CN73_E1.csv.gz")
    brain, lung = points(data / "merfish_replicates/S2R2_cells.parquet"), st.Image.read(data / "stains/he.jpg")
    for source, target in ((tumour, brain), (heart, brain), (heart, lung)):
        with pytest.raises(st.AlignmentError):
            st.register(source, target)
    with pytest.raises(st.AlignmentError):
        st.register_atlas([tumour], allen, um_per_unit=1)


@pytest.mark.parametrize("degrees", [30, 115, 250])
def test_a_sparse_pair_is_accepted_without_its_unlabelled_cells(data, degrees):
    tables = (
        pd.read_csv(data / f"heart/{name}.csv.gz").dropna(subset="acronym") for name in ("3_CN73_D2", "4_CN73_C2")
    )
    source, target = (cells(t[["x", "y"]].to_numpy(float), obs={"label": t["acronym"].values}) for t in tables)
    source.obsm["spatial"] = source.obsm["spatial"] @ rotation(degrees)
    st.tl.align(source, target)
    assert st.metrics.label_agreement(source, target, "label").loc["all", "agreement"] > 0.8


def test_sparse_serial_sections_agree_in_their_labels(data):
    source, target = (pd.read_csv(data / f"heart/CN73_E{number}.csv.gz").dropna(subset="acronym") for number in (1, 2))
    source, target = (
        cells(t[["x", "y"]].to_numpy(float), obs={"label": t["acronym"].values}) for t in (source, target)
    )
    st.tl.align(source, target)
    assert st.metrics.label_agreement(source, target, "label").loc["all", "agreement"] > 0.885
