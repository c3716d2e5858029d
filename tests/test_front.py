"""The package as a new user meets it: import, demo, plots and tutorials."""

import runpy
import subprocess
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from matplotlib import pyplot

import stwarp as st
from stwarp.cli import main
from tissue import brightfield, stain

TUTORIALS = sorted((Path(__file__).parents[1] / "tutorials").glob("*.py"))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def test_import_loads_nothing_heavy():
    code = "import sys, stwarp, stwarp.cli; print(*{'torch', 'numpy', 'anndata'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
    assert all(getattr(st, name) for name in st.__all__)


def test_demo_writes_to_a_new_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("stwarp_demo").mkdir()
    main(["demo"])
    errors = [
        float(line.split("error ")[1].split()[0]) for line in capsys.readouterr().out.splitlines() if "error" in line
    ]
    assert len(errors) == 2
    assert max(errors) < 80
    assert sorted(path.name for path in Path("stwarp_demo_2").iterdir()) == [
        "alignment.png",
        "atlas.png",
        "section.h5ad",
    ]
    assert "atlas_region" in ad.read_h5ad("stwarp_demo_2/section.h5ad").obs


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


@pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)
def test_tutorial_runs(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path))
    assert pyplot.get_fignums()
