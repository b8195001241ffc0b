"""Checks of the memories passed to an execution. Kernels use raw pointers, so every mistake must be caught here."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from dnnl_runtime.api.engine import Engine
from dnnl_runtime.api.memory import MemoryBase, check_fits
from dnnl_runtime.api.primitive_desc import PrimitiveDesc
from dnnl_runtime.api.sparse import SparseBase
from dnnl_runtime.device import Argument, Arguments
from dnnl_runtime.errors import InvalidArguments, check, check_names
from dnnl_runtime.layout import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.problems import DROPOUT_PROBABILITY, Feature, Problem


def flatten(problem: Problem, given: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested arguments into one dict by argument name, and drop those that are None.

    For example, `scales={"src": s}` becomes "scales[src]", and `srcs=[a]` becomes "srcs[0]".
    """
    flat = {}
    for key, value in given.items():
        name = f"{prefix}[{key}]" if prefix else key
        if name in problem.arguments:
            if value is not None:
                flat[name] = value
        elif isinstance(value, SparseBase):
            expected = getattr(problem, name, value.desc)
            check(value.desc == expected, f"{name} is {value.desc}, but the primitive was made for {expected}")
            flat |= flatten(problem, value.parts, name)
        elif isinstance(value, Mapping | list | tuple):
            flat |= flatten(problem, value if isinstance(value, Mapping) else dict(enumerate(value)), name)
        elif value is not None and name not in problem.unused:
            flat[name] = value
    return flat


def match_arguments(pd: PrimitiveDesc, given: Mapping[str, Any]) -> dict[str, Argument]:
    problem, foreign = pd._plan.problem, dict(pd._foreign)
    check_names(pd.kind, pd.arguments, given)
    args = {
        name: match_memory(name, desc, _reshaped(given[name], desc, name), foreign.get(name, pd.engine))
        for name, desc in pd.arguments.items()
        if name not in problem.attribute_values
    }
    actual = problem
    if Feature.RUNTIME_DIMS in problem.features:
        actual = problem.with_descs({name: arg.desc for name, arg in args.items()})  # Validates the actual dims.
    for name, desc in problem.attribute_values.items():
        desc = MemoryDesc(actual.attribute_values[name].dims, desc.dtype, desc.tag)
        value = given[name]
        if not isinstance(value, MemoryBase) and name not in problem.output_names:
            value = _holding(name, value, desc, pd.engine)
        args[name] = match_memory(name, desc, _reshaped(value, desc), pd.engine)
    return args


def _reshaped(memory: object, desc: MemoryDesc, name: str = "post_ops") -> object:
    """Let a post-op operand or an attribute's values be a flat vector, by viewing its elements as `desc`."""
    if not name.startswith("post_ops") or not isinstance(memory, MemoryBase) or desc.is_runtime or desc.offset0:
        return memory
    is_vector = memory.desc.same_layout(MemoryDesc((desc.size,), desc.dtype))
    if not (is_vector or (desc.size == 1 == memory.desc.size and desc.dtype == memory.desc.dtype)):
        return memory
    is_flat = desc.is_dense and not desc.is_padded
    return MemoryBase(desc.at_offset(memory.desc.offset0), memory.engine, buffer=memory) if is_flat else memory


