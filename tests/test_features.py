import tracemalloc

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import stwarp as st
from tissue import Sections, brightfield, cells, error, rotation, spots, stain

CLOSE = 45  # µm; density alone leaves more on sections this sparse


def test_shared_genes_are_used_and_beat_density(with_genes):
    by_genes = st.register(with_genes.source, with_genes.target)
    assert by_genes.quality.features == "expression"
    assert with_genes.error(by_genes) < CLOSE
    assert with_genes.error(by_genes) < with_genes.error(st.register(with_genes.xy, with_genes.target_xy))


@pytest.mark.parametrize("form", ["csr", "csc", "backed", "backed dense", "layer", "lower case", "shuffled"])
def test_the_form_of_the_matrix_does_not_matter(with_genes, form, tmp_path):
    source, options = with_genes.source.copy(), {}
    if form in ("csr", "csc", "backed"):
        source.X = sparse.csc_matrix(source.X) if form == "csc" else sparse.csr_array(source.X)
    if form.startswith("backed"):
        source.write_h5ad(tmp_path / "source.h5ad")
        source = ad.read_h5ad(tmp_path / "source.h5ad", backed="r")
    if form == "layer":
        source.layers["counts"], source.X, options = (
            source.X.astype(np.uint16),
            0 * source.X,
            {"layer": ("counts", None)},
        )
    if form == "lower case":
        source.var_names = source.var_names.str.lower()
    if form == "shuffled":
        source = source[:, ::-1].copy()
    st.tl.align(source, with_genes.target, **options)
    assert (
        error(source.obsm["spatial_aligned"], st.register(with_genes.source, with_genes.target).apply(with_genes.xy))
        < 1
    )


def test_counts_stored_once_for_each_molecule_are_summed(with_genes):
    source, counts = with_genes.source.copy(), sparse.csr_matrix(with_genes.source.X.astype(int))
    columns, ends = np.repeat(counts.indices, counts.data), np.r_[0, counts.data.cumsum()][counts.indptr]
    source.X = sparse.csr_matrix((np.ones(len(columns)), columns, ends), counts.shape)
    fits = [st.register(adata, with_genes.target) for adata in (source, with_genes.source)]
    assert error(*(fit.apply(with_genes.xy) for fit in fits)) < 0.05


def test_matrices_are_not_changed(with_genes):
    with_genes.source.X = sparse.csr_matrix(with_genes.source.X)
    before = with_genes.source.X.toarray(), with_genes.target.X.copy()
    st.register(with_genes.source, with_genes.target)
    np.testing.assert_array_equal(with_genes.source.X.toarray(), before[0])
    np.testing.assert_array_equal(with_genes.target.X, before[1])


def test_batch_effects_scaling_and_a_small_shared_panel(with_genes):
    source = with_genes.source[:, :6].copy()
    logged = np.log1p(source.X * np.random.default_rng(0).uniform(0.2, 5, 6))
    source.X = logged - logged.mean(axis=0)
    assert with_genes.error(st.register(source, with_genes.target)) < 1.3 * CLOSE


def test_no_shared_genes_falls_back_on_density_and_says_so(with_genes):
    with_genes.source.var_names = "other " + with_genes.source.var_names
    assert st.register(with_genes.source, with_genes.target).quality.features == "density"


