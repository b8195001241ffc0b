"""Random tensors. An element's position determines its Philox counter, and which of the counter's words it uses."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from dnnl_reference.base import Reference, Results, Tensors
from dnnl_reference.boxes import boxes
from dnnl_reference.randomness import positions, words_of
from dnnl_runtime.plugin import Random


class ReferenceRandom(Reference[Random]):
    family = Random

    def compute(self, problem: Random, tensors: Tensors) -> Results:
        dtype, shape, is_normal = problem.dst.dtype, tensors["dst"].shape, problem.algorithm == "normal"
        digits = 24 if is_normal else ml_dtypes.finfo(dtype.numpy).nmant + 1  # type: ignore[no-untyped-call]
        for box in boxes(shape):
            position, per_counter = positions(shape, box), 2 if dtype == "f64" else 4
            words = words_of(position // (16 * per_counter) * 16 + position % 16, *map(int, tensors["key"]))
            if dtype == "f64":
                numbers = [(words[n] >> 5 << 26 | words[n + 1] >> 6) / 2**53 for n in (0, 2)]
            else:
                numbers = [(word >> 32 - digits) / 2**digits for word in words]
            if is_normal:
                pairs = zip(numbers[::2], numbers[1::2], strict=True)
                points = [np.sqrt(-2 * np.log1p(-u)) * np.exp(-2j * np.pi * v) for u, v in pairs]
                numbers = [part for point in points for part in (point.real, point.imag)]
            yield box, np.asarray(np.choose((position // 16 % per_counter).astype(np.intp), numbers))
