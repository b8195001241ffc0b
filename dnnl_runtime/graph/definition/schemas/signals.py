"""Fourier transforms, random numbers and non-maximum suppression."""

from __future__ import annotations

from typing import Any

from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.logical_tensor import Dims, extents_of
from dnnl_runtime.graph.definition.schemas.base import (
    Attribute,
    Attrs,
    Schema,
    flag,
    normalized_axis,
    one_of,
    whole,
    wholes,
)
from dnnl_runtime.graph.sizes.symbols import same, smaller
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems.fourier import LONGEST_DFT
from dnnl_runtime.problems.randomness import DISTRIBUTIONS
from dnnl_runtime.problems.suppression import MOST_BOXES


def dft_length(attrs: Attrs, src: Dims) -> int:
    """Return the length of the signal: the `length` attribute or, if that is 0, the length that src implies."""
    extent: int = src[attrs["axis"]]
    own = 2 * (extent - 1) if attrs["inverse"] and attrs["onesided"] else extent
    return own if same(attrs["length"], 0) else attrs["length"]


def _length(name: str, value: Any) -> int:
    return extents_of(name, (value,))[0]


def _dft_shape(attrs: Attrs, src: Dims) -> Dims:
    axis, gives_reals = normalized_axis("axis", attrs["axis"], len(src)), attrs["inverse"] and attrs["onesided"]
    check(axis < len(src) - 1, f"axis is {attrs['axis']}, but the last axis holds the parts of complex numbers")
    fits = src[-1] == 2 or (src[-1] == 1 and not gives_reals)
    check(fits, f"src has dims {src}, whose last must be {'2' if gives_reals else '1 or 2'}")
    length = dft_length(attrs, src)
    check(1 <= length <= LONGEST_DFT, f"the length is {length}, expected 1 to {LONGEST_DFT}")
    extent = length // 2 + 1 if attrs["onesided"] and not attrs["inverse"] else length
    return (*src[:axis], extent, *src[axis + 1 : -1], 1 if gives_reals else 2)


def _random_shape(attrs: Attrs, key: Dims) -> Dims:
    check(key == (2,), f"key has dims {key}, expected a seed and an offset")
    check(all(dim >= 0 for dim in attrs["shape"]), f"shape is {attrs['shape']}, which must not be negative")
    return tuple(attrs["shape"])


def _suppression_shapes(attrs: Attrs, boxes: Dims, scores: Dims, *numbers: Dims) -> list[Dims]:
    check(len(scores) == 3, f"scores has dims {scores}, expected images, classes and boxes")
    images, classes, count = scores
    check(boxes == (images, count, 4), f"boxes has dims {boxes}, expected {images, count, 4} as scores has {scores}")
    check(count <= MOST_BOXES, f"there are {count} boxes, and the most is {MOST_BOXES}")
    for name, dims in zip(_SUPPRESSION_NUMBERS, numbers, strict=False):
        check(all(dim == 1 for dim in dims), f"{name} has dims {dims}, expected one number")
    most = attrs["max_per_class"]
    check(most >= 0, f"max_per_class is {most}, which is negative")
    return [(images * classes * (count if most >= MOST_BOXES else smaller(count, most)), 3), ()]


_SUPPRESSION_NUMBERS = ("limit", "iou_threshold", "score_threshold")

SCHEMAS = {
    "DFT": Schema(
        attributes={
            "axis": whole(-2),
            "length": Attribute(_length, 0),
            "inverse": flag(False),
            "onesided": flag(False),
        },
        shape=_dft_shape,
    ),
    "NonMaxSuppression": Schema(
        ("boxes", "scores", *_SUPPRESSION_NUMBERS),
        {"max_per_class": whole(MOST_BOXES), "centred": flag(False)},
        _suppression_shapes,
        lambda dtypes: DataType.s64,
        optional_inputs=1,
        outputs=(2,),
        further_dtype=lambda dtypes: DataType.s64,
    ),
    "Random": Schema(
        ("key",), {"shape": wholes(), "algorithm": one_of(*DISTRIBUTIONS)}, _random_shape, lambda dtypes: DataType.f32
    ),
}
