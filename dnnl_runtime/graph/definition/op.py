"""Ops: the nodes of a graph."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

from dnnl_runtime.errors import InvalidArguments, Unimplemented, check, suggest
from dnnl_runtime.graph.definition.logical_tensor import UNKNOWN_DIM, Dims, LogicalTensor, logical_tensors
from dnnl_runtime.graph.definition.schemas import SCHEMAS, Schema
from dnnl_runtime.graph.definition.schemas.base import Attrs
from dnnl_runtime.graph.sizes.symbols import Restart, Scope, is_symbolic, same, specialized
from dnnl_runtime.layout import integer

OP_KINDS = tuple(sorted(SCHEMAS))
_TRIED = (1680, 720_720)  # Trial values for unknown dims. Both have many divisors.


@dataclass(frozen=True, init=False, repr=False)
class Op:
    """An operation on logical tensors, with oneDNN's op kinds and attributes.

    `kind` is one of `OP_KINDS`, and the attributes are passed as keywords. An op is immutable. Its attributes and its
    numbers of inputs and outputs are checked when it is created.
    """

    id: int
    kind: str
    inputs: tuple[LogicalTensor, ...]
    outputs: tuple[LogicalTensor, ...]
    name: str
    _attrs: Attrs
    _is_inferred: bool = field(default=False, compare=False)
    """Whether the outputs are known to be what `infer` gives for the inputs."""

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
            vars(self).update(_attrs=SCHEMAS[kind].complete(attrs))

    @property
    def attrs(self) -> Mapping[str, Any]:
        """All attributes of the op's kind, including those left at their defaults."""
        return MappingProxyType(self._attrs)

    def infer(self, inputs: Sequence[LogicalTensor]) -> tuple[LogicalTensor, ...] | None:
        """Infer the row-major outputs for these inputs, ignoring the dims that the op was created with.

        An output dim that depends on an unknown dim is unknown. Returns None if an input lacks its type or rank, or if
        the op is a `Wildcard` or an `End`.
        """
        schema = SCHEMAS[self.kind]
        dtypes = [tensor.dtype for tensor in inputs if tensor.dtype and tensor.dims is not None]
        if schema.shape is None or len(dtypes) < len(inputs):
            return None
        with self.named_in_errors():
            shapes = _partial_shapes(schema, self.attrs, [tensor.dims or () for tensor in inputs])
            types = [each.dtype or schema.output_type(number, dtypes) for number, each in enumerate(self.outputs)]
            return tuple(
                LogicalTensor(output.id, dtype, shapes[number] if shapes else None, property_type=output.property_type)
                for number, (output, dtype) in enumerate(zip(self.outputs, types, strict=True))
            )

    def with_tensors(self, tensors: Mapping[int, LogicalTensor]) -> Op:
        """Return a copy of the op whose tensors are replaced by those with the same ids in `tensors`."""
        inputs, outputs = (tuple(tensors.get(each.id, each) for each in side) for side in (self.inputs, self.outputs))
        copy = Op.__new__(Op)
        vars(copy).update(vars(self), inputs=inputs, outputs=outputs, _is_inferred=False)
        return copy

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except (InvalidArguments, Unimplemented) as error:
            raise type(error)(f"{self}: {error}") from None
        except Restart as restart:
            restart.cause = restart.cause or str(self)
            raise

    def __hash__(self) -> int:
        return self.id

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r}"

    def __repr__(self) -> str:
        inputs, outputs = ([tensor.id for tensor in side] for side in (self.inputs, self.outputs))
        return f"<op {self.id}, {self}: {inputs} -> {outputs}>"


def inferred_op(
    id: int, kind: str, inputs: Sequence[LogicalTensor], outputs: Sequence[LogicalTensor], name: str, attrs: Attrs
) -> Op:
    """Make an op without any checks. The caller has already completed the attributes and inferred the outputs."""
    op, sides = Op.__new__(Op), {"inputs": tuple(inputs), "outputs": tuple(outputs)}
    vars(op).update(sides, id=id, kind=kind, name=name, _attrs=attrs, _is_inferred=True)
    return op


def on_inputs(op: Op, inputs: Sequence[LogicalTensor]) -> Op:
    """Return the op applied to these inputs. The outputs are inferred again unless types and dims are unchanged."""
    if op._is_inferred and all(map(operator.is_, inputs, op.inputs)):
        return op
    pairs = zip(inputs, op.inputs, strict=True)
    is_alike = op._is_inferred and all(new.dtype == old.dtype and same(new.dims, old.dims) for new, old in pairs)
    outputs = op.outputs if is_alike else op.infer(inputs) or [LogicalTensor(t.id, t.dtype) for t in op.outputs]
    return inferred_op(op.id, op.kind, inputs, outputs, op.name, op._attrs)


def _partial_shapes(schema: Schema, attrs: Attrs, inputs: Sequence[Dims]) -> list[Dims] | None:
    """Infer the output dims from inputs that may have unknown dims. Returns None if even the ranks are uncertain."""
    unknown = sum(dims.count(UNKNOWN_DIM) for dims in inputs)
    if not unknown:
        return schema.output_shapes(attrs, inputs)

    def infer(scope: Scope) -> list[Dims]:
        symbols = iter(scope.extents)
        return schema.output_shapes(attrs, [tuple(next(symbols) if n == UNKNOWN_DIM else n for n in d) for d in inputs])

    # An output dim is known if it comes out as the same number for two very different trial values.
    try:
        (_, small), (_, large) = (specialized(infer, [n] * unknown, [None] * unknown, may_fix=False) for n in _TRIED)
    except (Restart, InvalidArguments):
        return None
    return [
        tuple(a if not is_symbolic(a) and same(a, b) else UNKNOWN_DIM for a, b in zip(*pair, strict=True))
        for pair in zip(small, large, strict=True)
    ]
