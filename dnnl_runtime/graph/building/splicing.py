"""Editing a finished outline. The new ops are written with traced tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dnnl_runtime.graph.building.emitting import Emitter
from dnnl_runtime.graph.building.outline import Outline
from dnnl_runtime.graph.building.traced import Traced, input_tensor, name_new
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor, known_dtype, row_major_tensor
from dnnl_runtime.graph.definition.op import Op, inferred_op
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.layout import DataType


class Splicer:
    def __init__(self, outline: Outline) -> None:
        ids = (*outline.dag.tensors, *(op.id for op in outline.dag.ops), *(t.id for t in outline.inputs.values()))
        self._outline, self._emitter = outline, Emitter(max(ids) + 1)
        self._redefined: set[int] = set()

    def read(self, tensor: LogicalTensor) -> Traced:
        x = input_tensor("read", known_dtype(tensor), tensor.shape)
        self._emitter.tensors[x] = tensor
        return x

    def tensor(self, x: Traced, name: str) -> LogicalTensor:
        name_new([x], name)
        self._emitter.add([x])
        return self._emitter.tensors[x]

    def new_tensor(self, dtype: DataType, dims: Dims) -> LogicalTensor:
        return row_major_tensor(next(self._emitter.ids), dtype, dims)

    def add(
        self, kind: str, inputs: Sequence[LogicalTensor], result: LogicalTensor, name: str, **attrs: object
    ) -> None:
        """Add an op that writes `result`, replacing any op that wrote it before."""
        self._emitter.ops.append(inferred_op(next(self._emitter.ids), kind, inputs, [result], name, attrs))
        self._redefined.add(result.id)

    def finished(self, outputs: Mapping[str, LogicalTensor]) -> Outline:
        """Return the edited outline. Each new op goes just before its first reader, which keeps few tensors alive."""
        old = [op for op in self._outline.dag.ops if op.kind != "End" and op.outputs[0].id not in self._redefined]
        new = {tensor.id: op for op in self._emitter.ops for tensor in op.outputs}
        ends = [inferred_op(next(self._emitter.ids), "End", [each], [], name, {}) for name, each in outputs.items()]
        ops: list[Op] = []

        def place(op: Op) -> None:
            for tensor in op.inputs:
                if source := new.pop(tensor.id, None):
                    place(source)
            ops.append(op)

        for op in (*old, *ends):
            place(op)
        dag, constants = Dag(ops), {**self._outline.constants, **self._emitter.constants}
        dag = Dag([*dag.needed_for(outputs.values()), *ends])
        return self._outline._replace(dag=dag, outputs=outputs, constants=constants)
