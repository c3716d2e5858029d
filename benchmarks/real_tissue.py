"""The public data under STWARP_DATA, as the benchmarks use it."""

import json
import os
from functools import cache
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy

import stwarp as st

DATA = Path(os.environ["STWARP_DATA"])


def points(name):
    table = (pd.read_parquet if name.endswith(".parquet") else pd.read_csv)(DATA / name)
    return table[["x", "y"]].to_numpy(float)


@cache
def atlas():
    folder = DATA / "allen_ccf"
    return st.Atlas.from_files(
        reference=folder / "ara_nissl_50_derived.nrrd",
        annotation=folder / "annotation_25.nrrd",
        structures=folder / "structures.csv",
    )


@cache
def merfish_levels():
    """Cells in µm, by depth in µm."""
    table = pd.read_parquet(DATA / "merfish_series/cells.parquet").merge(
        pd.read_csv(DATA / "merfish_series/sections.csv")
    )
    return {z: section[["x", "y"]].to_numpy(float) for z, section in table.groupby("z_um")}


@cache
def nissl_sections():
    return pd.read_csv(DATA / "nissl_series/sections.csv")


def nissl(number):
    """Sections are 20 µm apart, with a few gaps."""
    row = nissl_sections().iloc[number]
    return st.Image(st.Image.read(DATA / "nissl_series" / row["file"]).array, row["um_per_pixel"])


def stains():
    return [st.Image.read(path) for path in sorted((DATA / "stains").glob("*.jpg"))]


def hearts():
    return [points(f"heart/{path.name}") for path in sorted((DATA / "heart").iterdir())]


def tumours():
    return [points(f"xenium_breast/rep{number}_cells.parquet") for number in (1, 2)]


def xenium_brain():
    cells = scanpy.io.read_10x_h5(DATA / "xenium_brain/cell_feature_matrix.h5")
    cells.obsm["spatial"] = pd.read_csv(DATA / "xenium_brain/cells.csv.gz")[["x_centroid", "y_centroid"]].to_numpy()
    return cells


def hypothalamus():
    return [ad.read_h5ad(path) for path in sorted((DATA / "hypothalamus").glob("*.h5ad"))]


def labelled():
    """Sections of three organs, each with its regions in obs["label"]."""

    def with_labels(xy, labels):
        return ad.AnnData(obs={"label": labels.astype(str).to_numpy()}, obsm={"spatial": np.asarray(xy, float)})

    brain = pd.read_parquet(DATA / "merfish_series/cells.parquet").groupby("section")
    heart = (pd.read_csv(path).dropna(subset="acronym") for path in sorted((DATA / "heart").iterdir()))
    spots = pd.read_csv(DATA / "dlpfc/spots.csv.gz").groupby("sample")
    return [
        [with_labels(table[["x", "y"]], table["broad"]) for _, table in brain][4:-2],
        [with_labels(table[["x", "y"]], table["acronym"]) for table in heart],
        [with_labels(table[["pxl_col", "pxl_row"]], table["cluster"]) for _, table in spots],
    ]


def cortex():
    """Visium sections with their images: four of one donor, then four of another."""
    sections = []
    for sample, spots in pd.read_csv(DATA / "dlpfc/spots.csv.gz").groupby("sample"):
        folder = DATA / f"dlpfc/{sample}"
        library = {
            "images": {"lowres": st.Image.read(folder / "tissue_lowres_image.png").array},
            "scalefactors": json.loads((folder / "scalefactors_json.json").read_text()),
        }
        xy = spots[["pxl_col", "pxl_row"]].to_numpy(float)
        sections.append(ad.AnnData(obsm={"spatial": xy}, uns={"spatial": {str(sample): library}}))
    return sections
