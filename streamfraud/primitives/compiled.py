"""The decorators that compile every numba kernel, and a thread pool to run kernels in.

Kernels that call each other share a file: numba's cache does not notice a changed callee elsewhere.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy.typing as npt
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros as trailing_zeros
from numba.extending import intrinsic, register_jitable

Array = npt.NDArray[Any]

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")


_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F, **options: bool) -> F:
    """Compile on first call, without the GIL, and keep the machine code for the next process."""
    compiled = numba.njit(**_OPTIONS | options)(function)
    with suppress(RuntimeError):  # No writable folder, as in a read-only container.
        compiled.enable_caching()
    return cast(F, compiled)


def lean_kernel(function: F) -> F:
    """Compile a kernel that allocates no array. Without reference counts it is faster."""
    return kernel(function, _nrt=False)


def inner(function: F) -> F:
    """Compile a function that only kernels call, and that allocates no array.

    It gets no Python wrapper, and is compiled once per argument type, not once per constant passed.
    """
    return cast(F, register_jitable(_nrt=False, **_OPTIONS)(function))


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Has the processor start to fetch the byte at this offset in an array. It need not exist."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        number = ir.IntType(32)
        address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [arguments[1]])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])  # Read, keep, data.
        return context.get_dummy_value()

    return types.void(array, types.int64), generate


@inner
def prefetch_row(array: Array, row: int) -> None:
    for offset in range(0, array.strides[0], 64):
        prefetch(array, row * array.strides[0] + offset)


def in_threads(work: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """Map `work` over `items`, in order. numba's own pool aborts on a fork or a second caller."""
    if threads == 1 or len(items) < 2:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
