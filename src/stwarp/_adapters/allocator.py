"""How readily the C library hands freed memory back to the system while a fit runs."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import parent_process
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # see mallopt(3)
_FIRST_MMAP_THRESHOLD, _MOST_MMAP_THRESHOLD = 128 << 10, 32 << 20


def _pinned_threshold() -> int | None:
    """glibc reads the variable as a process starts. dask also sets it, to no effect, in the workers' parent."""
    pinned = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not pinned.isdecimal() or "MALLOC_MMAP_THRESHOLD_" in os.environ or platform.libc_ver()[0] != "glibc":
        return None
    # A worker may have written its title over the record of its first environment.
    was_read = parent_process() or b"MALLOC_TRIM_THRESHOLD_=" in Path("/proc/self/environ").read_bytes()
    return int(pinned) if was_read else None


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Give glibc's thresholds the values that they would grow to, had a dask worker not pinned them.

    Pinned, they make every large tensor a fresh mapping, whose page faults take longer than the fit itself.
    """
    if (pinned := _pinned_threshold()) is None:
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _MOST_MMAP_THRESHOLD)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MOST_MMAP_THRESHOLD)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_THRESHOLD, _FIRST_MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, pinned)
        libc.malloc_trim(0)
