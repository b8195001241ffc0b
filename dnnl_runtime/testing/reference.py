"""Getting expected results from the reference plugin, whatever `order`, `skip` and `strict` are in effect."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from dnnl_runtime import api
from dnnl_runtime import problems as p
from dnnl_runtime.api import Engine, Memory, Primitive, PrimitiveDesc, Stream
from dnnl_runtime.api.primitive_desc import problem_of, select
from dnnl_runtime.dispatch import Overrides, implementations, registry
from dnnl_runtime.errors import Error
from dnnl_runtime.formula.conversions import limits
from dnnl_runtime.layout import DataType, MemoryDesc
from dnnl_runtime.testing.data import Array, filled, random_inputs

REFERENCE = "reference:*"


def is_reference(impl: str) -> bool:
    return fnmatchcase(impl, REFERENCE)


def require_reference() -> None:
    if not any(is_reference(impl.name) for impl in registry.implementations()):
        advice = [line for line in registry.advice("cpu", "dnnl_implementations") if "reference" in line]
        raise Error("\n  ".join(["checking needs the reference plugin", *advice]))


def reference_only() -> AbstractContextManager[None]:
    """Return a context manager inside which dispatch chooses only the reference plugin."""
    require_reference()
    return implementations(order=[REFERENCE], skip=[], strict=True)


def outputs(problem: p.Problem, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Run the problem on the reference. It uses row-major tensors, so the comparison checks layouts too."""
    plain = problem.map_descs(lambda desc: desc if desc.dtype.bits < 8 else MemoryDesc(desc.dims, desc.dtype))
    if isinstance(plain, p.ConvolutionPass):
        plain = plain.replace(algorithm="direct")
    with reference_only():
        return _execute(select(plain, Engine("cpu"), Overrides().in_effect()), inputs)


def has_own_attributes(problem: p.Problem) -> bool:
    """Whether attributes act inside the computation too, so they cannot be applied to its result afterwards."""
    return isinstance(problem, p.Rnn | p.ConvolutionDepthwise)


def unrounded(problem: p.Problem, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return the outputs before the result's attributes are applied.

    They are f64, except for outputs that are always integers, such as indices.
    """
    attrs, result, dtype = problem.attrs, problem.result_name, problem.result.dtype
    if not has_own_attributes(problem):
        scales, zero_points = (
            tuple(pair for pair in pairs if pair[0] != result) for pairs in (attrs.scales, attrs.zero_points)
        )
        problem = problem.replace(attrs=p.Attributes(scales=scales, zero_points=zero_points))
    widened = {
        name: MemoryDesc(desc.dims, "f64")
        for name in problem.output_names
        if (desc := problem.arguments[name]).dtype.is_float or (name == result and not isinstance(problem, p.Rnn))
    }
    if isinstance(problem, p.Random) and dtype != "f64":  # An f64 dst would draw different numbers.
        drawn = problem.with_descs({result: MemoryDesc(problem.dst.dims)}) if problem.algorithm == "normal" else problem
        return {result: outputs(drawn, inputs)[result].astype(np.float64)}
    results = outputs(problem.with_descs(widened), inputs)
    if isinstance(problem, p.Pooling):  # An empty window gives the lowest value of dst's real type, not of f64.
        results["dst"][results["dst"] == np.finfo(np.float64).min] = limits(dtype)[0]
    return results


def dequantized(problem: p.Problem, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return the inputs, with scales and zero points applied to those that have them."""
    real = dict(inputs)
    for name in inputs.keys() & problem.tensors.keys():
        if problem.is_quantized(name) and not isinstance(problem, p.Normalization | p.Softmax):
            scales, zero_points = (inputs.get(f"{group}[{name}]") for group in ("scales", "zero_points"))
            real[name] = inputs[name].astype(np.float64) - (
                0 if zero_points is None else spread(zero_points, inputs[name].shape)
            )
            real[name] *= 1 if scales is None else spread(scales, inputs[name].shape)
    return real


def spread(values: Array, dims: tuple[int, ...]) -> Array:
    """Repeat each scale or zero point over its group, so that they broadcast to `dims`."""
    for axis, (count, extent) in enumerate(zip(values.shape, dims, strict=True)):
        values = np.repeat(values, extent // count, axis) if count > 1 else values
    return values.astype(np.float64)


def with_workspace(problem: p.Problem, inputs: dict[str, Array]) -> dict[str, Array]:
    """Add the workspace for an RNN's backward pass. It must match the other inputs, so a forward pass computes it."""
    if not isinstance(problem, p.RnnBackward):
        return inputs
    dims = problem.expected_dims()
    fields: dict[str, Any] = {field.name: getattr(problem, field.name) for field in dataclasses.fields(p.RnnPass)}
    fields |= {name: MemoryDesc(dims[name]) for name in ("src_iter", "dst_layer")}
    fields |= {"src_iter_c": MemoryDesc(dims["src_iter_c"]) if problem.cell == "lstm" else None}
    ahead = p.Rnn(**fields, dst_iter=None, dst_iter_c=None, prop_kind="forward_training")
    stored = {
        name: filled(ahead.arguments[name], Engine("cpu"), inputs[name]).numpy()
        for name in inputs.keys() & ahead.tensors.keys()
    }
    return inputs | {"workspace": outputs(ahead, random_inputs(ahead) | stored)["workspace"]}


def dropout_factors(problem: p.Problem, inputs: Mapping[str, Array]) -> Array:
    ones = np.ones(problem.result.dims)
    copy = p.Reorder(src=_f64(ones), dst=_f64(ones), attrs=p.Attributes(dropout=problem.attrs.dropout))
    return outputs(copy, {**inputs, "src": ones})["dst"]


def eltwise(op: p.EltwiseOp, x: Array) -> Array:
    with reference_only():
        pd = api.eltwise_forward("cpu", _f64(x), algorithm=op.algorithm, alpha=op.alpha, beta=op.beta)
    return _execute(pd, {"src": x})["dst"]


def binary(algorithm: str, x: Array, y: Array) -> Array:
    with reference_only():
        if algorithm == "prelu":
            return _execute(api.prelu_forward("cpu", _f64(x), _f64(y)), {"src": x, "weights": y})["dst"]
        return _execute(api.binary("cpu", _f64(x), _f64(y), algorithm=algorithm), {"src0": x, "src1": y})["dst"]


def rounded(x: Array, dtype: DataType, seed: Array | None = None) -> Array:
    """Round a vector to `dtype`, and return it as f64. With a seed, the rounding is stochastic."""
    rounding = "environment" if seed is None else "stochastic"
    with reference_only():
        pd = api.reorder("cpu", _f64(x), MemoryDesc(x.shape, dtype), rounding=rounding)
    return _execute(pd, {"src": x, p.ROUNDING_SEED: x if seed is None else seed})["dst"].astype(np.float64)


def _f64(array: Array) -> MemoryDesc:
    return MemoryDesc(array.shape, "f64")


def _execute(pd: PrimitiveDesc, inputs: Mapping[str, Array]) -> dict[str, Array]:
    problem = problem_of(pd)
    unread = set(pd.outputs).difference(problem.updated_names)
    memories = {
        name: Memory(desc, pd.engine) if name in unread else filled(desc, pd.engine, inputs[name])
        for name, desc in pd.arguments.items()
    }
    Stream(pd.engine).submit(Primitive(pd).bind(memories)).wait()
    return {name: memories[name].numpy() for name in pd.outputs}
