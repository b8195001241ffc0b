"""Intel AMX instructions, which work on eight tile registers of 16 x 16 32-bit words each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from dnnl_cpu_numba.ir.builder import Builder
from dnnl_cpu_numba.ir.index import Int
from dnnl_cpu_numba.ir.pointer import Pointer
from dnnl_cpu_numba.ir.vector import Vector

SIDE = 16
_ROW_BYTES = 64
_PRODUCTS = {"bf16": "tdpbf16ps", "u8": "tdpbusd", "s8": "tdpbssd"}
# The operand of ldtilecfg: palette 1, then each register's bytes per row as a 16-bit number, then its row count.
_CONFIGURATION = [1, *[0] * 15, *[_ROW_BYTES, 0] * 8, *[0] * 16, *[SIDE] * 8, *[0] * 8]


@contextmanager
def configured(v: Builder) -> Iterator[None]:
    """Configure the tile registers for one job, then restore any configuration that the thread had before.

    Other libraries rely on that. llama.cpp configures each thread only once, and would end with SIGILL if it found the
    registers released.
    """
    configuration, found = (v.stack(len(_CONFIGURATION), "i8") for _ in range(2))
    v.call("void", "x86.sttilecfg", ("ptr", str(found)))
    configuration.store(Vector.constant(v, _CONFIGURATION, "i8"))
    v.call("void", "x86.ldtilecfg", ("ptr", str(configuration)))
    yield
    v.call("void", "x86.tilerelease")
    for _ in v.when(v.compare(0, "<", found.to("i64")[0])):  # The palette comes first, and is 0 if there was none.
        v.call("void", "x86.ldtilecfg", ("ptr", str(found)))


def zero(v: Builder, register: int) -> None:
    v.call("void", "x86.tilezero", _named(register))


def load(register: int, first: Pointer, stride: Int, *, streams: bool = False) -> None:
    """Load a tile register. `stride` is in bytes, and `streams` hints that the data need not stay in the L1 cache."""
    first.fn.call("void", "x86.tileloaddt164" if streams else "x86.tileloadd64", *_transfer(register, first, stride))


def store(register: int, first: Pointer, stride: int) -> None:
    first.fn.call("void", "x86.tilestored64", *_transfer(register, first, stride))


def add_product(v: Builder, total: int, a: int, b: int, dtype: str) -> None:
    """Add a @ b to `total`, all of them register numbers. `dtype` is a's type; b is bf16 if a is, and else s8."""
    v.call("void", f"x86.{_PRODUCTS[dtype]}", *map(_named, (total, a, b)))


def _named(register: int) -> tuple[str, str]:
    return "i8", str(register)


def _transfer(register: int, first: Pointer, stride: Int) -> list[tuple[str, str]]:
    return [_named(register), ("ptr", str(first)), ("i64", str(stride))]
