"""The one Numba function: it starts the workers on Numba's threads, without the GIL."""

from __future__ import annotations

import contextlib
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

_WORDS_PER_LINE = 8


@intrinsic  # type: ignore[untyped-decorator]
def _call(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call the function at an address with a tuple of 64-bit words."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        words = [builder.extract_value(values[1], position) for position in range(len(arguments))]
        function_type = ir.FunctionType(ir.VoidType(), [word.type for word in words])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), words)

    return numba.void(address, arguments), lower


@numba.njit(parallel={"prange": True, "numpy": False}, nogil=True)  # type: ignore[untyped-decorator]
def run_workers(worker_address: int, steps: int, count: int, workers: int) -> int:
    row = count + 2 * _WORDS_PER_LINE  # Rows a prefetched pair of lines apart do not disturb each other.
    counters = np.zeros((workers + 1) * row, np.int64)
    for worker in numba.prange(workers):
        _call(worker_address, (steps, count, np.int64(counters.ctypes.data), row, np.int64(worker), workers))
    return int(counters[0])  # Keeps the array alive until the workers have left.


with contextlib.suppress(RuntimeError):  # Raised where no folder is writable.
    run_workers.enable_caching()
