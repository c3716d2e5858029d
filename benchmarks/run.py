"""Time every public function and command on generated tissue: `python benchmarks/run.py [GROUP ...]`.

Needs the `bench` extra, and Linux. Prints the rows of a Markdown table: work, seconds, and GB beyond the input.
"""

import os
import subprocess
import sys
import tempfile
from functools import cache, partial

os.environ.update(TQDM_DISABLE="1", MPLBACKEND="Agg")

import anndata as ad
import dask.array as da
import dask.dataframe as dd
import nrrd
import numpy as np
import pandas as pd
import shapely
from matplotlib import pyplot
from scipy import ndimage, sparse

import peers
import stwarp as st
from measuring import measure

ATLAS = st.datasets.toy_atlas()
RNG = np.random.default_rng(99)


@cache
def section(seed, distortion=100.0):
    return st.datasets.toy_section(ATLAS, level=3300, n_cells=100_000, distortion=distortion, genes=True, rng=seed)


def multiplied(adata, times):
    xy = np.repeat(adata.obsm["spatial"].astype(np.float32), times, axis=0)
    xy += 15 * RNG.standard_normal(xy.shape, np.float32)
    return xy, np.repeat(adata.obs["true_region"].cat.codes.to_numpy(np.int16), times)


def cells(seed, times):
    adata = section(seed)[np.repeat(np.arange(100_000), times)]
    obs = adata.obs.set_axis(np.arange(adata.n_obs).astype(str))
    return ad.AnnData(sparse.csr_matrix(adata.X), obs, adata.var, obsm={"spatial": multiplied(section(seed), times)[0]})


@cache
def transform():
    return st.register(section(91), section(92))


def pairs():
    target, bent = section(92).obsm["truth"][:, [2, 1]], section(91)
    truth = bent.obsm["truth"][:, [2, 1]]
    design = np.c_[bent.obsm["spatial"], np.ones(len(truth))]
    upright = design @ np.linalg.lstsq(design, truth)[0]
    jobs = {
        "stwarp, from any pose": lambda: st.register(bent, target).apply(bent.obsm["spatial"]),
        "elastix, upright": partial(peers.elastix, upright, target),
        "ANTs, upright": partial(peers.ants, upright, target),
    }
    for name, job in jobs.items():
        error = np.median(np.linalg.norm(job() - truth, axis=1))
        measure(f"Pair of 100,000 cells, {name} (median error {error:.0f} µm)", job, 3)


def fits():
    def with_genes(seed):
        xy, regions = multiplied(section(seed), 5)
        columns = (regions[:, None] * 97 + RNG.integers(400, size=(len(xy), 100), dtype=np.int32)) % 5000
        counts = (np.ones(columns.size, np.float32), columns.ravel(), np.arange(len(xy) + 1) * 100)
        return ad.AnnData(sparse.csr_matrix(counts, (len(xy), 5000)), obsm={"spatial": xy})

    def transcripts(seed):
        xy, regions = multiplied(section(seed), 200)
        genes = regions * 4 + RNG.integers(20, size=len(xy), dtype=np.int16)
        names = pd.Categorical.from_codes(genes, [f"Gene{index}" for index in range(250)])
        return pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "gene": names})

    transform()
    for name, times in (("100,000", 1), ("10 million", 100)):
        source, target = (ad.AnnData(obsm={"spatial": multiplied(section(seed), times)[0]}) for seed in (91, 92))
        measure(f"`register`, {name} cells a side", partial(st.register, source, target), 3)
        measure(f"`tl.align`, {name} cells a side", partial(st.tl.align, source, target), 3)
        measure(f"`tl.align_atlas`, {name} cells", partial(st.tl.align_atlas, source, ATLAS, um_per_unit=1))
    measure("`tl.align`, 500,000 cells × 5,000 genes a side", partial(st.tl.align, with_genes(91), with_genes(92)))
    measure("`register`, 20 million transcripts a side", partial(st.register, transcripts(91), transcripts(92)))
    image = st.Image(ndimage.zoom(ATLAS.reference[41], 120, order=0, output=np.float32), 80 / 120)
    measure("`register`, cells to an image of 7,200 × 10,080", partial(st.register, section(91), image))


def stacks():
    for count in (10, 100):
        levels = 2800 + 20 * (np.arange(count) - count / 2)
        parts = {z: st.datasets.toy_section(ATLAS, level=z, rng=int(z)) for z in levels}
        stack, keys = ad.concat(parts, label="z", index_unique="-"), {"library_key": "z", "z_key": "z"}
        measure(f"`tl.align_stack`, {count} sections", partial(st.tl.align_stack, stack, **keys))
        measure(f"`tl.align_atlas`, {count} sections", partial(st.tl.align_atlas, stack, ATLAS, um_per_unit=1, **keys))
    measure("`pl.montage`, 100 sections", drawn(st.pl.montage, stack))
    measure("`pl.orthogonal`, 100 sections", drawn(st.pl.orthogonal, stack))
    measure("`report`, 100 sections", partial(st.report, stack, ATLAS, "report.html", key="atlas"))


