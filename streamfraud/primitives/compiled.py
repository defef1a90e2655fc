"""The one way in which kernels are compiled and spread over threads.

Kernels that call each other share a file: numba's cache does not notice a changed callee elsewhere.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy.typing as npt
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from numba.extending import register_jitable

Array = npt.NDArray[Any]

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")


_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F, **options: bool) -> F:
    """Compile on first call, without the GIL, and keep the machine code for the next process."""
    compiled = numba.njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # No writable folder, as in a read-only container.
        compiled.enable_caching()
    return cast(F, compiled)


def lean_kernel(function: F) -> F:
    """A kernel that makes no array. It counts no references, so it compiles and runs faster."""
    return kernel(function, _nrt=False)


def inner(function: F) -> F:
    """A function that only kernels call, and that makes no array.

    It gets no entry from Python, and is compiled once for an integer, not once for each constant.
    """
    return cast(F, register_jitable(_nrt=False, **_OPTIONS)(function))


def in_threads(work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Map in order. numba's own thread pool aborts when forked or entered from two threads."""
    if threads == 1 or len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
