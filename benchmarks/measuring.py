"""Time and peak memory. Memory is read from Linux's /proc."""

import ctypes
import gc
import re
import time
from pathlib import Path

import numpy as np
from matplotlib import pyplot


def _gigabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def measure(name, job, repeats=1):
    """Print the least time, and the most memory beyond what was in use before. Returns the time."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, seconds = _gigabytes("VmRSS"), []
    for _ in range(repeats):
        began = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - began)
    print(f"| {name} | {min(seconds):.3g} | {_gigabytes('VmHWM') - before:.2f} |", flush=True)
    return min(seconds)


def drawn(plot, *arguments, **options):
    def job():
        np.ravel(plot(*arguments, **options))[0].figure.canvas.draw()
        pyplot.close("all")

    return job
