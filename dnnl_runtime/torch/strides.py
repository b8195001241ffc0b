"""Gives the tensors of a trace the strides that they have in eager mode.

PyTorch traces with fake tensors, whose strides follow different rules: `roll` loses channels-last, for example. The
trace also omits each `contiguous()` that those strides make redundant, so it cannot be corrected afterwards. So during
tracing, an op with an operand that is not row-major is also run on real zeros, to learn its strides.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch._dispatch.python import no_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx import GraphModule
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from dnnl_runtime.torch.aten import converter_of
from dnnl_runtime.torch.nodes import gives_view
from dnnl_runtime.torch.tensors import Form

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ROW_MAJOR = (torch.max_pool1d, torch.nn.functional.max_pool1d)
_TRUSTED = ("addmm", "baddbmm", "bmm", "convolution", "mm")
"""These ops are not run: they are slow, and their fake strides are correct."""


@contextmanager
def eager_strides(mode: FakeTensorMode | None) -> Iterator[None]:
    """Make the ops of a fake mode give eager's strides within the block. Dynamo makes a mode for each graph."""
    if mode is None:
        yield
        return
    vars(mode)["dispatch"] = _Dispatch(mode)
    try:
        yield
    finally:
        del vars(mode)["dispatch"]


def mend_composites(module: GraphModule) -> None:
    """Make the result of `max_pool1d` row-major, as in eager mode. A trace sees only the 2-D pooling behind it."""
    for node in list(module.graph.nodes):
        value = node.meta.get("example_value")
        if node.target in _ROW_MAJOR and isinstance(value, torch.Tensor) and not value.requires_grad:
            with module.graph.inserting_after(node):
                dense = module.graph.call_method("clone", (node,), {"memory_format": torch.contiguous_format})
            dense.meta["example_value"] = value.clone(memory_format=torch.contiguous_format)
            node.replace_all_uses_with(dense, partial(operator.is_not, dense))
            module.recompile()


class _Dispatch:
    def __init__(self, mode: FakeTensorMode) -> None:
        self._mode, self._dispatch = mode, mode.dispatch
        self._is_nested = False
        self._known: dict[Hashable, list[Form | None]] = {}
        """A cache of eager's results, since layers repeat and a graph is traced twice."""

    def __call__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None) -> Any:
        kwargs = kwargs or {}
        if self._is_nested or not _can_be_tried(op):
            return self._dispatch(op, types, args, kwargs)
        self._is_nested = True  # The ops inside a fake kernel need no correction.
        try:
            result = self._dispatch(op, types, args, kwargs)
            return result if result is NotImplemented else self._mended(op, (args, kwargs), result)
        finally:
            self._is_nested = False

    def _mended(self, op: OpOverload, arguments: Any, result: Any) -> Any:
        (operands, structure), (results, result_structure) = tree_flatten(arguments), tree_flatten(result)
        if not all(map(_is_known, (*operands, *results))) or not any(isinstance(n, FakeTensor) for n in results):
            return result
        traced = tuple(map(_as_traced, operands))
        if all(each.strides == _row_major(each.dims) for each in traced if isinstance(each, Form)):
            return result
        if (key := (op, str(structure), repr(traced))) not in self._known:
            self._known[key] = _eager_forms(op, structure, traced)
        if len(forms := self._known[key]) != len(results):
            return result
        return tree_unflatten(map(self._with_strides, results, forms), result_structure)

    def _with_strides(self, fake: Any, eager: Form | None) -> Any:
        if eager is None or not isinstance(fake, FakeTensor):
            return fake
        traced = _as_traced(fake)
        if traced.dims != eager.dims or traced == eager or not (strides := _symbolic_strides(fake.shape, eager)):
            return fake
        with self._mode:
            return torch.empty_strided(fake.shape, strides, dtype=fake.dtype, device=fake.device)


def _can_be_tried(op: Any) -> bool:
    """Whether the op can be run without effects, even on the random state. Backward ops keep their traced strides."""
    if not isinstance(op, OpOverload) or op.namespace != "aten" or op._schema.is_mutable or gives_view(op):
        return False
    is_random = torch.Tag.nondeterministic_seeded in op.tags and not converter_of(op)
    name = op.overloadpacket.__name__
    return not is_random and name not in _TRUSTED and "backward" not in name


def _is_known(value: Any) -> bool:
    """Whether a real value can be made to stand in for this one."""
    if isinstance(value, torch.Tensor):
        is_plain = value.device.type == "cpu" and value.layout == torch.strided and not value.is_nested
        return is_plain and all(map(_is_known, (*value.shape, *value.stride())))
    return not isinstance(value, _SYMBOLIC) or value.node.has_hint()


def _as_traced(value: Any) -> Any:
    """Replace symbolic sizes by their values in the call that is being traced. This adds no guard."""
    if isinstance(value, torch.Tensor):
        return Form(tuple(map(_as_traced, value.shape)), tuple(map(_as_traced, value.stride())), value.dtype)
    return value.node.hint if isinstance(value, _SYMBOLIC) else value


def _row_major(dims: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(dims[axis + 1 :]) for axis in range(len(dims)))


def _eager_forms(op: OpOverload, structure: Any, operands: Sequence[Any]) -> list[Form | None]:
    """Run the op, and return the forms of its results. The list is empty if it refuses both zeros and ones."""
    with _disable_current_modes(), no_python_dispatcher(), torch._C._DisableTorchDispatch(), torch.no_grad():
        for fill in (0, 1):
            real = [_filled(each, fill) if isinstance(each, Form) else each for each in operands]
            args, kwargs = tree_unflatten(real, structure)
            try:
                results = tree_leaves(op(*args, **kwargs))
            except (RuntimeError, IndexError, ValueError):
                continue
            return [Form.of(each) if isinstance(each, torch.Tensor) else None for each in results]
    return []


def _filled(form: Form, fill: int) -> torch.Tensor:
    span = 1 + sum((dim - 1) * stride for dim, stride in zip(form.dims, form.strides, strict=True) if dim)
    return torch.full((span,), fill, dtype=form.dtype, device="cpu").as_strided(form.dims, form.strides)


def _symbolic_strides(dims: Sequence[Any], eager: Form) -> list[Any] | None:
    """Express eager's strides as products of the symbolic dims, or return None if they leave gaps.

    The stride of an axis of extent 1 addresses nothing, but is kept because Dynamo's guards compare it.
    """
    products: dict[int, Any] = {1: 1}
    size = 1
    for axis in sorted(range(len(dims)), key=eager.strides.__getitem__):
        if eager.dims[axis] != 1:
            if eager.strides[axis] != size or not eager.dims[axis]:
                return None
            products[size * eager.dims[axis]] = products[size] * dims[axis]
            size *= eager.dims[axis]
    return [products.get(stride, stride) for stride in eager.strides]