def _holding(name: str, values: object, desc: MemoryDesc, engine: Engine) -> MemoryBase:
    """Copy numbers or an array into a new memory, after checking that they fit `desc`."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InvalidArguments(f"{name} is {reprlib.repr(values)}, whose rows differ in length") from None
    is_numeric = array.dtype.kind in "biuf" or array.dtype == desc.dtype.numpy
    check(is_numeric, f"{name} is {reprlib.repr(values)}, expected a Memory or numbers")
    check(
        array.shape == desc.dims or (array.ndim <= 1 and array.size == desc.size),
        f"{name} has shape {array.shape}, expected {desc.dims}",
    )
    with np.errstate(invalid="ignore"):
        stored = array.astype(desc.dtype.numpy)
    check(
        desc.dtype.is_float or np.array_equal(stored.astype(np.uint64 if desc.dtype == "u64" else np.int64), array),
        f"{name} holds a number that {desc.dtype} cannot",
    )
    check(name != DROPOUT_PROBABILITY or 0 <= stored.item() <= 1, f"{name} is {values}, expected a number from 0 to 1")
    memory = MemoryBase(desc, engine)
    memory.write(stored.reshape(desc.dims))
    return memory


def match_memory(name: str, expected: MemoryDesc, memory: object, engine: Engine) -> Argument:
    """Locate the expected tensor in a memory. If `expected` is a submemory, the caller may pass its whole parent."""
    if not isinstance(memory, MemoryBase):
        raise InvalidArguments(f"{name} is a {type(memory).__name__}, expected a Memory; see asmemory()")
    if memory.engine is not engine:
        raise InvalidArguments(f"{name} is on {memory.engine}, expected on {engine}; see Memory.to(engine=)")
    given = memory.desc
    if given.same_layout(expected) or fills_in(given, expected):
        return Argument(memory.storage, given)
    parent = expected.parent
    while parent is not None:
        if given.same_layout(parent):
            desc = expected.at_offset(expected.offset0 - parent.offset0 + given.offset0)
            check_fits(name, memory.storage, desc)
            return Argument(memory.storage, desc)
        parent = parent.parent
    raise InvalidArguments(f"{name} is {given}, but the primitive was made for {expected}; see Memory.to()")


def fills_in(given: MemoryDesc, expected: MemoryDesc) -> bool:
    """Whether `given` matches `expected` in all but runtime dims and strides. Empty tensors match in any layout."""
    if (given.dtype, given.ndims) != (expected.dtype, expected.ndims):
        return False
    if not all(want in (have, RUNTIME_DIM) for have, want in zip(given.dims, expected.dims, strict=True)):
        return False
    if not given.size:
        return True
    if not expected.is_runtime or given.inner_blocks != expected.inner_blocks:
        return False
    strides = zip(given.padded_dims, given.strides, expected.strides, strict=True)
    padding = zip(given.padded_dims, expected.padded_dims, strict=True)
    return all(extent == 1 or want in (have, RUNTIME_DIM) for extent, have, want in strides) and all(
        want in (have, RUNTIME_DIM) for have, want in padding
    )


def check_outputs(problem: Problem, args: Arguments) -> None:
    """Check that each output is writable and overlaps no other argument, except for a supported in-place call."""
    for name in problem.output_names:
        output = args[name]
        if output.storage.readonly:
            raise InvalidArguments(f"{name} is read-only")
        for other_name, other in args.items():
            is_in_place = name == problem.result_name and other_name in problem.in_place and _identical(output, other)
            if other_name != name and not is_in_place and overlap(output, other):
                rule = "only on the very same elements" if other_name in problem.in_place else "not at all"
                raise InvalidArguments(f"{name} overlaps {other_name}, with which {problem.kind} runs in place {rule}")


def overlap(a: Argument, b: Argument) -> bool:
    """Whether two tensors share a byte. Interleaved views of one buffer do not."""
    if a.storage.location[0] != b.storage.location[0] or not a.desc.size or not b.desc.size:
        return False
    origin = min(_start(a), _start(b))
    if max(_start(a), _start(b)) >= min(_end(a), _end(b)):
        return False
    try:
        return np.shares_memory(_footprint(a, origin), _footprint(b, origin), max_work=100_000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _identical(a: Argument, b: Argument) -> bool:
    return a.storage.location[0] == b.storage.location[0] and _start(a) == _start(b) and a.desc.same_layout(b.desc)


def _start(arg: Argument) -> int:
    """Return the tensor's start address in half bytes, so that 4-bit elements have whole addresses too."""
    return arg.storage.location[1] * 2 + arg.desc.offset0 * (arg.desc.dtype.bits // 4)


def _end(arg: Argument) -> int:
    return _start(arg) + arg.desc.span * (arg.desc.dtype.bits // 4)


_ANCHOR = np.zeros(1, np.uint8)


def _footprint(arg: Argument, origin: int) -> np.ndarray:
    """Return a dummy array with the tensor's addresses, for `np.shares_memory`. It must never be read."""
    width = arg.desc.dtype.bits // 4
    digits = [digit for digit in arg.desc.sub_axes if digit.extent > 1]
    shape = [min(extent, -(-arg.desc.padded_dims[axis] // step)) for axis, step, extent, _ in digits]
    strides = [_start(arg) - origin, *(digit.stride * width for digit in digits), 1]
    return np.lib.stride_tricks.as_strided(_ANCHOR, (2, *shape, width), strides, writeable=False)[1, ...]
