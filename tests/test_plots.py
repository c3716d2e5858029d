import anndata as ad
import numpy as np
import pytest
from matplotlib import pyplot

import stwarp as st
from tissue import brightfield, stack, stain


def picture(ax):
    return np.ma.filled(ax.images[0].get_array().astype(float), np.nan)


def value_at(ax, xy):
    left, right, bottom, top = ax.images[0].get_extent()
    values = picture(ax)
    return values[
        int((xy[1] - top) / (bottom - top) * len(values)), int((xy[0] - left) / (right - left) * values.shape[1])
    ]


def disagreement(ax):
    return np.abs(picture(ax)[..., 0] - picture(ax)[..., 2]).sum() / (1 - picture(ax)[..., 1]).sum()


@pytest.mark.parametrize("kind", ["points", "image"])
def test_alignment_plot_shows_disagreement_as_colour(plain, atlas, kind):
    reference = plain.target if kind == "points" else st.Image(brightfield(stain(atlas)), 20)
    st.tl.align(plain.source, reference)

    def colour():
        picture = st.pl.alignment(plain.source, reference).images[0].get_array()
        return np.abs(picture[..., 0] - picture[..., 2]).sum() / (1 - picture[..., 1]).sum()

    aligned = colour()
    plain.source.obsm["spatial_aligned"] += 1500
    assert colour() > 1.1 * aligned


def test_atlas_plot_names_the_regions_drawn(plain, atlas):
    st.tl.align_atlas(plain.source, atlas, um_per_unit=1)
    ax = pyplot.subplots()[1]
    assert st.pl.atlas(plain.source, atlas, depth=1, ax=ax) is ax
    assert {text.get_text() for text in ax.get_legend().get_texts()} == {"rind", "core"}
    assert ax.get_title().startswith("Coronal at 2")
    assert ax.yaxis_inverted()


def test_each_stage_agrees_better_than_the_one_before(plain):
    st.tl.align(plain.source, plain.target, um_per_unit=1)
    before, affine, after = st.pl.before_after(plain.source, plain.target)
    assert disagreement(before) > disagreement(affine) > disagreement(after)
    assert after.get_aspect() == 1
    assert after.artists[0].txt_label.get_text() == "1 mm"


def test_a_checkerboard_takes_squares_from_both_images(atlas):
    grey = stain(atlas)
    source, target = st.Image(np.rot90(brightfield(grey)), 20), st.Image(grey, 20)
    colours = picture(st.pl.checkerboard(source, target, transform=st.register(source, target), squares=4))
    side = max(colours.shape) // 4
    hue = np.ptp(colours, axis=2)
    assert hue[side + 2 : 2 * side - 2, side + 2 : 2 * side - 2].max() < 1e-3
    assert hue[side + 2 : 2 * side - 2, 2 * side + 2 : 3 * side - 2].mean() > 0.1


def test_the_grid_the_jacobian_and_the_history_are_those_of_the_fit(fitted):
    transform = fitted[1]
    vertices = np.concatenate([path.vertices for path in st.pl.deformation(transform).collections[0].get_paths()])
    vertices = vertices[np.isfinite(vertices).all(axis=1)]
    assert np.ptp(vertices, axis=0) == pytest.approx(np.ptp(fitted[0].truth, axis=0), rel=0.05)
    drawn = 2 ** np.nanquantile(picture(st.pl.jacobian(transform)), [0.01, 0.99])
    assert drawn == pytest.approx(transform.quality.area_range, rel=0.05)
    moves = [line for line in st.pl.convergence(transform).lines if line.get_marker() == "o"]
    assert moves[-1].get_ydata()[-1] == pytest.approx(transform.quality.last_step)


def test_weights_show_a_hole_as_background(plain):
    hole = plain.truth.mean(axis=0) + [900, 0]
    source = plain.source[np.linalg.norm(plain.truth - hole, axis=1) > 600].copy()
    st.tl.align(source, plain.target)
    ax = st.pl.weights(source)
    assert value_at(ax, hole) == pytest.approx([0.95] * 3, abs=0.03)
    assert value_at(ax, hole - [1800, 0]) == pytest.approx([0.34, 0.71, 0.91], abs=0.1)


def test_a_gene_looks_alike_on_both_sides(with_genes):
    for adata in (with_genes.source, with_genes.target):
        adata.var_names = ["$x_{" if name == "Gene3" else name for name in adata.var_names]
    st.tl.align(with_genes.source, with_genes.target)
    panels = st.pl.gene(with_genes.source, with_genes.target, "$x_{")
    both = np.array([picture(panel).ravel() for panel in panels])
    assert np.corrcoef(both[:, np.isfinite(both).all(axis=0)])[0, 1] > 0.7
    panels[0].figure.canvas.draw()


def test_views_of_a_stack(atlas):
    levels = [3000, 2200, 2600, 3400]
    adata = stack(atlas, levels)
    st.tl.align_atlas(adata, atlas, library_key="section", z_key="z", um_per_unit=1, plane="coronal")
    assert [text.get_text() for text in st.pl.montage(adata).texts] == ["cut/1", "cut/2", "cut/0", "cut/3"]
    lines = st.pl.plane(adata, atlas).collections[0].get_segments()
    assert [line[:, 0].mean() for line in lines] == pytest.approx(levels, abs=80)
    coronal, sagittal, _ = st.pl.orthogonal(adata, atlas)
    assert (coronal.get_title(), sagittal.get_title()) == ("Coronal", "Sagittal")
    assert value_at(sagittal, (2600, 2400)).mean() < 0.9
    st.tl.align_stack(adata, library_key="section", z_key="z")
    assert [ax.get_title() for ax in st.pl.orthogonal(adata, key="spatial_aligned")] == [
        "x and y",
        "x and z",
        "z and y",
    ]
    with pytest.raises(ValueError, match="3 panels"):
        st.pl.orthogonal(adata, ax=pyplot.subplots(1, 2)[1])


def test_a_missing_fit_is_named(plain):
    with pytest.raises(KeyError, match=r"Run st\.tl\.align"):
        st.pl.jacobian(ad.AnnData(shape=(3, 0)))
