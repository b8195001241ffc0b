"""Checks of a sparse problem's data. A kernel cannot raise an error, so the host checks before each run."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dnnl_runtime.api.engine import Engine
from dnnl_runtime.api.memory import MemoryBase
from dnnl_runtime.device import Arguments, CallLaunch, Launch
from dnnl_runtime.errors import check
from dnnl_runtime.layout import SparseDesc
from dnnl_runtime.problems import Problem, SparseMatmul, SparseReorder


class _Check(CallLaunch):
    is_blocking = True


def sparse_checks(problem: Problem, args: Arguments, engine: Engine) -> Iterator[Launch]:
    """Yield the checks that must run before the kernel. Dense problems have none."""
    if not isinstance(problem, SparseMatmul | SparseReorder):
        return

    def looking_at(name: str, test: Callable[[NDArray[Any]], None]) -> Launch:
        memory = MemoryBase.from_storage(args[name].desc, engine, args[name].storage)
        return _Check(lambda: test(memory.numpy()))

    for name in ("src", "weights"):
        if f"{name}[rows]" in args:
            yield looking_at(f"{name}[rows]", partial(check_sorted, name))
    if isinstance(problem.dst, SparseDesc) and "src" in args:
        yield looking_at("src", partial(_check_room, problem.dst))


def check_sorted(what: object, rows: NDArray[Any]) -> None:
    check((rows[:-1] <= rows[1:]).all(), f"the entries of {what} are not sorted by row")


def count_entries(dense: NDArray[Any]) -> int:
    return int(np.count_nonzero(dense != 0))


def _check_room(sparse: SparseDesc, dense: NDArray[Any]) -> None:
    count = count_entries(dense)
    check(count <= sparse.nnz, f"the matrix has {count} elements that are not zero, and {sparse} has no room for them")