def carrying():
    import SimpleITK as sitk

    fit, xy = transform(), multiplied(section(91), 100)[0].astype(float)
    field = fit.displacement()
    planes = np.moveaxis(field.array, -1, 0).copy()

    def with_scipy():
        index = ((xy - field.origin) / field.spacing).T[::-1]
        return xy + np.stack([ndimage.map_coordinates(plane, index, order=1) for plane in planes], axis=1)

    measure("`Transform.apply`, 10 million points", partial(fit.apply, xy), 3)
    measure("SciPy's `map_coordinates` on the same field", with_scipy, 2)
    measure("`Transform.jacobian`, 1 million points", partial(fit.jacobian, xy[::10]))
    part = pd.DataFrame(xy[::5], columns=["x", "y"])
    lazy = dd.from_map(lambda number: part.copy(), range(50), meta=part[:0])
    measure("`tl.apply`, 100 million transcripts, lazily", lambda: st.tl.apply(lazy, fit)["x_aligned"].mean().compute())
    shapes = pd.DataFrame({"geometry": shapely.buffer(shapely.points(xy[::50]), 5, quad_segs=3)})
    measure("`tl.apply`, 200,000 polygons", partial(st.tl.apply, shapes, fit))

    tile, low, width = RNG.integers(256, size=(2000, 2000, 3), dtype=np.uint8), xy.min(axis=0), np.ptp(xy, axis=0).max()
    for name, array in (("6,000", np.tile(tile, (3, 3, 1))), ("30,000", da.tile(da.from_array(tile), (15, 15, 1)))):
        image = st.Image(array, width / len(array), tuple(low))
        like = st.Image(array, image.spacing, tuple(fit.apply(xy[::1000]).mean(axis=0) - width / 2))
        if isinstance(array, np.ndarray):
            measure(f"`warp_image`, {name} × {name} RGB", partial(fit.warp_image, image, like=like))
            fit.inverse.save_displacement("back.nrrd")
            back = sitk.DisplacementFieldTransform(sitk.ReadImage("back.nrrd", sitk.sitkVectorFloat64))
            moving, canvas = (sitk.GetImageFromArray(array, isVector=True) for _ in range(2))
            for theirs, mine in ((moving, image), (canvas, like)):
                theirs.SetSpacing(mine.spacing)
                theirs.SetOrigin(mine.origin)
            measure("SimpleITK's `Resample` of the same", partial(sitk.Resample, moving, canvas, back))
        else:
            measure(
                f"`warp_image`, {name} × {name} RGB, to a file",
                partial(fit.warp_image(image, like=like).write, "a.tif"),
            )


def drawn(plot, *arguments, **options):
    def job():
        np.ravel(plot(*arguments, **options))[0].figure.canvas.draw()
        pyplot.close("all")

    return job


def after_the_fit():
    for name, times in (("100,000", 1), ("1 million", 10)):
        source, target = cells(91, times), cells(92, times)
        st.tl.align(source, target, features="density")
        st.tl.align_atlas(source, ATLAS, um_per_unit=1)
        marks = source.obsm["spatial"][:20], source.obsm["spatial_aligned"][:20]
        jobs = {
            "tl.transfer": partial(st.tl.transfer, source, target, "true_region"),
            "tl.roll_up": partial(st.tl.roll_up, source, ATLAS, depth=1),
            "get.transform": partial(st.get.transform, source),
            "get.volume": partial(st.get.volume, source, ATLAS, "Gene1"),
            "get.pseudospots": partial(st.get.pseudospots, source, target[:5000]),
            "get.shared_pixels": partial(st.get.shared_pixels, source, target),
            "metrics.landmark_error": partial(st.metrics.landmark_error, source, marks),
            "metrics.distortion": partial(st.metrics.distortion, source),
            "metrics.gene_similarity": partial(st.metrics.gene_similarity, source, target),
            "metrics.label_agreement": partial(st.metrics.label_agreement, source, target, "true_region"),
            "metrics.composition": partial(st.metrics.composition, source, "true_region"),
            "metrics.replicate_distance": partial(st.metrics.replicate_distance, source, source, "true_region"),
            "metrics.region_entropy": partial(st.metrics.region_entropy, source, "true_region"),
            **{
                f"pl.{p.__name__}": drawn(p, source, target)
                for p in (st.pl.alignment, st.pl.before_after, st.pl.checkerboard)
            },
            **{
                f"pl.{p.__name__}": drawn(p, source)
                for p in (st.pl.deformation, st.pl.jacobian, st.pl.weights, st.pl.convergence)
            },
            **{f"pl.{p.__name__}": drawn(p, source, ATLAS) for p in (st.pl.atlas, st.pl.plane)},
            "pl.gene": drawn(st.pl.gene, source, target, "Gene1"),
            "Picker": partial(st.Picker, source, target),
        }
        for function, job in jobs.items():
            measure(f"`{function}`, {name} cells", job)


def commands():
    def run(*arguments):
        return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)

    measure("`import stwarp`", run("-c", "import stwarp"), 3)
    measure("`stwarp --help`", run("-m", "stwarp", "--help"), 3)
    for name in ("reference", "annotation"):
        nrrd.write(f"{name}.nrrd", np.array(getattr(ATLAS, name)), {"spacings": ATLAS.spacing})
    ATLAS.structures.to_csv("structures.csv")
    atlas = "--atlas-files reference.nrrd annotation.nrrd structures.csv"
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


if __name__ == "__main__":
    groups = {group.__name__: group for group in (pairs, fits, stacks, carrying, after_the_fit, commands)}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or groups:
            groups[name]()
