"""The one way in which kernels are compiled and spread over threads.

Kernels that call each other share a file: numba's cache does not notice a changed callee elsewhere.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy.typing as npt

Array = npt.NDArray[Any]

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")


def kernel(function: F) -> F:
    """Compile on first call, without the GIL, and keep the machine code for the next process."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # No writable folder, as in a read-only container.
        compiled.enable_caching()
    return cast(F, compiled)


def in_threads(work: Callable[[T], R], items: Iterable[T], threads: int) -> list[R]:
    """Map in order. numba's own thread pool aborts when forked or entered from two threads."""
    if threads == 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