def test_a_sparse_matrix_is_never_made_dense(plain):
    rng, genes = np.random.default_rng(0), 5000
    for adata in (plain.source, plain.target):
        regions = adata.obs["true_region"].astype(str).map(lambda name: int.from_bytes(name.encode()) % 97).to_numpy()
        columns = regions[:, None] * 50 + rng.integers(50, size=(adata.n_obs, 10))
        starts = np.arange(adata.n_obs + 1) * 10
        adata.uns["counts"] = sparse.csr_matrix((np.ones(columns.size), columns.ravel(), starts), (adata.n_obs, genes))
    source, target = (cells(a.obsm["spatial"], X=a.uns["counts"]) for a in (plain.source, plain.target))
    tracemalloc.start()
    transform = st.register(source, target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert plain.error(transform) < CLOSE
    assert peak < source.n_obs * genes * 4 / 2


@pytest.mark.parametrize(
    "features", ["true_region", "depth", "embedding", ["gene1", "Gene2", "Gene7"], ["true_region", "Gene3"]]
)
def test_columns_embeddings_and_genes(with_genes, features):
    for adata in (with_genes.source, with_genes.target):
        adata.obs["depth"] = np.where(np.arange(adata.n_obs) % 9, np.sqrt(adata.X[:, 0]) + 1e6, np.nan)
        adata.obsm["embedding"] = np.log1p(adata.X[:, :5])
    assert with_genes.error(st.register(with_genes.source, with_genes.target, features=features)) < 1.5 * CLOSE


def test_clusters_named_differently_in_each_section(with_genes):
    with_genes.source.obs["true_region"] = (
        with_genes.source.obs["true_region"].cat.rename_categories(str.lower).cat.codes
    )
    assert with_genes.error(st.register(with_genes.source, with_genes.target, features="true_region")) < 1.5 * CLOSE


def test_unrelated_zones_are_refused_though_they_could_be_bent_to_look_alike(with_genes):
    for seed, section in enumerate((with_genes.source, with_genes.target)):
        xy = section.obsm["spatial"]
        centres = np.random.default_rng(seed).choice(xy, 7)
        section.obs["zone"] = np.linalg.norm(xy[:, None] - centres, axis=2).argmin(axis=1).astype(str)
    oval = np.linalg.norm(with_genes.truth - [3300, 2400], axis=1) < 1900
    with pytest.raises(st.AlignmentError, match="by zone"):
        st.register(with_genes.source[oval], with_genes.target, features="zone")


def test_spots_by_genes(atlas):
    sections = Sections.of(atlas, genes=True)
    assert sections.error(st.register(spots(sections.source), spots(sections.target))) < CLOSE
    assert sections.error(st.register(spots(sections.source), sections.target)) < CLOSE
    by_totals = st.register(spots(sections.source), sections.target_xy)
    assert by_totals.quality.features == "total counts and density"
    assert sections.error(by_totals) < 2 * CLOSE


def test_spots_by_their_stored_image_whose_fiducials_do_not_attract(plain, atlas):
    def slide(shift):
        image = np.pad(brightfield(stain(atlas)), ((60 + shift, 60 - shift), (60, 60), (0, 0)), constant_values=232)
        for row in (14, 20, -20, -14):
            image[row : row + 3, 10:-10:5] = image[10:-10:5, row : row + 3] = 40
        lattice = spots(plain.target)
        lattice.obsm["spatial"] += 20 * np.array([60, 60 + shift])
        lattice.uns["spatial"] = {"a": {"images": {"lowres": image}, "scalefactors": {"tissue_lowres_scalef": 1 / 20}}}
        return lattice

    source, target = slide(0), slide(12)
    st.tl.align(source, target)
    assert st.get.transform(source).quality.features == "image"
    assert error(source.obsm["spatial_aligned"], target.obsm["spatial"]) < 10


def test_a_bare_lattice_is_refused(plain):
    with pytest.raises(st.AlignmentError, match="the source are a lattice"):
        st.register(spots(plain.source), plain.target)


def test_transcripts_with_and_without_gene_names(with_genes):
    cell, gene = np.nonzero(with_genes.source.X)
    cell, gene = (np.repeat(index, with_genes.source.X[cell, gene].astype(int)) for index in (cell, gene))
    xy = with_genes.xy[cell] + np.random.default_rng(0).normal(0, 25, (len(cell), 2))
    table = pd.DataFrame(
        {"feature_name": with_genes.source.var_names[gene], "y_location": xy[:, 1], "x_location": xy[:, 0]}
    )
    assert with_genes.error(st.register(table, with_genes.target)) < CLOSE
    assert with_genes.error(st.register(table.drop(columns="feature_name"), with_genes.target)) < 3 * CLOSE


IMAGES = {
    "dark grey float": lambda grey: grey,
    "dark 16-bit": lambda grey: (grey * 4000 + 100).astype(np.uint16),
    "light grey": lambda grey: (250 - 200 * grey).astype(np.uint8),
    "H&E": brightfield,
    "H&E padded with black": lambda grey: np.pad(brightfield(grey), ((0, 60), (0, 90), (0, 0))),
    "H&E padded with white": lambda grey: np.pad(brightfield(grey), ((0, 60), (0, 90), (0, 0)), constant_values=255),
    "RGBA": lambda grey: np.dstack([brightfield(grey), np.full(grey.shape, 255, np.uint8)]),
    "five channels": lambda grey: np.dstack([grey, 900 * grey**2, np.sqrt(grey), 0 * grey, grey * (1 - grey)]),
}


@pytest.mark.parametrize("kind", IMAGES)
def test_points_to_an_image(plain, atlas, kind):
    transform = st.register(plain.source, st.Image(IMAGES[kind](stain(atlas))))
    assert error(20 * transform.apply(plain.xy), plain.truth) < 1.4 * CLOSE


def test_an_image_to_points(plain, atlas):
    transform = st.register(st.Image(stain(atlas), spacing=20), plain.source)
    assert plain.error(transform.inverse) < 1.4 * CLOSE


def test_images_across_stains_and_grids_without_a_half_pixel_shift(plain, atlas):
    source = st.Image(np.rot90(brightfield(stain(atlas, pixel=5.0))), spacing=5, origin=(100, -40))
    transform = st.register(source, st.Image(stain(atlas, pixel=30.0)[:, ::2], spacing=(60, 30)), model="similarity")
    xy = plain.truth @ rotation(-90).T + [100, 6715 - 40]
    assert error(transform.apply(xy), plain.truth) < 10


def test_an_image_mask_leaves_a_blot_out(plain, atlas):
    image, mask = brightfield(stain(atlas)), np.ones((240, 336), bool)
    image[40:150, 30:130], mask[40:150, 30:130] = (20, 0, 60), False
    assert plain.error(st.register(plain.source, st.Image(image, 20), mask=(None, mask))) < 1.6 * CLOSE


@pytest.mark.parametrize(("array", "message"), [(np.ones((99, 99)), "blank"), (np.eye(5), "too small")])
def test_useless_images_are_named(plain, array, message):
    with pytest.raises(ValueError, match=message):
        st.register(plain.source, st.Image(array))


@pytest.mark.parametrize("centre", [(2300, 2000), (1500, 2500)])
def test_a_small_field_is_found_by_its_genes(atlas, centre):
    both = Sections.of(atlas, genes=True, n_cells=100_000)
    inside = abs(both.truth - centre).max(axis=1) < 300  # an eighth as wide as the reference
    transform = st.register(both.source[inside], both.target)
    assert error(transform.apply(both.xy[inside]), both.truth[inside]) < CLOSE


def test_a_gene_must_match_itself_but_a_column_of_numbers_need_not(with_genes):
    source, target = with_genes.source, with_genes.target
    source.X = np.roll(source.X, 7, axis=1)
    with pytest.raises(st.AlignmentError, match="by expression"):
        st.register(source, target)
    for section in (source, target):
        section.obsm["scores"] = np.log1p(section.X)
    assert with_genes.error(st.register(source, target, features="scores")) < CLOSE
