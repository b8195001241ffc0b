"""The `Graph` class, which collects ops, and is then finalized and divided into partitions."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from dnnl_runtime.api import Engine, EngineLike
from dnnl_runtime.api.memory import as_ndarray
from dnnl_runtime.dispatch import default_fpmath
from dnnl_runtime.errors import InvalidArguments, check, choose
from dnnl_runtime.graph.definition import serialization
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor, logical_tensors
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.partitions.partition import Partition, partition
from dnnl_runtime.layout import DataTypeLike, integer
from dnnl_runtime.layout.dtypes import FPMATH_MODES


class Graph:
    """A graph of ops on logical tensors.

    There are two ways to build one. As in oneDNN, `add_op` takes ops whose ids and tensors you have made yourself. Or
    `input`, `constant`, `op` and `output` pick the ids and infer the shapes for you. Then pass the graph to `compile`,
    or call `finalize` and `get_partitions`.
    """

    def __init__(self, engine_kind: EngineLike = "cpu", *, fpmath: str | None = None) -> None:
        self.engine_kind = Engine.of(engine_kind).kind
        self.fpmath = choose("fpmath", default_fpmath() if fpmath is None else fpmath, FPMATH_MODES)
        self._ops: dict[int, Op] = {}
        self._inputs: dict[str, LogicalTensor] = {}
        self._dim_names: dict[str, list[str | None]] = {}
        self._outputs: dict[str, LogicalTensor] = {}
        self._constants: dict[int, NDArray[Any]] = {}
        self._issued: dict[int, LogicalTensor] = {}
        self._added: set[int] = set()
        self._next_id = 0
        self._dag: Dag | None = None

    @property
    def ops(self) -> tuple[Op, ...]:
        """The ops in the order they were added.

        After `finalize`, they are in execution order and have inferred shapes.
        """
        return tuple(self._ops.values()) if self._dag is None else self._dag.ops

    @property
    def inputs(self) -> Mapping[str, LogicalTensor]:
        """The tensors declared with `input`, by name."""
        return MappingProxyType(self._inputs)

    @property
    def outputs(self) -> Mapping[str, LogicalTensor]:
        """The tensors declared with `output`, by name."""
        return MappingProxyType(self._outputs)

    @property
    def constants(self) -> Mapping[int, NDArray[Any]]:
        """The arrays given to `constant`, by tensor id."""
        return MappingProxyType(self._constants)

    def add_op(self, op: Op) -> None:
        """Add an op. Ops may be added in any order.

        An op whose id is already in the graph is ignored, with a warning if the two differ.
        """
        self._check_open()
        check(isinstance(op, Op), f"expected an Op, got a {type(op).__name__}")
        if (earlier := self._ops.setdefault(op.id, op)) is not op and earlier != op:
            warnings.warn(f"{op} is ignored: {earlier} has the same id, {op.id}", stacklevel=2)
        tensor_ids = [tensor.id for tensor in (*earlier.inputs, *earlier.outputs)]
        self._added.update(tensor_ids)
        self._next_id = max(self._next_id - 1, op.id, *tensor_ids) + 1

    def finalize(self) -> None:
        """Infer shapes and freeze the graph.

        A cycle, or conflicting descriptions of a tensor, raise `InvalidArguments`.
        """
        if self._dag is None:
            self._dag = Dag(self._ops.values()).completed()

    def is_finalized(self) -> bool:
        return self._dag is not None

    def get_partitions(self, policy: str = "fusion") -> list[Partition]:
        """Divide the finalized graph into partitions, and return them in an order in which they can run.

        Every op is in exactly one partition. With the policy "debug", each op gets a partition of its own.
        """
        if self._dag is None:
            raise InvalidArguments("the graph is not finalized; call finalize() first")
        return partition(self._dag, self.engine_kind, self.fpmath, policy)

    def input(self, name: str, dims: Sequence[int | str | None], dtype: DataTypeLike = "f32") -> LogicalTensor:
        """Declare a row-major input, which each call of the compiled graph supplies under `name`.

        A dim that is None, or a name such as "batch", may differ from call to call.
        """
        self._check_name("input", name, self._inputs)
        check(isinstance(dims, Iterable) and not isinstance(dims, str), f"dims is {dims!r}, expected a sequence")
        pattern = tuple(dims)
        tensor = LogicalTensor(self._new_id(), dtype, [None if isinstance(dim, str) else dim for dim in pattern])
        self._inputs[name], self._dim_names[name] = tensor, [dim if isinstance(dim, str) else None for dim in pattern]
        return self._issue(tensor)

    def constant(self, array: Any) -> LogicalTensor:
        """Declare a constant tensor with the values of `array`, which is not copied until the graph is compiled."""
        self._check_open()
        array = as_ndarray(array)
        tensor = self._issue(LogicalTensor(self._new_id(), array.dtype, array.shape, property_type="constant"))
        self._constants[tensor.id] = array
        return tensor

    def op(
        self,
        kind: str,
        /,
        *inputs: LogicalTensor,
        name: str | None = None,
        dtype: DataTypeLike | None = None,
        **attrs: Any,
    ) -> LogicalTensor:
        """Add an op, and return its output with the inferred dims. `dtype` overrides the inferred type."""
        return self.op_with_outputs(1, kind, *inputs, name=name, dtype=dtype, **attrs)[0]

    def op_with_outputs(
        self,
        count: int,
        kind: str,
        /,
        *inputs: LogicalTensor,
        name: str | None = None,
        dtype: DataTypeLike | None = None,
        **attrs: Any,
    ) -> tuple[LogicalTensor, ...]:
        """Like `op`, but add an op with `count` outputs and return them all. `dtype` applies to the first."""
        self._check_own(f"the inputs of {name or kind}", inputs)
        outputs = [
            LogicalTensor(self._new_id(), None if number else dtype) for number in range(integer("count", count))
        ]
        op = Op(self._new_id(), kind, inputs, outputs, name, **attrs)
        inferred = op.infer(inputs) or op.outputs
        self.add_op(op.with_tensors({output.id: output for output in inferred}))
        return tuple(map(self._issue, inferred))

    def output(self, name: str, tensor: LogicalTensor) -> None:
        """Declare an output, which each call of the compiled graph returns under `name`. This adds an `End` op."""
        self._check_name("output", name, self._outputs)
        self._check_own("outputs", [tensor])
        self.add_op(Op(self._new_id(), "End", [tensor], [], name))
        self._outputs[name] = tensor

    def to_json(self) -> str:
        """Return the graph in oneDNN's JSON format, which stores neither the values of constants nor input names."""
        return serialization.dump(Dag(self.ops).completed(), self.engine_kind, self.fpmath)

    @staticmethod
    def from_json(text: str | bytes, engine_kind: EngineLike | None = None) -> Graph:
        """Read a finalized graph from oneDNN's JSON format. `engine_kind` overrides the kind that the text names."""
        stored = serialization.load(text)
        graph = Graph(engine_kind or stored.engine_kind, fpmath=stored.fpmath)
        for op in stored.ops:
            graph.add_op(op)
        graph._outputs = {op.name: op.inputs[0] for op in stored.ops if op.kind == "End"} if stored.is_ours else {}
        graph.finalize()
        return graph

    def _new_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def _issue(self, tensor: LogicalTensor) -> LogicalTensor:
        self._issued[tensor.id] = tensor
        return tensor

    def _check_own(self, what: str, tensors: Sequence[LogicalTensor]) -> None:
        """Reject tensors of another graph, which would silently be taken for the tensors with the same ids here."""
        for tensor in logical_tensors(what, tensors):
            is_own = self._issued[tensor.id] is tensor if tensor.id in self._issued else tensor.id in self._added
            check(is_own, f"{what} hold {tensor}, which does not come from this graph")

    def _check_name(self, side: str, name: str, taken: Mapping[str, LogicalTensor]) -> None:
        self._check_open()
        check(isinstance(name, str) and name, f"an {side}'s name is {name!r}, expected a string")
        check(name not in taken, f"the graph has an {side} named {name!r} already")

    def _check_open(self) -> None:
        check(self._dag is None, "the graph is finalized, and takes nothing more")


def dim_names_of(graph: Graph) -> Mapping[str, Sequence[str | None]]:
    """Return the dim names of each input declared with `Graph.input`. A dim without a name has None."""
    return graph._dim_names


def unused_id(graph: Graph) -> int:
    """Return an id that is higher than that of every op and tensor in the graph."""
    return graph._next_id
