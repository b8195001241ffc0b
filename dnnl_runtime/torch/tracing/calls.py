"""The ATen ops behind one call of Dynamo's graph, found by running it on fake tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch._ops import OpOverload
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from dnnl_runtime.torch.aten import converter_of
from dnnl_runtime.torch.decompositions import DECOMPOSITIONS
from dnnl_runtime.torch.extents import expression
from dnnl_runtime.torch.nodes import gives_view
from dnnl_runtime.torch.tensors import Form

_aten = torch.ops.aten
_QUESTIONS = frozenset((*FunctionalTensor.metadata_fns, _aten.is_same_size.default))
_UNPREDICTABLE = frozenset(
    (torch.Tag.data_dependent_output, torch.Tag.inplace_view, torch.Tag.maybe_aliasing_or_mutating)
)


class NeedsAotAutograd(Exception):
    """The graph does something that only AOTAutograd can trace."""


def need(condition: object, reason: str) -> None:
    if not condition:
        raise NeedsAotAutograd(reason)


@dataclass(frozen=True)
class Numbered:
    """The slot of a tensor in a call. Its operands are numbered first, and then the results of its ops."""

    number: int


class AtenStep(NamedTuple):
    op: OpOverload
    """Never an in-place op."""
    args: Any
    kwargs: Any
    result: Any
    """The result, as fake tensors."""
    replaces_operand: bool
    """Whether the step replaces an in-place op. Its result then takes the slot of its first operand."""


class Expansion(NamedTuple):
    steps: Sequence[AtenStep]
    result: Any
    """The call's result, with each tensor replaced by its slot."""


def expansion(call: Callable[[], Any], operands: Sequence[torch.Tensor]) -> Expansion:
    """Record the ATen ops of a call. `operands` must be distinct objects, and all the tensors that it reads."""
    recorder = _Recorder(operands)
    with recorder:
        result = call()
    return Expansion(recorder.steps, recorder.with_slots(result))


class _Recorder(TorchDispatchMode):
    def __init__(self, operands: Sequence[torch.Tensor]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.steps: list[AtenStep] = []
        self._tensors = list(operands)
        self._slots = {id(each): Numbered(number) for number, each in enumerate(operands)}

    def with_slots(self, tree: Any) -> Any:
        def slot(tensor: torch.Tensor) -> Numbered:
            need(id(tensor) in self._slots, "a tensor comes from outside the graph")
            return self._slots[id(tensor)]

        return tree_map_only(torch.Tensor, slot, tree)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op in _QUESTIONS:
            return op(*args, **kwargs)
        with self:  # In inference mode, ops such as `linear` arrive whole.
            if _is_composite(op) and (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                return result
            is_in_place = op._schema.is_mutable
            op = _out_of_place(op) if is_in_place else op
            if op in DECOMPOSITIONS and (result := DECOMPOSITIONS[op](*args, **kwargs)) is not NotImplemented:
                return args[0].copy_(_checked_replacement(op, args[0], result)) if is_in_place else result
        if op is _aten.lift_fresh.default:  # Its operand is real, and holds the values of a `torch.tensor(...)`.
            need(type(args[0]) is torch.Tensor, "a literal has no values")
            return self._added(AtenStep(_aten.lift_fresh_copy.default, tuple(args), {}, op(*args), False))
        if op is _aten._reshape_alias.default:
            op, args = _aten.view.default, args[:2]
        _check_op(op, args)
        result = op(*args, **kwargs)
        _check_result(op, (args, kwargs), result)
        step = AtenStep(op, self.with_slots(tuple(args)), self.with_slots(kwargs), result, is_in_place)
        if not is_in_place:
            return self._added(step)
        _checked_replacement(op, args[0], result)
        self.steps.append(step)
        return args[0]

    def _added(self, step: AtenStep) -> Any:
        self.steps.append(step)
        for tensor in tree_leaves(step.result):
            need(id(tensor) not in self._slots, f"{step.op} returns its operand")
            self._slots[id(tensor)] = Numbered(len(self._tensors))
            self._tensors.append(tensor)
        return step.result


def _is_composite(op: OpOverload) -> bool:
    """Whether to decompose the op. One with its own CPU kernel is kept, as its decomposition may give other values."""
    name = op.name()  # type: ignore[no-untyped-call]
    if not torch._C._dispatch_has_kernel(name):
        return False
    return torch.Tag.maybe_aliasing_or_mutating in op.tags or not torch._C._dispatch_has_kernel_for_dispatch_key(
        name, "CPU"
    )


def _out_of_place(op: OpOverload) -> OpOverload:
    """Return the functional counterpart of an in-place op, such as `add` for `add_`."""
    name = op.overloadpacket.__name__
    packet = getattr(_aten, name[:-1], None) if op.namespace == "aten" and name.endswith("_") else None
    twin = getattr(packet, op._overloadname, None)
    if not isinstance(twin, OpOverload) or not op._schema.returns or gives_view(twin):
        raise NeedsAotAutograd(f"{op} changes an operand")
    need(converter_of(twin) or twin in DECOMPOSITIONS, f"{op} changes an operand")
    ours, theirs = ([(each.name, str(each.type)) for each in one._schema.arguments] for one in (op, twin))
    need(ours == theirs and _UNPREDICTABLE.isdisjoint(op.tags), f"{op} changes an operand")
    return twin


def _checked_replacement(op: OpOverload, operand: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    need(_placement(result) == _placement(operand), f"{op} gives another type or layout than its operand has")
    return result


def _check_op(op: OpOverload, args: Sequence[Any]) -> None:
    need(op.namespace == "aten" or converter_of(op), f"{op} is no ATen op")
    need(_UNPREDICTABLE.isdisjoint(op.tags) and "as_strided" not in str(op), f"{op} reads values or changes a view")
    if torch.Tag.dynamic_output_shape in op.tags:
        is_counted = op is _aten.index.Tensor and all(each is None or each.dtype.itemsize > 1 for each in args[1])
        need(is_counted, f"the size of {op} depends on data")


def _check_result(op: OpOverload, operands: Any, result: Any) -> None:
    results = tree_leaves(result)
    need(all(is_plain(each) for each in results), f"{op} gives more than plain tensors")
    if not gives_view(op):
        storages = {storage_of(each) for each in tree_leaves(operands) if isinstance(each, torch.Tensor)}
        need(storages.isdisjoint(map(storage_of, results)), f"{op} shares memory with an operand")


def is_plain(value: Any) -> bool:
    if type(value) is not FakeTensor or torch._C._functorch.is_functorch_wrapped_tensor(value):
        return False
    return value.layout == torch.strided and not (value.is_nested or value.is_neg() or value.is_conj())


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _placement(tensor: torch.Tensor) -> tuple[Any, ...]:
    return Form.of(tensor), expression(tensor.storage_offset())
