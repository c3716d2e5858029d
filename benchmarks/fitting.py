"""Fits of pairs, stacks and brains."""

from functools import partial

import anndata as ad
import numpy as np
import pandas as pd
from scipy import ndimage, sparse

import peers
import stwarp as st
from generated import ATLAS, RNG, multiplied, section, transform
from measuring import drawn, measure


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
    sections = [part.obsm["spatial"] for part in parts.values()]
    measure("`register_stack`, 100 sections", partial(st.register_stack, sections))
    measure("`get.transforms`, 100 sections", partial(st.get.transforms, stack, "atlas"))
    measure("`pl.montage`, 100 sections", drawn(st.pl.montage, stack))
    measure("`pl.orthogonal`, 100 sections", drawn(st.pl.orthogonal, stack))
    measure("`report`, 100 sections", partial(st.report, stack, ATLAS, "report.html", key="atlas"))
    parts = {z: st.datasets.toy_section(ATLAS, level=z, n_cells=200_000, genes=True, rng=int(z)) for z in levels[::4]}
    stack = ad.concat(parts, label="z", index_unique="-")
    name = "25 sections, 5 million cells × 30 genes"
    measure(f"`tl.align_stack`, {name}", partial(st.tl.align_stack, stack, **keys))
    measure(f"`tl.align_atlas`, {name}", partial(st.tl.align_atlas, stack, ATLAS, um_per_unit=1, **keys))
