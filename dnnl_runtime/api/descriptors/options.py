"""The keywords that every descriptor function takes."""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from dnnl_runtime.dispatch import default_fpmath
from dnnl_runtime.errors import check, choose
from dnnl_runtime.layout import RUNTIME_DIM, DataType, MemoryDesc, integer
from dnnl_runtime.layout.dtypes import FPMATH_MODES
from dnnl_runtime.problems import Attributes, BinaryOp, Dropout, PostOp, PreluOp, Quant, SumOp
from dnnl_runtime.problems.attributes import ACCUMULATION_MODES, ROUNDING_MODES, SCRATCHPAD_MODES

_SCALE_TYPES = ("f32", "f16", "bf16", "f8_e5m2", "f8_e4m3", "e8m0", "f64")
_ZERO_POINT_TYPES = ("s32", "s8", "u8", "s4", "u4", "f32")


class Options(TypedDict, total=False):
    post_ops: Sequence[PostOp]
    scales: Mapping[str, Quant]
    zero_points: Mapping[str, Quant]
    precomputed_reductions: Mapping[str, Quant]
    dropout: bool | Dropout
    rounding: str
    wrap: bool
    fpmath: str
    accumulation: str
    quantize_src: int
    deterministic: bool
    scratchpad: str
    order: str | Sequence[str] | None
    skip: str | Sequence[str] | None
    strict: bool | None


def flag(name: str, value: Any) -> bool:
    """Return a flag as a bool. Strings and arrays are rejected, because Python would read "false" as true."""
    is_flag = value is None or (isinstance(value, int | np.bool_ | np.integer) and value in (0, 1))
    check(is_flag, f"{name} is {reprlib.repr(value)}, expected True or False")
    return bool(value)


def post_ops_of(options: Options) -> tuple[PostOp, ...]:
    post_ops = () if options.get("post_ops") is None else options["post_ops"]
    check(isinstance(post_ops, Iterable), f"post_ops is {post_ops!r}, expected a list of results of dnnl.post.*")
    options["post_ops"] = listed = tuple(post_ops)  # Store the tuple, since an iterator can be read only once.
    return listed


def attributes_of(options: Options, result: MemoryDesc) -> Attributes:
    dropout = options.get("dropout")
    check(isinstance(dropout, bool | Dropout | None), f"dropout is {dropout!r}, expected True or a dnnl.Dropout")
    return Attributes(
        post_ops=tuple(_settled(op, result) for op in post_ops_of(options)),
        scales=_quants("scales", options.get("scales"), _SCALE_TYPES),
        zero_points=_quants("zero_points", options.get("zero_points"), _ZERO_POINT_TYPES),
        precomputed_reductions=_quants("precomputed_reductions", options.get("precomputed_reductions"), ("s32",)),
        dropout=Dropout() if dropout is True else dropout or None,
        rounding=choose("rounding", options.get("rounding", "environment"), ROUNDING_MODES),
        wrap=flag("wrap", options.get("wrap")),
        fpmath=choose("fpmath", options.get("fpmath", default_fpmath()), FPMATH_MODES),
        accumulation=choose("accumulation", options.get("accumulation", "strict"), ACCUMULATION_MODES),
        quantize_src=integer("quantize_src", options.get("quantize_src", 0)),
        deterministic=flag("deterministic", options.get("deterministic")),
        scratchpad=choose("scratchpad", options.get("scratchpad", "library"), SCRATCHPAD_MODES),
    )


def _settled(op: PostOp, result: MemoryDesc) -> PostOp:
    """Normalise a post-op now that dst is known. A sum drops a redundant type, and a PReLU becomes a binary op."""
    if isinstance(op, SumOp) and op.dtype == result.dtype:
        return SumOp(op.scale, op.zero_point)
    if not isinstance(op, PreluOp):
        return op
    dims = Quant(op.mask, dtype="f32").desc("the weights of a PReLU post-op", result).dims
    return BinaryOp("prelu", MemoryDesc(dims, "f32", "axb" if len(dims) > 2 and RUNTIME_DIM not in dims else None))


def _quants(keyword: str, given: Any, types: Sequence[str]) -> tuple[tuple[str, Quant], ...]:
    if given is None:
        return ()
    check(isinstance(given, Mapping), f"{keyword} is {given!r}, expected a dnnl.Quant for each tensor's name")
    quants = {}
    for name, quant in given.items():
        what = f"{keyword}[{name!r}]"
        check(isinstance(quant, Quant), f"{what} is {quant!r}, expected a dnnl.Quant; values arrive at execution")
        quants[str(name)] = typed = quant.typed(DataType.of(types[0]))
        check(typed.dtype in types, f"{what} is {typed.dtype}, expected one of {', '.join(types)}")
    return tuple(sorted(quants.items()))
