"""The same answer however the data arrives, and a prompt, harmless error when it cannot be used."""

import subprocess
import sys
import textwrap

import anndata as ad
import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as some
from scipy import sparse

import stwarp as st
from stwarp._adapters import results
from tissue import cells, error, rotation

SAME = 12  # µm, a third of the finest pixel


@some.composite
def arrivals(draw, xy):
    """Positions in another guise, and the rows of it that are those of `xy`."""
    rng = np.random.default_rng(draw(some.integers(0, 9)))
    unit = draw(some.sampled_from([1, 1e-3, 1 / 0.2125]))
    moved = (xy * [draw(some.sampled_from([1, -1])), 1]) @ rotation(draw(some.integers(0, 359)))
    moved += draw(some.sampled_from([0, 5e7]))
    extras = [
        moved[:: draw(some.sampled_from([50, 10**6]))],
        moved[: draw(some.integers(0, 5))] + 1e9,
        np.array([[np.nan, 0], [np.inf, -np.inf]])[: draw(some.integers(0, 2))],
    ]
    order = rng.permutation(len(xy) + sum(map(len, extras)))
    values = unit * np.concatenate([moved, *extras])[order]
    kind = draw(some.sampled_from(["float32", "int", "table", "z"]))
    if kind == "float32":
        values = values.astype(np.float32)
    elif kind == "int" and unit >= 1 and np.isfinite(values).all():
        values = np.rint(values).astype(int)
    adata = cells(np.c_[values, rng.random(len(values))] if kind == "z" else values)
    if kind == "table":
        adata.obsm["spatial"] = pd.DataFrame(values[:, ::-1], adata.obs_names, ["Y_centroid", "X_centroid"])
    elif draw(some.booleans()):
        adata.obs_names = ["twin"] * adata.n_obs
    return adata[:] if draw(some.booleans()) else adata, np.argsort(order)[: len(xy)], np.isfinite(values).all(axis=1)


@pytest.fixture(scope="module")
def lopsided(fitted):
    """With a part cut off both sides, so that a mirror image shows."""
    sections = fitted[0]
    source, target = (
        a.obsm["spatial"][a.obsm["truth"][:, 1:].sum(axis=1) < 6800] for a in (sections.source, sections.target)
    )
    return source, target, st.register(source, target).apply(source)


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=30)
@given(some.data())
def test_a_pair_gives_the_same_answer(lopsided, data):
    source, target, expected = lopsided
    adata, rows, is_finite = data.draw(arrivals(source))
    st.tl.align(adata, target)
    assert error(adata.obsm["spatial_aligned"][rows], expected) < SAME
    np.testing.assert_array_equal(np.isfinite(adata.obsm["spatial_aligned"]).all(axis=1), is_finite)
    assert st.get.transform(adata).quality.overlap > 0.9


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=6)
@given(some.data())
def test_an_atlas_gives_the_same_regions(fitted, atlas, data):
    source = fitted[0].source
    adata, rows, is_finite = data.draw(arrivals(source.obsm["spatial"]))
    st.tl.align_atlas(adata, atlas, plane="coronal")
    assert np.mean(adata.obs["atlas_region"].to_numpy(str)[rows] == source.obs["true_region"].to_numpy(str)) > 0.8
    assert not adata.obs["atlas_region_id"].to_numpy()[~is_finite].any()


def test_a_backed_file_gives_the_same_answer_and_is_not_changed(with_genes, tmp_path):
    with_genes.source.write_h5ad(tmp_path / "a.h5ad")
    before, backed = (tmp_path / "a.h5ad").read_bytes(), ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    for adata in (backed, with_genes.source):
        st.tl.align(adata, with_genes.target)
    np.testing.assert_array_equal(backed.obsm["spatial_aligned"], with_genes.source.obsm["spatial_aligned"])
    assert (tmp_path / "a.h5ad").read_bytes() == before


def test_no_call_changes_global_state(with_genes, atlas, tmp_path):
    def state():
        random = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()  # noqa: NPY002
        of_torch = torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()
        return random, of_torch, np.geterr(), matplotlib.rcParams.copy(), matplotlib.get_backend()

    before, source, target = state(), with_genes.source, with_genes.target
    st.tl.align(source, target)
    st.tl.align_atlas(source, atlas, um_per_unit=1)
    st.metrics.region_entropy(source, "true_region")
    st.pl.atlas(source, atlas)
    st.report(source, target, tmp_path / "a.html")
    assert state() == before


def test_an_interrupt_leaves_the_object_as_it_was(plain, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(results.Outcome, "record", interrupt)
    with pytest.raises(KeyboardInterrupt):
        st.tl.align(plain.source, plain.target)
    assert (set(plain.source.obsm), list(plain.source.obs), plain.source.uns) == (
        {"spatial", "truth"},
        ["true_region"],
        {},
    )


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_input_past_a_limit_is_refused_before_memory_is_taken(tmp_path):
    script = """
        import resource, numpy as np, pytest, tifffile, stwarp as st
        atlas = st.datasets.toy_atlas()
        section = st.datasets.toy_section(atlas)
        st.tl.align_atlas(section, atlas, um_per_unit=1)
        resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
        vast, same = st.Image(np.broadcast_to(np.uint8(0), (10**5, 10**5))), st.Transform.from_matrix(np.eye(3))
        with open("a.nrrd", "w") as file:
            file.write("NRRD0004\\ntype: uint8\\ndimension: 3\\nsizes: 9000 9000 9000\\nencoding: gzip\\n\\n")
        with open("s.csv", "w") as file:
            file.write("id,acronym\\n1,a\\n")
        files = {"reference": "a.nrrd", "annotation": "a.nrrd", "structures": "s.csv"}
        for message, call in {
            "limit of 4,000,000,000": lambda: same.warp_image(vast),
            "100,000,000 pixels": lambda: same.displacement(vast),
            "1,000,000,000 pixels": lambda: atlas.annotate(st.get.transform(section), vast),
            "limit of 200,000,000": lambda: st.get.volume(section, atlas, spacing=1),
            "`resolution` must lie": lambda: st.register(section, section, settings=st.Settings(resolution=0.01)),
            "limit is 4,000,000,000": lambda: st.Atlas.from_files(**files),
        }.items():
            with pytest.raises(ValueError, match=message):
                call()
        with pytest.raises(MemoryError):
            np.ones(4 << 30, np.uint8)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_unsorted_sparse_counts_give_the_dense_result_and_stay_as_they_were(with_genes):
    source, target = with_genes.source, with_genes.target
    dense = st.register(source, target).apply(with_genes.xy)
    backwards = sparse.csr_matrix(source.X[:, ::-1].astype(np.int32))
    source.X = sparse.csr_matrix(
        (backwards.data, source.n_vars - 1 - backwards.indices, backwards.indptr), source.shape
    )
    before = source.X.data.copy(), source.X.indices.copy()
    assert error(st.register(source, target).apply(with_genes.xy), dense) < 1
    np.testing.assert_array_equal((source.X.data, source.X.indices), before)
