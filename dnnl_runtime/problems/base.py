"""What all problems have in common."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, Self

from dnnl_runtime.errors import InvalidArguments
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.problems.attributes import Attributes, BinaryOp, EltwiseOp, SumOp, post_op_argument
from dnnl_runtime.problems.shapes import check_broadcasts

FORWARD_PROP_KINDS = ("forward_inference", "forward_training")


class Feature(StrEnum):
    """Something a problem may ask for that would change the result if it were overlooked.

    An implementation sees only problems whose features it lists, so one written today declines tomorrow's.
    """

    ELTWISE_POST_OP = "eltwise post-ops"
    SUM_POST_OP = "sum post-ops"
    BINARY_POST_OP = "binary post-ops"
    RUNTIME_DIMS = "runtime dims"


_POST_OP_FEATURES = {EltwiseOp: Feature.ELTWISE_POST_OP, SumOp: Feature.SUM_POST_OP, BinaryOp: Feature.BINARY_POST_OP}


@dataclass(frozen=True, kw_only=True)
class Problem:
    """An operation on described tensors. Each field that holds a descriptor is an argument of that name."""

    kind: ClassVar[str]
    in_place: ClassVar[tuple[str, ...]] = ()
    """The inputs that may be the very memory given as dst."""
    allows_runtime_dims: ClassVar[bool] = False

    dst: MemoryDesc
    attrs: Attributes = dataclasses.field(default_factory=Attributes)

    def __post_init__(self) -> None:
        for name, desc in self.arguments.items():
            if desc.is_runtime and not self.allows_runtime_dims:
                raise InvalidArguments(f"{name} is {desc}, but {self.kind} takes no runtime dims")
        self.validate()
        for name, desc in self.attrs.operands.items():
            check_broadcasts(name, desc, self.dst.dims)
        for name in self.output_names:
            desc = self.arguments[name]
            if not desc.is_any and desc.size and any(not s.stride and s.extent > 1 for s in desc.sub_axes):
                raise InvalidArguments(f"{name} is {desc}: an output cannot broadcast with a stride of 0")

    def validate(self) -> None:
        """Raise `InvalidArguments` unless the fields fit together."""

    @cached_property
    def arguments(self) -> Mapping[str, MemoryDesc]:
        """Every tensor that an execution needs, by name: inputs, post-op operands, outputs."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        descs = {name: value for name, value in fields.items() if isinstance(value, MemoryDesc)}
        outputs = {name: descs.pop(name) for name in self.output_names}
        return descs | self.attrs.operands | outputs

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("dst",)

    @cached_property
    def features(self) -> frozenset[Feature]:
        used = {_POST_OP_FEATURES[type(op)] for op in self.attrs.post_ops}
        if any(desc.is_runtime for desc in self.arguments.values()):
            used.add(Feature.RUNTIME_DIMS)
        return frozenset(used)

    @property
    def flops(self) -> int:
        """Nominal arithmetic operations, for reporting speed."""
        return self.dst.size

    def replace(self, **changes: Any) -> Self:
        """A validated copy with other fields."""
        return dataclasses.replace(self, **changes)

    def with_descs(self, descs: Mapping[str, MemoryDesc], **changes: Any) -> Self:
        """A validated copy with other descriptors, by argument name."""
        fields = dict(descs)
        post_ops = tuple(
            dataclasses.replace(op, operand=fields.pop(post_op_argument(i), op.operand))
            if isinstance(op, BinaryOp)
            else op
            for i, op in enumerate(self.attrs.post_ops)
        )
        return self.replace(attrs=dataclasses.replace(self.attrs, post_ops=post_ops), **fields, **changes)

    def map_descs(self, function: Callable[[MemoryDesc], MemoryDesc]) -> Self:
        changed = {name: new for name, desc in self.arguments.items() if (new := function(desc)) is not desc}
        return self.with_descs(changed) if changed else self

    def resolve(self, **layouts: Any) -> Self:
        """Give every `any` a layout: the named tag or descriptor's, else dst's for post-op operands, else row-major."""
        descs = {name: desc.resolve(layouts.get(name, "abx")) for name, desc in self.arguments.items()}
        for name, desc in self.attrs.operands.items():
            descs[name] = desc.resolve(descs["dst"] if desc.dims == self.dst.dims else "abx")
        return self.with_descs(descs)

    def __str__(self) -> str:
        tensors = ", ".join(f"{name} {desc}" for name, desc in self.arguments.items())
        post_ops = "".join(f" + {op}" for op in self.attrs.post_ops)
        return f"{self.kind}{post_ops} ({tensors})"
