"""Dropout and stochastic rounding. An element's random word depends on its row-major position, not on the layout."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from dnnl_reference.boxes import Array, Box
from dnnl_runtime import DataType

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_WORD = 0xFFFFFFFF


def positions(shape: tuple[int, ...], box: Box) -> Array:
    position = np.zeros((), np.uint64)
    for extent, cut in zip(shape, box, strict=True):
        position = np.add.outer(position * np.uint64(extent), np.arange(extent, dtype=np.uint64)[cut])
    return position


def philox(position: Array, seed: int, offset: int = 0) -> Array:
    """Return the random 32-bit word of each position. Four consecutive positions share a counter."""
    return np.asarray(np.choose((position % 4).astype(np.intp), words_of(position - position % 4, seed, offset)))


def words_of(number: Array, seed: int, offset: int) -> list[Array]:
    """The four words of Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3")."""
    counter = [
        np.full_like(number, offset & _WORD),
        np.full_like(number, offset >> 32 & _WORD),
        number & _WORD,
        number >> 32,
    ]
    key = [seed & _WORD, seed >> 32 & _WORD]
    for _ in range(10):
        left, right = counter[0] * np.uint64(_MULTIPLIERS[0]), counter[2] * np.uint64(_MULTIPLIERS[1])
        counter = [right >> 32 ^ counter[1] ^ key[0], right & _WORD, left >> 32 ^ counter[3] ^ key[1], left & _WORD]
        key = [word + step & _WORD for word, step in zip(key, _KEY_STEPS, strict=True)]
    return counter


def is_kept(words: Array, probability: float) -> Array:
    """Return the dropout mask. The top 24 bits of each word, which f32 holds exactly, are a number in [0, 1)."""
    return np.asarray(words >> 8 >= probability * 2**24)


def rounded_stochastically(values: Array, words: Array, dtype: DataType) -> Array:
    """Round stochastically: add random bits below the f32 bits that `dtype` keeps, and truncate.

    The result is clamped to the finite range of `dtype`, and subnormals are flushed to 0.
    """
    limits = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    single, dropped = np.asarray(values, np.float32), (1 << 23 - limits.nmant) - 1
    bits = (single.view(np.uint32) + (words & dropped).astype(np.uint32)) & np.uint32(_WORD - dropped)
    cut = np.clip(np.asarray(bits).view(np.float32), float(limits.min), float(limits.max))
    return np.where(np.isnan(single), single, np.where(np.abs(cut) < float(limits.smallest_normal), np.float32(0), cut))
