"""How readily the C library hands freed memory back to the system while a fit runs."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # see mallopt(3)
_FIRST_MMAP_THRESHOLD, _MOST_MMAP_THRESHOLD = 128 << 10, 32 << 20


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Give glibc's thresholds the values that they would grow to, had a dask worker not pinned them.

    Pinned, they make every large tensor a fresh mapping, whose page faults take longer than the fit itself.
    """
    pinned = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not pinned.isdecimal() or "MALLOC_MMAP_THRESHOLD_" in os.environ or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _MOST_MMAP_THRESHOLD)
    libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MOST_MMAP_THRESHOLD)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_THRESHOLD, _FIRST_MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, int(pinned))
        libc.malloc_trim(0)
