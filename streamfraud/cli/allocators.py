"""Sets up the memory allocators so that a daemon's resident memory follows what it really holds.

By default, Arrow's pool and each thread's malloc arena keep what they once needed, and malloc
raises the size from which it maps a block on its own. Over days, memory then only ever rises.
"""

import ctypes
import os
import platform

# The parameters of glibc's mallopt, each with the variable by which a user may set it instead.
_SETTINGS = {
    "MALLOC_ARENA_MAX": (-8, 1),
    "MALLOC_MMAP_THRESHOLD_": (-3, 2**20),
    "MALLOC_TRIM_THRESHOLD_": (-1, 2**22),
}


def keep_memory_flat() -> None:
    """Call it before pyarrow is imported, and before any thread starts."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if platform.libc_ver()[0] == "glibc":
        for name, setting in _SETTINGS.items():
            if name not in os.environ:
                ctypes.CDLL(None).mallopt(*setting)
