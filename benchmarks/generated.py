"""Generated tissue, on seeds that nothing was tuned to."""

from functools import cache

import anndata as ad
import numpy as np
from scipy import sparse

import stwarp as st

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
