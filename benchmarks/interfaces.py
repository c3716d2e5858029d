"""SpatialData, files, cohorts and the command line."""

import operator
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import distributed
import nrrd
import numpy as np
import pandas as pd
import shapely
import spatialdata as sd
from geopandas import GeoDataFrame
from scipy import ndimage

import stwarp as st
from generated import ATLAS, RNG, cells, multiplied, section, transform
from measuring import drawn, measure
from stwarp import cli
from stwarp._files.cell_tables import write_cells


def _store(seed, times):
    """Outlines of cells with their table, 20 transcripts for each, a label image and a stain."""
    table, side = cells(seed, times), 2000 if times == 1 else 12_000
    xy = table.obsm.pop("spatial").astype(float)
    table.obs["region"], table.obs["id"] = pd.Categorical(["cells"]).repeat(len(xy)), np.arange(len(xy))
    molecules = pd.DataFrame(multiplied(section(seed), 20 * times)[0], columns=["x", "y"])
    molecules["gene"] = pd.Categorical.from_codes(RNG.integers(30, size=len(molecules)), table.var_names)
    pixel, low = np.ptp(xy, axis=0).max() / (side - 1), xy.min(axis=0)
    ids = np.zeros((side, side), np.uint32)
    ids[tuple(((xy - low) / pixel).astype(int).T[::-1])] = 1 + np.arange(len(xy))
    ids, axes = ndimage.maximum_filter(ids, 3), ("x", "y")

    def placed():
        matrix = [[pixel, 0, low[0]], [0, pixel, low[1]], [0, 0, 1]]
        return {"transformations": {"global": sd.transformations.Affine(matrix, axes, axes)}, "scale_factors": [2, 2]}

    models, outlines = sd.models, GeoDataFrame(geometry=shapely.buffer(shapely.points(xy), 5, quad_segs=3))
    sd.SpatialData(
        shapes={"cells": models.ShapesModel.parse(outlines)},
        points={"transcripts": models.PointsModel.parse(molecules, feature_key="gene", npartitions=times)},
        labels={"ids": models.Labels2DModel.parse(ids, dims=("y", "x"), chunks=1024, **placed())},
        images={"stain": models.Image2DModel.parse(np.uint8(200) * (ids > 0)[None], chunks=1024, **placed())},
        tables={"table": models.TableModel.parse(table, region="cells", region_key="region", instance_key="id")},
    ).write(f"{seed}_{times}.zarr")
    return sd.read_zarr(f"{seed}_{times}.zarr")


def spatial_data():
    for name, times in (("100,000", 1), ("1 million", 10)):
        sdata, target = _store(91, times), section(92)
        jobs = {
            f"`tl.align` of its {element}": partial(st.tl.align, sdata, target, element=element, copy=True)
            for element in ("transcripts", "ids", "stain")
        }
        jobs |= {
            "`tl.align` of its cells": partial(st.tl.align, sdata, target, element="cells"),
            "`pl.alignment`": drawn(st.pl.alignment, sdata, target),
            "`tl.transfer`": partial(st.tl.transfer, sdata, target, "true_region"),
            "`tl.apply` to all its elements": partial(st.tl.apply, sdata, transform()),
            "writing it with all the results": partial(sdata.write, f"aligned_{times}.zarr"),
            "`tl.align_atlas`": partial(st.tl.align_atlas, sdata, ATLAS, element="cells", um_per_unit=1),
        }
        for work, job in jobs.items():
            measure(f"SpatialData of {name} cells, {work}", job)


def _atlas_files(zoom):
    for name in ("reference", "annotation"):
        volume = ndimage.zoom(getattr(ATLAS, name), zoom, order=0)
        nrrd.write(f"{name}.nrrd", volume, {"spacings": np.divide(ATLAS.spacing, zoom)}, compression_level=1)
    ATLAS.structures.to_csv("structures.csv")
    return {"reference": "reference.nrrd", "annotation": "annotation.nrrd", "structures": "structures.csv"}


