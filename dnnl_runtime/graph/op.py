"""Ops: the nodes of a graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check, suggest
from dnnl_runtime.graph.logical_tensor import LogicalTensor, logical_tensors
from dnnl_runtime.graph.schemas import SCHEMAS
from dnnl_runtime.layout import integer

OP_KINDS = tuple(sorted(SCHEMAS))


@dataclass(frozen=True, init=False, repr=False)
class Op:
    """An operation on logical tensors, with oneDNN's kinds and attributes. Immutable, and checked when made."""

    id: int
    kind: str
    inputs: tuple[LogicalTensor, ...]
    outputs: tuple[LogicalTensor, ...]
    name: str
    _attrs: tuple[tuple[str, Any], ...]

    def __init__(
        self,
        id: int,
        kind: str,
        inputs: Sequence[LogicalTensor] = (),
        outputs: Sequence[LogicalTensor] = (),
        /,
        name: str | None = None,
        **attrs: Any,
    ) -> None:
        if kind not in OP_KINDS:
            raise InvalidArguments(f"unknown op kind {kind!r}{suggest(str(kind), OP_KINDS)}")
        check(name is None or isinstance(name, str), f"an op's name is {name!r}, expected a string")
        vars(self).update(id=integer("an op's id", id), kind=kind, name=name or f"{kind.lower()}_{id}")
        with self.named_in_errors():
            vars(self).update(inputs=logical_tensors("inputs", inputs), outputs=logical_tensors("outputs", outputs))
            SCHEMAS[kind].check_arity(len(self.inputs), len(self.outputs))
            vars(self).update(_attrs=tuple(SCHEMAS[kind].complete(attrs).items()))

    @property
    def attrs(self) -> Mapping[str, Any]:
        """Every attribute of its kind, defaults included."""
        return MappingProxyType(dict(self._attrs))

    def infer(self, inputs: Sequence[LogicalTensor]) -> tuple[LogicalTensor, ...] | None:
        """The row-major outputs that these inputs give, whatever dims the op was made with.

        None if that cannot be told: an input lacks its type or a dim, or the op is a `Wildcard`.
        """
        schema = SCHEMAS[self.kind]
        dtypes = [tensor.dtype for tensor in inputs if tensor.dtype and tensor.has_shape]
        if schema.shape is None or len(dtypes) < len(inputs):
            return None
        (output,) = self.outputs
        with self.named_in_errors():
            dims = schema.shape(self.attrs, *(tensor.shape for tensor in inputs))
            dtype = output.dtype or schema.dtype(dtypes)
            return (LogicalTensor(output.id, dtype, dims, property_type=output.property_type),)

    def with_tensors(self, tensors: Mapping[int, LogicalTensor]) -> Op:
        """A copy that holds these descriptions of its tensors."""
        inputs, outputs = ([tensors.get(each.id, each) for each in side] for side in (self.inputs, self.outputs))
        return Op(self.id, self.kind, inputs, outputs, self.name, **self.attrs)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except (InvalidArguments, Unimplemented) as error:
            raise type(error)(f"{self}: {error}") from None

    def __hash__(self) -> int:
        return hash(self.id)

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}"

    def __repr__(self) -> str:
        inputs, outputs = ([tensor.id for tensor in side] for side in (self.inputs, self.outputs))
        return f"<op {self.id}, {self}: {inputs} -> {outputs}>"
