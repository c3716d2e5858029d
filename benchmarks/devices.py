"""Time the main jobs on the CPU and on a card, and compare their results: `python benchmarks/devices.py`.

With STWARP_DATA set, real tissue is timed too, which takes some minutes more. The tests of devices run last.
"""

import os
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import stwarp as st


def pair(source, target):
    return lambda device: [st.register(source, target, device=device)]


def in_atlas(sections, atlas, z=None):
    return lambda device: st.register_atlas(sections, atlas, z=z, um_per_unit=1, device=device)


def generated_jobs():
    """(name, runs). Runs differ in their input, as a user's do, since a card is slower at sizes that it has not met."""
    atlas = st.datasets.toy_atlas()

    def halves(level, **options):
        return pair(*(st.datasets.toy_section(atlas, level=level, n_cells=100_000, rng=i, **options) for i in (1, 2)))

    levels = np.linspace(1400, 4400, 40)
    series = [st.datasets.toy_section(atlas, level=level, rng=index) for index, level in enumerate(levels)]
    yield "The first pair of a process", [halves(2900)]
    yield "Further pairs of 100,000 cells", [halves(level) for level in levels[5::7]]
    yield "The same, with 30 genes", [halves(level, genes=True) for level in levels[6::7]]
    yield "A section in the small atlas", [in_atlas([section], atlas) for section in series[5::7]]
    yield "40 sections in it, as one brain", [in_atlas(series, atlas, levels)]


def real_jobs():
    import real_tissue as real

    replicates = [real.points(f"merfish_replicates/S2R{number}_cells.parquet") for number in (2, 3)]
    depths, levels = real.nissl_sections()["z_um"], list(real.merfish_levels().values())
    yield "The MERFISH pair, repeated", [pair(*replicates)] * 5
    yield "A MERFISH section in the Allen atlas", [in_atlas([xy], real.atlas()) for xy in levels[8:18:2]]
    yield "660 Nissl sections in it", [in_atlas(list(map(real.nissl, range(len(depths)))), real.atlas(), depths)]


def measured(runs, device):
    """The median seconds, and every transform."""
    seconds, transforms = [], []
    for run in runs:
        began = time.perf_counter()
        transforms += run(device)
        seconds.append(time.perf_counter() - began)
    return np.median(seconds), transforms


def difference(mine, theirs):
    """The median distance in the target's units, and how many sections only one of the two refuses."""
    both = list(zip(mine, theirs, strict=True))
    kept = [(a, b, a._probes(100)) for a, b in both if not (a.quality.refused or b.quality.refused)]
    distances = np.concatenate([np.linalg.norm(a.apply(xy) - b.apply(xy), axis=1) for a, b, xy in kept])
    return np.median(distances), sum(bool(a.quality.refused) != bool(b.quality.refused) for a, b in both)


def main():
    has_card = torch.cuda.is_available()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads", has_card and torch.cuda.get_device_name())
    for name, runs in (*generated_jobs(), *(real_jobs() if "STWARP_DATA" in os.environ else ())):
        seconds, on_the_cpu = measured(runs, "cpu")
        line = f"{name:38} CPU {seconds:6.2f} s"
        if has_card:
            torch.cuda.reset_peak_memory_stats()
            seconds, on_the_card = measured(runs, "cuda")
            distance, disputed = difference(on_the_cpu, on_the_card)
            line += f"   card {seconds:6.2f} s, {torch.cuda.max_memory_allocated() / 1e9:.1f} GB"
            line += f"   {distance:.3f} µm apart, {disputed} refused by one alone"
        print(line, flush=True)


if __name__ == "__main__":
    main()
    raise SystemExit(pytest.main([str(Path(__file__).parents[1] / "tests/test_devices.py")]))
