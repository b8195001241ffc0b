"""Shuffles that move lanes between several vectors."""

from __future__ import annotations

from collections.abc import Sequence

from dnnl_cpu_numba.ir.vector import Vector


def joined(parts: Sequence[Vector]) -> Vector:
    """Concatenate 2**n vectors of equal length.

    LLVM splits the result again, and interleaves the parts' instructions.
    """
    if len(parts) == 1:
        return parts[0]
    low, high = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


def transpose(rows: Sequence[Vector]) -> list[Vector]:
    """Transpose a square matrix that has one vector for each row. Missing rows count as zero."""
    lanes = rows[0].lanes
    square = [*rows, *[rows[0].like(0)] * (lanes - len(rows))]
    size = lanes // 2
    while size:  # Swap the off-diagonal blocks of this size, then of half that.
        upper = [lane - size + lanes if lane & size else lane for lane in range(lanes)]
        lower = [lane + lanes if lane & size else lane + size for lane in range(lanes)]
        for row in range(lanes):
            if not row & size:
                top, bottom = square[row], square[row + size]
                square[row], square[row + size] = top.shuffle(upper, bottom), top.shuffle(lower, bottom)
        size //= 2
    return square


def lane_sums(vectors: Sequence[Vector]) -> Vector:
    """Lane i of the result is the sum of the lanes of vector i; missing vectors count as zero."""
    lanes = vectors[0].lanes
    level = [*vectors, *[vectors[0].like(0)] * (lanes - len(vectors))]
    while size := len(level) // 2:
        upper = [lane - size + lanes if lane & size else lane for lane in range(lanes)]
        lower = [lane + lanes if lane & size else lane + size for lane in range(lanes)]
        level = [a.shuffle(upper, b) + a.shuffle(lower, b) for a, b in zip(level[:size], level[size:], strict=True)]
    return level[0]


def interleave(parts: Sequence[Vector]) -> Vector:
    """Interleave up to four vectors: the first lane of each, then the second lane of each, and so on."""
    lanes = parts[0].lanes
    first, second, third, fourth = [*parts, *[parts[0].like(0)] * (4 - len(parts))]
    low, high = first.shuffle(range(2 * lanes), second), third.shuffle(range(2 * lanes), fourth)
    return low.shuffle([part * lanes + lane for lane in range(lanes) for part in range(len(parts))], high)


def permuted(values: Vector, places: Vector) -> Vector:
    """Permute 8 or 16 words by i32 indices that are known only at run time. This is for x86 only."""
    name = "x86.avx512.permvar.sf.512" if values.lanes == 16 else "x86.avx2.permps"
    fn, floats = values.fn, values.reinterpreted("float")
    moved = Vector(fn, fn.call(floats.type, name, floats.typed, places.typed), "float", values.lanes)
    return moved.reinterpreted(values.element)


def picked_bytes(table: Sequence[Vector], places: Vector) -> Vector:
    """Pick 16 of the 256 bytes in four vectors of i32. It needs AVX-512, and is far faster than a gather."""
    fn, name, words = places.fn, "x86.avx512.vpermi2var.d.512", places.shifted_down(2)
    low, high = (
        Vector(fn, fn.call(places.type, name, first.typed, words.typed, second.typed), "i32", 16)
        for first, second in (table[:2], table[2:])
    )
    word = low.where(places < 128, high)
    return word.intrinsic("fshr", word, places << 3).cast("trunc", "i8")  # The rotation counts modulo 32.
