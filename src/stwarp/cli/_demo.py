"""Both main jobs on generated tissue, checked against the known answer."""

from pathlib import Path

import numpy as np
from anndata import AnnData
from matplotlib.figure import Figure

import stwarp as st
from stwarp._files.writing import whole_or_nothing


def _positions(section: AnnData, key: str) -> np.ndarray:
    return np.asarray(section.obsm[key])


def _median_error(section: AnnData, key: str, truth: np.ndarray) -> float:
    return float(np.median(np.linalg.norm(_positions(section, key) - truth, axis=1)))


def run(folder: Path) -> None:
    atlas = st.datasets.toy_atlas()
    section = st.datasets.toy_section(atlas, tilt=4, rng=1)
    reference = st.datasets.toy_section(atlas, tilt=4, distortion=0, rng=2)
    print(f"Generated two sections of {section.n_obs:,} cells. The first is bent by 80 µm; both lie at random angles.")

    st.tl.align(section, reference)
    # The reference is not bent, so its slide positions are an affine function of the true ones.
    known, wanted = (np.c_[_positions(adata, "truth")[:, 1:], np.ones(adata.n_obs)] for adata in (reference, section))
    on_reference = wanted @ np.linalg.lstsq(known, _positions(reference, "spatial"), rcond=None)[0]
    print(f"Section to section: median error {_median_error(section, 'spatial_aligned', on_reference):.0f} µm")

    st.tl.align_atlas(section, atlas)
    right = np.mean(np.asarray(section.obs["atlas_region"], str) == np.asarray(section.obs["true_region"], str))
    error = _median_error(section, "atlas", _positions(section, "truth"))
    print(f"Section to atlas:   median error {error:.0f} µm; {right:.0%} of cells get their true region")

    with whole_or_nothing(folder) as draft:
        draft.mkdir()
        section.write_h5ad(draft / "section.h5ad")
        figures = {name: Figure(figsize=(8, 6), layout="constrained") for name in ("alignment", "atlas")}
        st.pl.alignment(section, reference, ax=figures["alignment"].subplots())
        st.pl.atlas(section, atlas, ax=figures["atlas"].subplots())
        for name, figure in figures.items():
            figure.savefig(draft / f"{name}.png", dpi=130)
    print(f"Wrote section.h5ad, alignment.png and atlas.png to {folder}")