def files():
    fit = transform()
    measure("`Transform.save`", partial(fit.save, "fit.npz"))
    measure("`Transform.load`", partial(st.Transform.load, "fit.npz"))
    measure("`Transform.save_displacement`", partial(fit.save_displacement, "field.nrrd"))
    for zoom in (1, 6):
        name, paths = f"{ATLAS.annotation.size * zoom**3:,} voxels", _atlas_files(zoom)
        measure(f"`Atlas.from_files`, {name}", partial(st.Atlas.from_files, **paths))
        atlas = st.Atlas.from_files(**paths)
        measure(f"The first `register_atlas`, {name}", partial(st.register_atlas, [section(91)], atlas, um_per_unit=1))
    placed = st.register_atlas([section(91)], ATLAS, um_per_unit=1)[0]
    low, high = np.quantile(section(91).obsm["spatial"], [0, 1], axis=0)
    for side in (1000, 10_000):
        name, pixels = f"{side:,} × {side:,}", RNG.integers(256, size=(side, side, 3), dtype=np.uint8)
        image = st.Image(pixels, (high - low).max() / side, tuple(low))
        measure(f"`Image.write`, {name} RGB", partial(image.write, "image.tif"))
        measure(f"`Image.read`, {name} RGB, to pixels", lambda: np.asarray(st.Image.read("image.tif").array))
        measure(f"`Atlas.annotate`, {name}", partial(ATLAS.annotate, placed, image))


def _all_done(*arguments, **options):
    table = st.align_cohort(*arguments, **options)
    assert (table["status"] == "done").all(), set(table["message"])


def cohorts():
    paths = [f"{number}.h5ad" for number in range(100)]
    for number, path in enumerate(paths):
        st.datasets.toy_section(ATLAS, level=3300, rng=200 + number).write_h5ad(path)
    target = section(92)
    # A cluster leaves its workers' settings in the environment, which would slow the commands that are timed later.
    with (
        patch.dict(os.environ),
        distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client,
    ):
        st.align_cohort(paths[:4], target, "warm", client=client)
        for count, name, into in ((10, "pairs", target), (100, "pairs", target), (30, "sections in the atlas", ATLAS)):
            run = partial(_all_done, paths[:count], into, um_per_unit=1)
            measure(f"`align_cohort`, {count} {name}, in turn", partial(run, f"here_{count}"))
            measure(f"`align_cohort`, {count} {name}, on two workers", partial(run, f"there_{count}", client=client))
    measure("`align_cohort`, resumed with all 30 done", partial(run, "here_30"))


def commands():
    def run(*arguments):
        return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)

    measure("`import stwarp`", run("-c", "import stwarp"), 3)
    measure("`stwarp --help`", run("-m", "stwarp", "--help"), 3)
    atlas = "--atlas-files " + " ".join(_atlas_files(1).values())
    for name, times in (("100,000", 1), ("2 million", 20)):
        for seed in (91, 92):
            table = pd.DataFrame(multiplied(section(seed), times)[0], columns=["x", "y"])
            table.to_csv(f"{seed}.csv", index_label="cell_id")
        for line in (
            "align 91.csv 92.csv -o a.csv --transform a.npz --overwrite",
            "apply a.npz 91.csv -o a.parquet --overwrite",
            "stack 91.csv 92.csv -o a.csv --overwrite",
            f"atlas 91.csv {atlas} -o a.h5ad --overwrite",
            f"report a.h5ad {atlas} -o a.html --overwrite",
            f"cohort 91.csv 92.csv {atlas} -o cohort",
        ):
            measure(f"`stwarp {line.split()[0]}`, CSV files of {name} cells", run("-m", "stwarp", *line.split()))
    jobs = [run("-m", "stwarp", "atlas", "91.csv", *atlas.split(), "-o", f"{name}.h5ad") for name in "bc"]
    with ThreadPoolExecutor() as pool:
        measure("The same `stwarp atlas`, two at once", lambda: list(pool.map(operator.call, jobs)))
    molecules = pd.DataFrame(multiplied(section(91), 200)[0], columns=["global_x", "global_y"])
    genes = pd.Categorical.from_codes(RNG.integers(30, size=len(molecules)), section(91).var_names)
    write_cells("molecules.csv", [molecules.assign(gene=genes)])
    apply = partial(cli.main, ["apply", "a.npz", "molecules.csv", "-o", "molecules.parquet"])
    measure("`stwarp apply`, CSV file of 20 million transcripts, after start-up", apply)
    measure("`stwarp demo`", run("-m", "stwarp", "demo"))
