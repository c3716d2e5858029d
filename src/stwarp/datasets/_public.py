import json

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from stwarp._adapters.cells import as_cells
from stwarp._files.cell_tables import read_cells
from stwarp._values.image import Image
from stwarp.datasets._fetch import fetch

_BREAST_CELLS = {"rep1": 167_782, "rep2": 118_752}
_VISIUM_DISPLAY_UM = 65.0  # the diameter that Space Ranger states for a spot


def heart() -> tuple[AnnData, AnnData]:
    """Two serial sections of a developing human heart, in pixels, with stray points and regions in `obs["acronym"]`."""
    first, second = (as_cells(read_cells(fetch(f"heart/CN73_{name}.csv.gz"))) for name in ("E1", "E2"))
    for section in (first, second):
        section.obs = section.obs[["acronym"]].assign(acronym=section.obs["acronym"].cat.remove_categories("NA"))
    return first, second


def starmap_brain() -> AnnData:
    """One hemisphere of a mouse brain, in pixels, with its producers' cell types (STARmap PLUS; Shi et al. 2023)."""
    return as_cells(read_cells(fetch("starmap_brain/well11_spatial.csv.gz")))


def xenium_brain() -> AnnData:
    """Mouse cortex and hippocampus: 36,602 cells and 248 genes, in µm (10x Genomics)."""
    folder = fetch("xenium_brain")
    cells = as_cells(read_cells(folder / "cells.csv.gz"))
    with h5py.File(folder / "cell_feature_matrix.h5") as file:
        matrix = file["matrix"]
        counts = sparse.csr_matrix(
            tuple(matrix[part][:] for part in ("data", "indices", "indptr")), matrix["shape"][:][::-1]
        )
        is_gene, names = matrix["features/feature_type"][:] == b"Gene Expression", matrix["features/name"].asstr()[:]
    genes = pd.DataFrame(index=pd.Index(names[is_gene], dtype=object))
    return AnnData(counts[:, is_gene].astype(np.float32), cells.obs, genes, obsm=dict(cells.obsm))


def breast_cancer(rng: int | np.random.Generator = 0) -> tuple[AnnData, AnnData]:
    """Two partly overlapping Xenium sections, in µm (10x Genomics).

    The points are drawn to follow published images of cell density. They are not the measured cells.
    """
    rng, sections = np.random.default_rng(rng), []
    for name, count in _BREAST_CELLS.items():
        with np.load(fetch(f"xenium_breast/{name}_density.npz")) as file:
            x, y, density = file["x"], file["y"], file["I"][0]
        row, column = np.unravel_index(
            rng.choice(density.size, count, p=density.ravel() / density.sum()), density.shape
        )
        xy = np.c_[x[column], y[row]] + (x[1] - x[0]) * rng.uniform(-0.5, 0.5, (count, 2))
        sections.append(as_cells(pd.DataFrame(xy, columns=["x", "y"])))
    return sections[0], sections[1]


def lung_stains() -> dict[str, Image]:
    """Neighbouring sections of a lung lesion in five stains, in pixels (CIMA; Borovec et al. 2018)."""
    return {path.stem: Image.read(path) for path in sorted(fetch("stains").glob("*.jpg"))}


def visium_brain() -> AnnData:
    """The H&E image of a mouse hemisphere on a Visium slide (10x Genomics), laid out as scanpy reads Visium.

    The spots are a generated lattice with Visium's pitch over the middle of the image, and have no genes.
    """
    folder = fetch("visium_brain/coronal_v1/spatial")
    factors = json.loads((folder / "scalefactors_json.json").read_bytes())
    pixels, pitch = (
        Image.read(folder / "tissue_lowres_image.png").array,
        factors["spot_diameter_fullres"] / _VISIUM_DISPLAY_UM * 100,
    )
    row, column = np.indices((78, 64)).reshape(2, -1)
    xy = pitch * np.c_[column + row % 2 / 2, row * np.sqrt(3) / 2]
    xy += np.array(pixels.shape[1::-1]) / 2 / factors["tissue_lowres_scalef"] - xy.mean(axis=0)
    spots = as_cells(pd.DataFrame(xy, columns=["x", "y"]))
    spots.uns["spatial"] = {"coronal": {"images": {"lowres": np.array(pixels)}, "scalefactors": factors}}
    return spots
