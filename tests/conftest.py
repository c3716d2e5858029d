import os
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

import stwarp as st
from tissue import Sections

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--require-data", action="store_true", help="fail, not skip, without STWARP_DATA")


@pytest.fixture(scope="session")
def data(request):
    folder = os.environ.get("STWARP_DATA")
    if not folder or not Path(folder).is_dir():
        give_up = pytest.fail if request.config.getoption("--require-data") else pytest.skip
        give_up("STWARP_DATA does not name the folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def atlas():
    return st.datasets.toy_atlas()


@pytest.fixture
def plain(atlas):
    """Two sections with positions alone."""
    return Sections.of(atlas)


@pytest.fixture
def with_genes(atlas):
    return Sections.of(atlas, genes=True, n_cells=6000)


@pytest.fixture(scope="session")
def fitted(atlas):
    """Two sections and the transform between them. Tests must not change these."""
    sections = Sections.of(atlas)
    return sections, st.register(sections.source, sections.target)
