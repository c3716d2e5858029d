"""Check each device that is present against the CPU, and time the main jobs on it: `python benchmarks/devices.py`.

With STWARP_DATA set, real tissue is timed too, which takes some minutes more.
"""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import stwarp as st


def median_seconds(job, repeats):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - began)
    return np.median(seconds)


def generated_jobs():
    """(name, job, repeats)"""
    atlas = st.datasets.toy_atlas()
    section = partial(st.datasets.toy_section, atlas)
    levels = np.linspace(1400, 4400, 40)
    series = [section(level=level, rng=index) for index, level in enumerate(levels)]
    yield "pair, 100,000 cells", partial(st.register, *(section(n_cells=100_000, rng=i) for i in (1, 2))), 5
    yield "pair, 30 genes", partial(st.register, *(section(n_cells=100_000, genes=True, rng=i) for i in (1, 2))), 5
    yield "atlas, one section", partial(st.register_atlas, series[20:21], atlas, um_per_unit=1), 3
    yield "atlas, 40 sections", partial(st.register_atlas, series, atlas, z=levels, um_per_unit=1), 1


def real_jobs():
    import real_tissue as real

    replicates = [real.points(f"merfish_replicates/S2R{number}_cells.parquet") for number in (2, 3)]
    place, depths = partial(st.register_atlas, atlas=real.atlas(), um_per_unit=1), real.nissl_sections()["z_um"]
    yield "MERFISH pair (H100 goal 0.15 s)", partial(st.register, *replicates), 5
    yield "Allen atlas, one section (0.5 s)", partial(place, [real.merfish_levels()[6400]]), 3
    yield "Nissl series (20 s)", partial(place, list(map(real.nissl, range(len(depths)))), z=depths), 1


def main():
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    print(f"{torch.get_num_threads()} threads", *(torch.cuda.get_device_name() for _ in devices[1:]), sep="; ")
    for name, job, repeats in (*generated_jobs(), *(real_jobs() if "STWARP_DATA" in os.environ else ())):
        times = (f"{device} {median_seconds(partial(job, device=device), repeats):6.2f} s " for device in devices)
        print(f"{name:34}", *times, flush=True)


if __name__ == "__main__":
    main()
    raise SystemExit(pytest.main([str(Path(__file__).parents[1] / "tests/test_devices.py")]))
