"""Dropout and stochastic rounding. An element's random word depends on its row-major position, not on the layout."""

from __future__ import annotations

import ml_dtypes

from dnnl_runtime.formula import Int, Tensor, Value, constant, number_of, where
from dnnl_runtime.layout import DataType, MemoryDesc

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


def words_of(number: Tensor | None) -> list[Value]:
    """Read a seed or an offset as its low and high 32-bit words, so that the device needs no 64-bit integers."""
    if number is None:
        return [constant(0, "s32")] * 2
    if number.dtype == "s32":
        return [number[[0]], where(number[[0]] < 0, constant(-1, "s32"), 0)]
    halves = Tensor(number.argument, MemoryDesc((2,), "s32"))
    return [halves[[0]], halves[[1]]]


def halves_of(number: Int) -> list[Value]:
    return [number_of(number, "s32"), number_of(number // 2**32, "s32")]


def philox(counter: list[Value], key: list[Value]) -> list[Value]:
    """The four words of Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3")."""
    for _ in range(_ROUNDS):
        left, right = (
            (word * factor, word.apply("mul_high", factor))
            for word, factor in zip(counter[::2], _MULTIPLIERS, strict=True)
        )
        counter = [right[1] ^ counter[1] ^ key[0], right[0], left[1] ^ counter[3] ^ key[1], left[0]]
        key = [word + step for word, step in zip(key, _KEY_STEPS, strict=True)]
    return counter


def word_at(position: Int, key: list[Value], offset: list[Value]) -> Value:
    """Return the random word for a position. Four consecutive positions take the four words of one counter."""
    low, high = halves_of(position)
    words, is_even = philox([*offset, low & -4, high], key), (low & 1).equals(0)
    return where((low & 2).equals(0), where(is_even, *words[:2]), where(is_even, *words[2:]))


def is_kept(word: Value, probability: Value) -> Value:
    """Whether dropout keeps an element. The word's top 24 bits, which are exact in f32, give a number in [0, 1)."""
    return (word >> 8).to("f32") >= probability * 2**24


def rounded_stochastically(value: Value, word: Value, dtype: DataType) -> Value:
    """Round stochastically to `dtype`: add random bits below those that it keeps of an f32, then truncate.

    The result is clamped to the type's range, and subnormals are flushed to zero.
    """
    limits = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    single, dropped = value.to("f32"), (1 << 23 - limits.nmant) - 1
    cut = ((single.bitcast("s32") + (word & dropped)) & ~dropped).bitcast("f32")
    clamped = cut.at_least(float(limits.min)).at_most(float(limits.max))
    return where(single.is_nan(), single, where(abs(clamped) < float(limits.smallest_normal), 0, clamped))
