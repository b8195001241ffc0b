"""Ops that work along one axis: arg-reductions, top-k and sort, running sums and products, and scatter."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnnl_runtime.errors import check
from dnnl_runtime.graph.definition.logical_tensor import Dims, extents_of
from dnnl_runtime.graph.definition.schemas.base import Attribute, Attrs, Schema, flag, normalized_axis, one_of, whole
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems.accumulation import SCATTER_ALGORITHMS


def _position_type(dtypes: Sequence[DataType]) -> DataType:
    return DataType.s64


def _extent(name: str, value: Any) -> int:
    """Parse an integer attribute, which may be a symbol if it is computed from an unknown dim."""
    return extents_of(name, (value,))[0]


def _arg_shape(attrs: Attrs, src: Dims) -> Dims:
    axis = normalized_axis("axis", attrs["axis"], len(src))
    check(src[axis] > 0, f"axis {axis} is empty")
    return (*src[:axis], *(1,) * attrs["keep_dims"], *src[axis + 1 :])


def _top_k_shapes(attrs: Attrs, src: Dims) -> list[Dims]:
    axis, k = normalized_axis("axis", attrs["axis"], len(src)), attrs["k"]
    check(0 <= k <= src[axis], f"k is {k}, but axis {axis} has {src[axis]} elements")
    return [(*src[:axis], k, *src[axis + 1 :])] * 2


def _same_shape(attrs: Attrs, src: Dims) -> Dims:
    normalized_axis("axis", attrs["axis"], len(src))
    return src


def _scatter_shape(attrs: Attrs, src: Dims, indices: Dims, updates: Dims) -> Dims:
    axis = normalized_axis("axis", attrs["axis"], len(src))
    fits = len(updates) == len(src) and all(a == axis or n <= src[a] for a, n in enumerate(updates))
    check(fits, f"the updates have dims {updates}, which apart from axis {axis} must fit in {src}")
    repeats = len(indices) == len(src) and all(n == m or n == 1 for n, m in zip(indices, updates, strict=True))
    check(repeats, f"the indices have dims {indices}; each must be 1 or that of the updates, {updates}")
    return src


_ARG_REDUCTION = Schema(
    attributes={"axis": whole(-1), "keep_dims": flag(False), "last": flag(False)},
    shape=_arg_shape,
    dtype=_position_type,
)
_SCAN = Schema(attributes={"axis": whole(-1), "exclusive": flag(False), "reverse": flag(False)}, shape=_same_shape)

SCHEMAS = {
    "ArgMax": _ARG_REDUCTION,
    "ArgMin": _ARG_REDUCTION,
    "CumProd": _SCAN,
    "CumSum": _SCAN,
    "Scatter": Schema(
        ("src", "indices", "updates"),
        {"axis": whole(0), "algorithm": one_of(*SCATTER_ALGORITHMS), "distinct": flag(False)},
        _scatter_shape,
    ),
    "Sort": Schema(
        attributes={"axis": whole(-1), "descending": flag(False)},
        shape=lambda attrs, src: [_same_shape(attrs, src)] * 2,
        outputs=(2,),
        further_dtype=_position_type,
    ),
    "TopK": Schema(
        attributes={"k": Attribute(_extent), "axis": whole(-1), "largest": flag(True)},
        shape=_top_k_shapes,
        outputs=(2,),
        further_dtype=_position_type,
    ),
}
