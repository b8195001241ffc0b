"""A new kind of device, with memory of its own and one primitive. `Board` stands for your hardware's driver."""

from __future__ import annotations

import itertools
import weakref
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dnnl_runtime import DeviceError, MemoryDesc, plugin

DNNL_INTERFACE = 1


class Matrix(NamedTuple):
    """Row-major f32, from a byte of a buffer on."""

    handle: int
    offset: int
    dims: tuple[int, ...]


class Board:
    """Buffers by handle, and one command."""

    LARGEST_BUFFER = 1 << 30

    def __init__(self) -> None:
        self.buffers: dict[int, np.ndarray] = {}
        self._handles = itertools.count()

    def allocate(self, nbytes: int) -> int:
        self.buffers[handle := next(self._handles)] = np.empty(nbytes, np.uint8)
        return handle

    def multiply(self, *matrices: Matrix) -> None:
        a, b, product = (np.ndarray(dims, np.float32, self.buffers[handle], at) for handle, at, dims in matrices)
        np.matmul(a, b, out=product)


class BoardStorage(plugin.Storage):
    def __init__(self, board: Board, nbytes: int) -> None:
        self.board, self.nbytes, self.handle = board, nbytes, board.allocate(nbytes)
        weakref.finalize(self, board.buffers.pop, self.handle)

    def read(self, offset: int, out: np.ndarray) -> None:
        out[:] = self.board.buffers[self.handle][offset : offset + out.size]

    def write(self, offset: int, data: np.ndarray) -> None:
        self.board.buffers[self.handle][offset : offset + data.size] = data


class Abacus(plugin.Device):
    kind, name = "abacus", "Simulated board"

    def __init__(self) -> None:
        self.board = Board()

    def allocate(self, nbytes: int) -> BoardStorage:
        if nbytes > Board.LARGEST_BUFFER:
            raise DeviceError(f"the board cannot allocate {nbytes:,} bytes")
        return BoardStorage(self.board, nbytes)


class BoardMatmul(plugin.Implementation[plugin.Matmul]):
    name, device_kind, family, rank = "abacus:matmul", "abacus", plugin.Matmul, plugin.Rank.TUNED

    def plan(self, problem: plugin.Matmul, device: Abacus) -> MatmulPlan:
        plugin.require(problem.bias is None, "adds no bias")
        problem = problem.resolve(src="abx", weights="abx", dst="abx")
        for name, desc in problem.arguments.items():
            plugin.require(desc.same_layout(MemoryDesc(desc.dims, "f32")), f"{name} is {desc}, not row-major f32")
        return MatmulPlan(problem, device.board)


@dataclass(frozen=True)
class MatmulPlan(plugin.Plan[plugin.Matmul], plugin.Kernel):
    """There is nothing to compile, so the plan is its own kernel."""

    board: Board

    def build(self) -> plugin.Kernel:
        return self

    def bind(self, args: plugin.Arguments) -> plugin.Launch:
        operands = [args[name] for name in ("src", "weights", "dst")]  # The launch keeps their storage alive.
        return plugin.CallLaunch(
            lambda: self.board.multiply(*(Matrix(a.storage.handle, a.byte_offset, a.desc.dims) for a in operands))
        )


@plugin.hookimpl
def dnnl_devices() -> list[plugin.Device]:
    return [Abacus()]


@plugin.hookimpl
def dnnl_implementations() -> list[plugin.Implementation]:
    return [BoardMatmul()]
