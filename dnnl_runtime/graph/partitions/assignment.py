"""The compiler's internal form of a partition: its ops and the backend that claimed them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from dnnl_runtime.api import Engine
from dnnl_runtime.errors import Error, Unimplemented, check
from dnnl_runtime.graph.backends.backend import GraphBackend, PartitionPlan, Subgraph
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.graph.definition.logical_tensor import LogicalTensor
from dnnl_runtime.graph.sizes.symbols import fixed, is_symbolic


class Assignment(NamedTuple):
    dag: Dag
    outputs: tuple[LogicalTensor, ...]
    """The tensors that are read outside the partition, or not read at all."""
    backend: GraphBackend | None
    kind: str
    engine_kind: str
    fpmath: str

    def supporter(self) -> GraphBackend:
        if self.backend is None:
            raise Unimplemented(f"no graph backend for {self.engine_kind!r} supports {self.dag.ops[0]}")
        return self.backend

    def plan(
        self,
        inputs: Sequence[LogicalTensor],
        outputs: Sequence[LogicalTensor],
        engine: Engine,
        *,
        blocked_layouts: bool,
        **fields: Any,
    ) -> tuple[PartitionPlan, dict[int, LogicalTensor]]:
        """Plan for inputs whose dims are all known. Return the plan, and the outputs in the layouts that it chose.

        `fields` are the fields of `Subgraph` that only the caller knows.
        """
        backend, sources = self.supporter(), {tensor.id: tensor for tensor in inputs}
        dag, targets = self.dag.for_inputs(sources), {}
        if not backend.takes_symbols:
            extents = [dim for tensor in dag.tensors.values() for dim in tensor.shape]
            fixed(
                [
                    *extents,
                    *(n for op in dag.ops for each in op.attrs.values() if isinstance(each, tuple) for n in each),
                ]
            )
        for asked in outputs:
            result = dag.tensors[asked.id]
            check(asked.admits(result.dims), f"output {asked} is asked for, but the inputs give {result}")
            if is_symbolic(*result.shape):
                asked = result
            targets[asked.id] = asked.replace(dtype=result.dtype, dims=result.dims)
        subgraph = Subgraph(
            dag=dag,
            kind=self.kind,
            inputs=tuple(sources.values()),
            outputs=tuple(targets.values()),
            engine=engine,
            fpmath=self.fpmath,
            **fields,
        )
        plan = backend.plan(subgraph)
        blocked = [t for t in targets.values() if t.layout_type == "any" and plan.outputs[t.id].inner_blocks]
        if blocked and not blocked_layouts:
            targets |= {tensor.id: tensor.replace(layout_type="strided") for tensor in blocked}
            plan = backend.plan(dataclasses.replace(subgraph, outputs=tuple(targets.values())))
        for id, asked in targets.items():
            if not is_symbolic(*asked.shape):
                if (given := plan.outputs[id]).is_any or given != asked.desc.resolve(given):
                    raise Error(f"the graph backend {backend.name!r} planned {asked} as {given}, not as {asked.desc}")
                targets[id] = LogicalTensor.from_desc(id, given, backend.name)
        return plan, targets
