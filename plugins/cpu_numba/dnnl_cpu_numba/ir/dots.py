"""Dot products within lanes: each 32-bit word of `a` and `b` holds several terms, whose products add to one sum."""

from __future__ import annotations

from dnnl_cpu_numba.ir.shuffles import joined
from dnnl_cpu_numba.ir.vector import Vector


def of_bytes(total: Vector, a: Vector, b: Vector) -> Vector:
    """Add the products of four u8 of `a` and four s8 of `b` to each lane, with VNNI. Sums wrap and never saturate."""
    name = total.fn.call(total.type, f"x86.avx512.vpdpbusd.{32 * total.lanes}", total.typed, a.typed, b.typed)
    return Vector(total.fn, name, total.element, total.lanes)


def of_signed_bytes(total: Vector, a: Vector, b: Vector) -> Vector:
    """Add the products of four s8 of `a` and four s8 of `b` to each lane, with Arm's sdot."""
    left, right = (each.reinterpreted("i8") for each in (a, b))
    name = total.fn.call(
        total.type, f"aarch64.neon.sdot.{total.suffix}.{left.suffix}", total.typed, left.typed, right.typed
    )
    return Vector(total.fn, name, total.element, total.lanes)


def pairs_of_bytes(a: Vector, b: Vector) -> Vector:
    """Sum two u8 x s8 products into each s16, with x86's pmaddubsw. The caller must rule out saturation."""
    names = {128: "ssse3.pmadd.ub.sw.128", 256: "avx2.pmadd.ub.sw", 512: "avx512.pmaddubs.w.512"}
    return _pairs(names, a.reinterpreted("i8"), b.reinterpreted("i8"), "i16")


def pairs_of_shorts(a: Vector, b: Vector) -> Vector:
    """Sum two s16 x s16 products into each s32, with x86's pmaddwd."""
    names = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}
    return _pairs(names, a.reinterpreted("i16"), b.reinterpreted("i16"), "i32")


def in_order(total: Vector) -> Vector:
    """Pass an accumulator through an optimization barrier, or LLVM would reorder a tile's steps and spill registers."""
    fn = total.fn
    register = "w" if fn.isa.arch == "aarch64" else "v"
    parts = [
        (fn.value(f'call {x.type} asm sideeffect "", "={register},0"({x})'), x.lanes) for x in _in_registers(total)
    ]
    return joined([Vector(fn, name, total.element, lanes) for name, lanes in parts])


def _pairs(names: dict[int, str], a: Vector, b: Vector, element: str) -> Vector:
    parts = []
    for x, y in zip(_in_registers(a), _in_registers(b), strict=True):
        name = a.fn.call(f"<{x.lanes // 2} x {element}>", f"x86.{names[_bits(x)]}", x.typed, y.typed)
        parts.append(Vector(a.fn, name, element, x.lanes // 2))
    return joined(parts)


def _in_registers(x: Vector) -> list[Vector]:
    features = x.fn.isa.features
    widest = 512 if "avx512bw" in features else 256 if "avx2" in features else 128
    return x.split(x.lanes // max(_bits(x) // widest, 1))


def _bits(integers: Vector) -> int:
    return integers.lanes * int(integers.element[1:])


def of_shorts(total: Vector, a: Vector, b: Vector) -> Vector:
    """Add two s16 x s16 products to each lane, on any CPU. On x86, LLVM turns this into pmaddwd."""
    left, right = (each.reinterpreted("i16").cast("sext", "i32") for each in (a, b))
    even, odd = ((left * right).shuffle(range(first, left.lanes, 2)) for first in (0, 1))
    return total + (even + odd)


def of_bf16(total: Vector, a: Vector, b: Vector) -> Vector:
    """Add two bf16 x bf16 products to each lane, with AVX-512 BF16. Subnormal numbers count as zero."""
    pairs = (each.reinterpreted("bfloat").typed for each in (a, b))
    name = total.fn.call(total.type, f"x86.avx512bf16.dpbf16ps.{32 * total.lanes}", total.typed, *pairs)
    return Vector(total.fn, name, total.element, total.lanes)


def to_bf16(x: Vector) -> Vector:
    """Convert 16 floats to the bits of bf16, with AVX-512 BF16. Subnormal numbers become zero."""
    name = x.fn.call("<16 x bfloat>", "x86.avx512bf16.cvtneps2bf16.512", x.typed)
    return Vector(x.fn, name, "bfloat", x.lanes).reinterpreted("i16")
