"""Each answer is worked out by hand, or by a plain loop that shares no code with the metric."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import cKDTree

import stwarp as st
from tissue import cells, spots

IDENTITY = st.Transform.from_matrix(np.eye(3))


def test_landmark_error_beside_a_left_out_affine():
    square = np.array([[0, 0], [10, 0], [0, 10], [10, 10]])
    partners = square + [[0, 0], [0, 0], [0, 0], [3, 4]]
    table = st.metrics.landmark_error(IDENTITY, (square, partners))
    assert table["error"].tolist() == pytest.approx([0, 0, 0, 5])
    # Three corners settle a parallelogram, which misses the fourth by as much whichever is left out.
    assert table["affine_error"].tolist() == pytest.approx([5, 5, 5, 5])
    assert st.metrics.landmark_error(IDENTITY, (square[:3], partners[:3]))["affine_error"].isna().all()


def test_distortion_of_a_known_stretch_and_of_a_fit(fitted):
    sections, transform = fitted
    marks = sections.xy[:20], sections.xy[:20] * [8, -2]
    stretched = st.register(sections.xy, sections.xy * [8, -2], landmarks=marks, features="landmarks", model="affine")
    known, real = st.metrics.distortion({"known": stretched, "real": transform}).itertuples()
    assert (known.least_stretch, known.most_stretch, known.most_area) == pytest.approx((0.5, 2, 1), rel=0.03)
    assert known.folded == real.folded == 0
    assert real.most_inverse_error < 2
    areas = transform.jacobian(sections.xy)
    assert real.most_area / real.least_area == pytest.approx(areas.max() / areas.min(), rel=0.05)


def test_label_agreement_and_dice():
    adata = cells(np.zeros((6, 2)))
    adata.obs["mine"], adata.obs["theirs"] = list("aaabbb"), [*"aabbb", None]
    table = st.metrics.label_agreement(adata, None, ("mine", "theirs"))
    assert table["cells"].to_dict() == {"a": 3, "b": 2, "all": 5}
    assert table["agreement"].tolist() == pytest.approx([2 / 3, 1, 4 / 5])
    assert table["dice"].tolist() == pytest.approx([4 / 5, 4 / 5, 4 / 5])


def test_label_agreement_with_a_reference(plain):
    st.tl.align(plain.source, plain.target)
    assert st.metrics.label_agreement(plain.source, plain.target, "true_region")["agreement"]["all"] > 0.8


@pytest.fixture
def with_a_flat_gene(with_genes):
    for seed, adata in enumerate((with_genes.source, with_genes.target)):
        adata.X[:, 0] = np.random.default_rng(seed).poisson(0.03 * adata.X[:, 1:].sum(axis=1))
    return with_genes


def test_cosine_and_moran_at_matched_pixels(with_a_flat_gene):
    source, target = with_a_flat_gene.source, with_a_flat_gene.target
    st.tl.align(source, target, features="density")
    table = st.metrics.gene_similarity(source, target, size=250)
    pixels = st.get.shared_pixels(source, target, size=250)
    centres = pixels.obsm["spatial"][pixels.obs["overlap"]]
    mine, theirs = (
        np.array([adata.X[(abs(adata.obsm[key] - centre) < 125).all(axis=1)].sum(axis=0) for centre in centres])
        for adata, key in ((source, "spatial_aligned"), (target, "spatial"))
    )
    expected = [a @ b / np.sqrt((a @ a) * (b @ b)) for a, b in zip(mine.T, theirs.T, strict=True)]
    assert table["cosine"].tolist() == pytest.approx(expected, rel=1e-4)
    assert not table["patterned"]["Gene0"] and table["patterned"].iloc[1:].all() and not table["drove_fit"].any()

    shares = theirs[:, 5] / np.maximum(theirs.sum(axis=1), 1)
    shares -= shares.mean()
    nearest = cKDTree(centres).query(centres, k=7)[1][:, 1:]  # on a square grid, the tree settles ties
    assert table["moran"]["Gene5"] == pytest.approx(shares @ shares[nearest].mean(axis=1) / (shares @ shares), abs=1e-4)


def test_genes_that_drove_the_fit_do_not_judge_it(with_genes):
    source, target = with_genes.source, spots(with_genes.target, 200)
    st.tl.align(source, target)
    with pytest.raises(ValueError, match="hold_out"):
        st.metrics.gene_similarity(source, target)
    assert st.metrics.gene_similarity(source, target, genes=["Gene1"])["drove_fit"].all()
    used, held = st.metrics.hold_out(source, target, share=0.2)
    st.tl.align(source, target, features=used)
    table = st.metrics.gene_similarity(source, target)
    assert list(table.index) == held and len(held) == 6

    summed = st.get.pseudospots(source, target)
    rows = (summed.obs["overlap"] & (summed.obs["n_cells"] > 0)).to_numpy()
    a, b = (x[rows, int(held[0][4:])] / x[rows].sum(axis=1) for x in (summed.X.toarray(), target.X))
    assert table["cosine"].iloc[0] == pytest.approx(a @ b / np.sqrt((a @ a) * (b @ b)), rel=1e-4)


def stripe(types):
    """Cells on a line, the first half in one region and the second in another."""
    adata = cells(np.c_[np.arange(len(types)) ** 1.01, np.zeros(len(types))])
    adata.obs["type"], adata.obs["atlas_region"] = list(types), np.repeat(["left", "right"], len(types) // 2)
    return adata


def test_composition_and_its_distance_between_replicates():
    one, other = stripe("aaab" * 25 + "b" * 100), stripe("a" * 100 + "b" * 90 + "c" * 10)
    expected = pd.DataFrame({"a": [0.75, 0], "b": [0.25, 1]}, index=["left", "right"])
    assert st.metrics.composition(one, "type").to_dict() == expected.to_dict()
    table = st.metrics.replicate_distance(one, other, "type", draws=600)
    assert table["distance"].tolist() == pytest.approx([0.25 * 2**0.5, 0.1 * 2**0.5])

    def windows(adata):
        x, types = adata.obsm["spatial"][:, 0], adata.obs["type"].to_numpy()
        return np.array([[np.mean(types[np.argsort(abs(x - at))[:100]] == name) for name in "abc"] for at in x])

    every_pair = np.linalg.norm(windows(one)[:, None] - windows(other), axis=2).mean()
    assert table["random_distance"].tolist() == pytest.approx([every_pair] * 2, rel=0.1)


def test_entropy_rises_as_a_true_region_is_grown():
    table = st.metrics.region_entropy(stripe("a" * 100 + "b" * 100), "type", neighbours=(0, 20)).loc["left"]
    assert table["cells"].tolist() == [100, 110]
    assert table["entropy"].tolist() == pytest.approx([0, -(10 / 11 * np.log(10 / 11) + 1 / 11 * np.log(1 / 11))])
