"""The package as a new user meets it: import, demo and tutorials."""

import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import anndata as ad
import pandas as pd
import pytest
from matplotlib import pyplot

import stwarp as st
from stwarp.cli import main

ROOT = Path(__file__).parents[1]
ATLAS_TUTORIAL = ROOT / "tutorials/4_atlas_regions.py"
OTHER_TUTORIALS = sorted(set((ROOT / "tutorials").glob("*.py")) - {ATLAS_TUTORIAL})


def test_import_loads_nothing_heavy():
    code = "import sys, stwarp, stwarp.cli; print(*{'torch', 'numpy', 'anndata'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
    assert all(getattr(st, name) for name in st.__all__)


@pytest.mark.skipif(sys.platform != "linux", reason="torch uses GNU OpenMP on Linux alone")
@pytest.mark.parametrize(("chosen", "spins"), [({}, 3000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_a_commands_threads_wait_briefly_unless_the_user_has_chosen(chosen, spins, tmp_path):
    variables = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    variables |= chosen | {"OMP_DISPLAY_ENV": "verbose"}
    command = [sys.executable, "-m", "stwarp", "align", "absent.csv", "absent.csv", "-o", "out.csv"]
    shown = subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown.stderr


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


@pytest.fixture
def allen_cache(data, tmp_path, monkeypatch):
    """A cache in which the Allen atlas is already present."""
    folder = tmp_path / "cache/allen_ccf_2017"
    folder.mkdir(parents=True)
    (folder / "annotation_25.nrrd").symlink_to(data.resolve() / "allen_ccf/annotation_25.nrrd")
    (folder / "ara_nissl_50.nrrd").symlink_to(data.resolve() / "allen_ccf/ara_nissl_50_derived.nrrd")
    structures = pd.read_csv(data / "allen_ccf/structures.csv", dtype=str, keep_default_na=False)
    structures.to_json(folder / "structure_graph_1.json", orient="records")
    monkeypatch.setenv("STWARP_CACHE", str(folder.parent))
    monkeypatch.setenv("STWARP_DATA", str(data.resolve()))


@pytest.mark.parametrize("path", OTHER_TUTORIALS, ids=lambda path: path.stem)
def test_tutorial_runs(path, allen_cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path))
    assert pyplot.get_fignums()


def test_the_atlas_tutorial_labels_a_published_hemisphere(allen_cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = runpy.run_path(str(ATLAS_TUTORIAL))
    assert pyplot.get_fignums()
    obs = st.tl.roll_up(made["section"], made["atlas"], regions=["CA1", "DG", "TH", "PIR"], copy=True).obs
    for label, region in {"CA1sp": "CA1", "DG_A": "DG", "THl": "TH", "PIR2": "PIR"}.items():
        assert (obs["atlas_group"][obs["Tissue_Symbol"] == label] == region).mean() > 0.75


def test_every_public_name_is_in_the_api_reference_with_keyword_only_options():
    reference = (ROOT / "docs/api.md").read_text()
    for module in (st.tl, st.get, st.pl, st.metrics, st.datasets):
        assert f"automodule:: {module.__name__}" in reference
        for function in (getattr(module, name) for name in module.__all__):
            positional = [p for p in inspect.signature(function).parameters.values() if p.kind != p.KEYWORD_ONLY]
            assert function.__doc__ and len(positional) <= 3
    assert all(name in reference for name in dir(st) if name != "__version__")


def test_imports_go_down_the_architecture_pages_table():
    rows = [
        line.split("|")[1] for line in (ROOT / "docs/architecture.md").read_text().splitlines() if line[:3] == "| `"
    ]
    depth = {name: number for number, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}
    depth |= {"_errors": 99, "_extras": 99}
    for path in (ROOT / "src/stwarp").rglob("*.py"):
        own = re.sub("^_register_.*", "_register", path.relative_to(ROOT / "src/stwarp").parts[0].removesuffix(".py"))
        for other in re.findall(r"from stwarp(?:\.| import )(\w+)", path.read_text()) if own[:2] != "__" else ():
            assert other == own or depth[re.sub("^_register_.*", "_register", other)] > depth[own], (path, other)


def test_a_missing_extra_is_named():
    code = "import sys, stwarp; sys.modules['anywidget'] = None; stwarp.Picker"
    assert "[picker] extra" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
