"""Dot products within lanes: each 32-bit word of `a` and `b` holds several terms, whose products add to one sum."""

from __future__ import annotations

from dnnl_cpu_numba.ir.vector import Vector


def of_bytes(total: Vector, a: Vector, b: Vector) -> Vector:
    """Four u8 times four s8, with VNNI. Sums wrap around and never saturate."""
    name = total.fn.call(total.type, f"x86.avx512.vpdpbusd.{32 * total.lanes}", total.typed, a.typed, b.typed)
    return Vector(total.fn, name, total.element, total.lanes)


def of_shorts(total: Vector, a: Vector, b: Vector) -> Vector:
    """Two s16 times two s16, on any machine. On x86, LLVM makes pmaddwd of it."""
    left, right = (each.reinterpreted("i16").cast("sext", "i32") for each in (a, b))
    even, odd = ((left * right).shuffle(range(first, left.lanes, 2)) for first in (0, 1))
    return total + (even + odd)


def of_bf16(total: Vector, a: Vector, b: Vector) -> Vector:
    """Two bf16 times two bf16, with AVX-512 BF16. Subnormal numbers count as zero."""
    pairs = (each.reinterpreted("bfloat").typed for each in (a, b))
    name = total.fn.call(total.type, f"x86.avx512bf16.dpbf16ps.{32 * total.lanes}", total.typed, *pairs)
    return Vector(total.fn, name, total.element, total.lanes)
