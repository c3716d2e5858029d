import json
import os
import platform
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import anndata as ad
import dask
import numpy as np
import pytest

import stwarp as st
from stwarp._adapters.devices import run_on
from stwarp._jobs.job import Job
from stwarp._jobs.running import finished
from stwarp.cli import main
from tissue import brightfield, cells, stain

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def paths(atlas, tmp_path_factory):
    """Three sections, noise, and a broken file, each under the name that a vendor would give it."""
    folder = tmp_path_factory.mktemp("cohort")
    sections = {f"s{seed}": st.datasets.toy_section(atlas, rng=seed, n_cells=8000) for seed in range(3)}
    sections |= {"noise": cells(np.random.default_rng(0).uniform(0, 4000, (8000, 2))), "broken": sections["s0"]}
    for name, adata in sections.items():
        (folder / name).mkdir()
        adata.write_h5ad(folder / name / "cells.h5ad")
    os.truncate(folder / "broken/cells.h5ad", 999)
    return [folder / name / "cells.h5ad" for name in sections]


@contextmanager
def two_workers():
    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "dashboard_address": None}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with two_workers() as client:
        yield client


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="counts the page faults of glibc's allocator")
def test_a_worker_reuses_memory_while_it_fits_and_its_parent_always_does(client):
    def page_faults():
        import resource

        def work(device, progress):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            for _ in range(200):
                np.ones(1 << 17)
            return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

        return run_on("cpu", "", work), work(None, None)

    during, after = client.submit(page_faults).result()
    assert max(during, *page_faults()) < after / 10


def test_a_cluster_gives_the_serial_results(paths, atlas, client, tmp_path):
    serial = st.align_cohort(paths, atlas, tmp_path / "serial", um_per_unit=1, plane="coronal")
    parallel = st.align_cohort(paths, atlas, tmp_path / "parallel", client=client, um_per_unit=1, plane="coronal")
    assert serial["status"].tolist() == parallel["status"].tolist() == ["done"] * 3 + ["refused", "failed"]
    assert "cut off" in parallel["message"]["broken_cells"]
    for name in serial["output"].dropna():
        one, other = (ad.read_h5ad(tmp_path / folder / name).obsm["atlas"] for folder in ("serial", "parallel"))
        assert np.median(np.linalg.norm(one - other, axis=1)) < 1
    st.report(tmp_path / "parallel", atlas, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.index("noise_cells") < page.index("s0_cells") and page.count("<img") == 3


def test_a_killed_worker_costs_no_other_result(paths, plain, tmp_path):
    class Fatal(distributed.WorkerPlugin):
        def setup(self, worker):
            run = Job.run
            Job.run = lambda job, target: os._exit(1) if job.name == "s1_cells" else run(job, target)

    with two_workers() as client:  # not the shared ones, because dask's `restart` can hang
        client.register_plugin(Fatal())
        table = st.align_cohort(paths[:3], plain.target, tmp_path, client=client)
    assert table["status"].tolist() == ["done", "failed", "done"]
    assert "worker died" in table["message"]["s1_cells"]


def test_a_finished_job_is_not_held_for_a_dying_worker_to_lose(client):
    statuses = finished([SimpleNamespace(name=f"job{number}", run=len) for number in range(3)], "target", client)
    first, _ = next(statuses)[0], next(statuses)
    deadline = time.monotonic() + 10
    while any(key.startswith(first.name) for key in list(client.cluster.scheduler.tasks)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert [status for _, status in statuses] == [len("target")]


def test_an_interrupted_run_resumes_and_changed_options_run_again(paths, plain, tmp_path, monkeypatch):
    run, fitted = Job.run, []

    def counted(job, target):
        fitted.append(job.name)
        if len(fitted) == 2:
            raise KeyboardInterrupt
        return run(job, target)

    monkeypatch.setattr(Job, "run", counted)
    with pytest.raises(KeyboardInterrupt):
        st.align_cohort(paths[:3], plain.target, tmp_path)
    assert st.align_cohort(paths[:3], plain.target.copy(), tmp_path)["status"].eq("done").all()
    assert fitted == ["s0_cells", "s1_cells", "s1_cells", "s2_cells"]
    st.align_cohort(paths[:3], plain.target, tmp_path, model="affine")
    assert len(fitted) == 7


def test_files_of_the_users_are_never_replaced(paths, plain):
    with pytest.raises(FileExistsError, match="is an input"):
        st.align_cohort(paths[:1], plain.target, paths[0].parent)
    with pytest.raises(TypeError, match="stifness"):
        st.align_cohort(paths, plain.target, paths[0].parent / "new", stifness=2)
    assert list(paths[0].parent.iterdir()) == [paths[0]]


def test_the_command_line_reaches_a_scheduler(paths, atlas, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    st.Image(brightfield(stain(atlas)), 20).write("he.tif")
    arguments = ["cohort", "he.tif", str(paths[1]), "--reference", str(paths[0]), "-o", "out"]
    with distributed.get_task_stream(client) as stream:
        assert main([*arguments, "--scheduler", client.scheduler.address]) == 0
    assert len(stream.data) == 2
    assert json.loads(Path("out/he.status.json").read_text())["output"] == "he.npz"
    assert main(["report", "out", "--reference", str(paths[0]), "-o", "report.html"]) == 0
