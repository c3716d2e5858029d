"""Work that must not be repeated for each section, or done all at once. Nothing here is timed."""

import anndata as ad
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import stwarp as st
from stwarp._adapters import features, matrices, sides
from stwarp._registration import channels
from stwarp._values import steps
from tissue import error, stack


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **options: calls.append(given) or function(*given, **options))
    return calls


def rebuilt(adata):
    return st.tl.align_stack(adata, library_key="section", copy=True).obsm["spatial_aligned"]


@pytest.fixture(scope="module")
def sections(atlas):
    adata = stack(atlas, [2600, 2700, 2800], n_cells=4000, genes=True)
    adata.X = sparse.csr_matrix(adata.X)
    return adata, rebuilt(adata)


@pytest.mark.parametrize("form", ["csc", "view", "backed csr", "backed csc", "lazy"])
def test_sections_share_one_matrix(sections, form, monkeypatch, tmp_path):
    adata, expected = sections[0].copy(), sections[1]
    adata.X = (
        adata.X.tocsc() if "csc" in form else da.from_array(adata.X.toarray(), 5000) if form == "lazy" else adata.X
    )
    if "backed" in form:
        adata.write_h5ad(tmp_path / "a.h5ad")
        adata = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    made, converted = (
        calls_of(monkeypatch, matrices.Values, "__init__"),
        calls_of(monkeypatch, sparse.csc_matrix, "tocsr"),
    )
    assert error(rebuilt(adata[np.ones(len(adata), bool)] if form == "view" else adata), expected) < 0.5
    assert len(made) == 1 and sum(call[0].shape == adata.shape for call in converted) == ("csc" in form)


def test_sections_whose_rows_are_mixed(sections):
    order = np.random.default_rng(0).permutation(len(sections[1]))
    assert error(rebuilt(sections[0][order]), sections[1][order]) < 2


def test_genes_read_in_small_parts_give_the_same_results(with_genes, monkeypatch):
    def results():
        moved = st.tl.transfer(source, target, "Gene3", copy=True).obs["reference_Gene3"]
        return st.get.shared_pixels(source, target).X.toarray(), st.get.pseudospots(source, target).X.toarray(), moved

    source, target = with_genes.source, with_genes.target
    st.tl.align(source, target)
    whole = results()
    monkeypatch.setattr(channels, "_VALUES_AT_ONCE", 32 * 700)
    reads = calls_of(monkeypatch, matrices.Values, "_read")
    for found, expected in zip(results(), whole, strict=True):
        np.testing.assert_array_equal(found, expected)
    assert {rows.stop - rows.start for _, rows in reads} == {700}


def test_a_flow_that_fits_share_is_integrated_once(sections, fitted, monkeypatch):
    fits = dict.fromkeys(sections[0].obs["section"], fitted[1])
    adata = st.tl.apply(sections[0], fits, library_key="section", copy=True)
    integrated = calls_of(monkeypatch, steps, "integrate")
    assert (len(st.get.transforms(adata)), len(integrated)) == (3, 1)


def test_a_fine_image_is_exact_though_few_of_its_pixels_are_mapped(fitted, monkeypatch):
    (xy, transform), pixel = (fitted[0].xy, fitted[1]), 0.5
    ramp = da.arange(14_000, dtype=np.float32, chunks=1000)[None] + da.zeros((14_000, 1), np.float32, chunks=1000)
    image = st.Image(ramp, pixel, tuple(xy.min(axis=0)))
    like = st.Image(np.zeros((1500, 1500), np.uint8), pixel, tuple(transform.apply(xy.mean(axis=0))))
    warped = transform.warp_image(image, like=like)
    mapped = calls_of(monkeypatch, st.Transform, "apply")
    columns = warped.array.compute()
    assert sum(points[..., 0].size for _, points in mapped) < 0.3 * columns.size
    expected = (transform.inverse.apply(like._centres())[..., 0] - image.origin[0]) / pixel
    assert abs(columns - expected).max() < 0.05


def test_a_lazy_table_is_fitted_by_a_sample_and_its_columns_are_found_by_name(plain, monkeypatch):
    table = pd.DataFrame({"z": 0.0, "y": plain.xy[:, 1], "x": plain.xy[:, 0]})
    monkeypatch.setattr(sides, "_MOST_POINTS", len(table) // 2)
    fitted = calls_of(monkeypatch, features, "from_points")
    assert plain.error(st.register(dd.from_pandas(table, 3), plain.target)) < 60
    assert len(fitted[0][0]) == pytest.approx(len(table) / 2, rel=0.05)
