"""Asking the reference plugin for right answers, whatever order, skip and strict are in effect."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase

import ml_dtypes
import numpy as np

from dnnl_runtime import api
from dnnl_runtime.api import Engine, Memory, Primitive, PrimitiveDesc, Stream
from dnnl_runtime.dispatch import Overrides, implementations, registry
from dnnl_runtime.errors import Error
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.problems import Attributes, Convolution, EltwiseOp, Pooling, Problem
from dnnl_runtime.testing.data import Array, filled

REFERENCE = "reference:*"


def is_reference(impl: str) -> bool:
    return fnmatchcase(impl, REFERENCE)


def require_reference() -> None:
    if not any(is_reference(impl.name) for impl in registry.implementations()):
        advice = [line for line in registry.advice("cpu", "dnnl_implementations") if "reference" in line]
        raise Error("\n  ".join(["checking needs the reference plugin", *advice]))


def reference_only() -> AbstractContextManager[None]:
    """A block in which nothing but the reference is chosen."""
    require_reference()
    return implementations(order=[REFERENCE], skip=[], strict=True)


def problem_of(pd: PrimitiveDesc) -> Problem:
    """The problem as it was asked, which no implementation has had a hand in."""
    return pd._selection.problem


def unrounded(problem: Problem, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """The outputs before any post-op, with dst in f64. Every tensor is row-major, so layouts are checked too."""
    bare = problem.replace(attrs=Attributes()).map_descs(lambda desc: MemoryDesc(desc.dims, desc.dtype))
    bare = bare.replace(dst=MemoryDesc(problem.result.dims, "f64"))
    if isinstance(bare, Convolution):
        bare = bare.replace(algorithm="direct")
    with reference_only():
        outputs = _execute(PrimitiveDesc._select(bare, Engine("cpu"), Overrides().in_effect()), inputs)
    if isinstance(problem, Pooling) and problem.dst.dtype.is_float:
        # The maximum of no input is the lowest value of the real dst, not of f64.
        lowest = float(ml_dtypes.finfo(problem.dst.dtype.numpy).min)  # type: ignore[no-untyped-call]
        outputs["dst"][outputs["dst"] == np.finfo(np.float64).min] = lowest
    return outputs


def eltwise(op: EltwiseOp, x: Array) -> Array:
    with reference_only():
        pd = api.eltwise_forward("cpu", _f64(x), algorithm=op.algorithm, alpha=op.alpha, beta=op.beta)
    return _execute(pd, {"src": x})["dst"]


def binary(algorithm: str, x: Array, y: Array) -> Array:
    with reference_only():
        pd = api.binary("cpu", _f64(x), _f64(y), algorithm=algorithm)
    return _execute(pd, {"src0": x, "src1": y})["dst"]


def rounded(x: Array, dtype: DataType) -> Array:
    """What storing `x` in a type leaves of it, as f64."""
    with reference_only():
        pd = api.reorder("cpu", _f64(x.ravel()), MemoryDesc((x.size,), dtype))
    return _execute(pd, {"src": x.ravel()})["dst"].astype(np.float64).reshape(x.shape)


def _f64(array: Array) -> MemoryDesc:
    return MemoryDesc(array.shape, "f64")


def _execute(pd: PrimitiveDesc, inputs: Mapping[str, Array]) -> dict[str, Array]:
    memories = {
        name: Memory(desc, pd.engine) if name in pd.outputs else filled(desc, pd.engine, inputs[name])
        for name, desc in pd.arguments.items()
    }
    Stream(pd.engine).submit(Primitive(pd).bind(memories)).wait()
    return {name: memories[name].numpy() for name in pd.outputs}
