"""Time and memory of pair fits on large generated inputs: python benchmarks/scale.py"""

import time
import tracemalloc

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

import stwarp as st


def report(name, source, target):
    tracemalloc.start()
    began = time.perf_counter()
    st.register(source, target, device="cpu")
    seconds, peak = time.perf_counter() - began, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{name:45}{seconds:6.1f} s {peak / 1e9:5.2f} GB of arrays beyond the input", flush=True)


def main():
    rng, atlas = np.random.default_rng(0), st.datasets.toy_atlas()
    sections = [st.datasets.toy_section(atlas, n_cells=100_000, rng=seed) for seed in (1, 2)]

    def multiplied(section, times):
        xy = np.repeat(section.obsm["spatial"].astype(np.float32), times, axis=0)
        xy += 15 * rng.standard_normal(xy.shape, np.float32)
        return xy, np.repeat(atlas.ids_at(section.obsm["truth"]).astype(np.int16), times)

    def with_genes(section):
        xy, regions = multiplied(section, 5)
        columns = (regions[:, None] * 97 + rng.integers(400, size=(len(xy), 100), dtype=np.int32)) % 5000
        counts = (np.ones(columns.size, np.float32), columns.ravel(), np.arange(len(xy) + 1) * 100)
        return ad.AnnData(sparse.csr_matrix(counts, (len(xy), 5000)), obsm={"spatial": xy})

    def transcripts(section):
        xy, regions = multiplied(section, 200)
        genes = regions * 4 + rng.integers(20, size=len(xy), dtype=np.int16)
        names = pd.Categorical.from_codes(genes, [f"Gene{index}" for index in range(250)])
        return pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "gene": names})

    st.register(*sections, device="cpu")
    report("100,000 cells a side", *sections)
    report("10 million cells a side", *(multiplied(section, 100)[0] for section in sections))
    report("500,000 cells × 5,000 genes a side", *map(with_genes, sections))
    report("20 million transcripts of 250 genes a side", *map(transcripts, sections))


if __name__ == "__main__":
    main()
