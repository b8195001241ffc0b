"""The problems of the graph driver. A graph runs partition by partition, so that its strides and constants count."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dnnl_runtime import testing
from dnnl_runtime.api import Engine, Stream
from dnnl_runtime.benchdnn.graph_data import seeded_inputs
from dnnl_runtime.benchdnn.rewriting import GRAPH_OPTIONS, Rewrite
from dnnl_runtime.benchdnn.settings import BenchdnnSettings
from dnnl_runtime.benchdnn.subject import Runner
from dnnl_runtime.config import ConfigValue
from dnnl_runtime.config.files import read_text
from dnnl_runtime.dispatch import implementations, registry
from dnnl_runtime.errors import Error, Unimplemented, check
from dnnl_runtime.graph import CompiledPartition, Graph, LogicalTensor, Step, Tensor
from dnnl_runtime.graph.definition import serialization
from dnnl_runtime.graph.definition.dag import Dag
from dnnl_runtime.layout import MemoryDesc
from dnnl_runtime.testing.checking import NETWORK_NORM
from dnnl_runtime.testing.data import Array
from dnnl_runtime.testing.tolerances import FPMATH_EPSILON

_QUANTIZED_EPSILON = 2.0**-8


class GraphFrontend:
    option_names = GRAPH_OPTIONS

    def validate_option(self, name: str, value: ConfigValue) -> None:
        with suppress(Unimplemented), value.blamed():
            Rewrite().read(name, value.raw)

    def validate_problem(self, problem: ConfigValue) -> None:
        with ConfigValue(None, problem.raw).blamed():
            serialization.load(read_text(Path(problem.raw), problem))

    def subject(
        self, problem: ConfigValue, options: Mapping[str, ConfigValue], settings: BenchdnnSettings
    ) -> GraphSubject:
        stored, rewrite = serialization.load(read_text(Path(problem.raw), problem)), Rewrite()
        for name, value in options.items():
            rewrite.read(name, value.raw)
        dag = rewrite.applied(Dag(stored.ops))
        descs = (MemoryDesc(each.shape, each.desc.dtype, strides=each.strides) for each in dag.tensors.values())
        testing.require_memory(descs, to_check=False)
        return GraphSubject(dag, rewrite.fpmath or stored.fpmath, rewrite.partitions, settings)


class GraphSubject:
    def __init__(self, dag: Dag, fpmath: str, expected_partitions: int, settings: BenchdnnSettings) -> None:
        self._dag, self._fpmath, self.stream = dag, fpmath, Stream(settings.engine)
        skipped = [impl.name for impl in registry.implementations() if not settings.admits(impl.name)] or None
        with implementations(skip=skipped):
            self._partitions = _Partitions(dag, Engine(settings.engine), fpmath, "fusion")
        if expected_partitions not in (0, count := len(self._partitions.compiled)):
            raise Error(f"the graph has {count} partitions, and {expected_partitions} were expected")

    @property
    def impl(self) -> str:
        return "+".join(dict.fromkeys(step.impl for step in self._partitions.steps))

    @property
    def flops(self) -> int:
        return sum(step.pd.flops for step in self._partitions.steps if step.pd)

    def compile(self) -> None:
        """A partition builds its kernels when it first meets its constants."""
        self._outputs(self._partitions, self.stream)

    def runner(self) -> Runner:
        return self._partitions.runner()

    def check(self) -> testing.Verdict:
        """The reference goes op by op, so that a fault in fusion does not cancel out."""
        with testing.reference_only():
            want = dict(self._outputs(_Partitions(self._dag, Engine("cpu"), "strict", "debug"), Stream("cpu")))
        got = dict(self._outputs(self._partitions, self.stream))
        for name in got.keys() & {_name(tensor.id) for tensor in self._quantized if not tensor.desc.dtype.is_float}:
            # They stand for real numbers. Scales such as 0.1 put many on a tie, where the last bit decides.
            found, want[name] = got[name].astype(float), want[name].astype(float)
            got[name] = np.where(np.abs(found - want[name]) <= 1, want[name], found)
        verdict = testing.check_outputs(got, want, self._norm())
        return replace(
            verdict, is_independent=not any(testing.is_reference(step.impl) for step in self._partitions.steps)
        )

    @property
    def _quantized(self) -> list[LogicalTensor]:
        return [op.outputs[0] for op in self._dag.ops if op.kind in ("Quantize", "DynamicQuantize")]

    def _norm(self) -> float:
        """Fusion may leave out the rounding of what passes between ops, and a last bit may decide an integer."""
        written = {tensor.desc.dtype for op in self._dag.ops for tensor in op.outputs}
        epsilons = [FPMATH_EPSILON.get(dtype, 0.0) for dtype in written]
        is_quantized = any(op.kind != "End" for tensor in self._quantized for op in self._dag.consumers(tensor))
        return max(NETWORK_NORM, 2 * max(FPMATH_EPSILON[self._fpmath], _QUANTIZED_EPSILON * is_quantized, *epsilons))

    @staticmethod
    def _outputs(partitions: _Partitions, stream: Stream) -> Mapping[str, Array]:
        runner = partitions.runner()
        runner.run(stream)
        stream.wait()
        return runner.outputs()


class _Partitions:
    """A graph's, compiled in the order in which they run."""

    def __init__(self, dag: Dag, engine: Engine, fpmath: str, policy: str) -> None:
        graph = Graph(engine, fpmath=fpmath)
        for op in dag.ops:
            graph.add_op(op)
        graph.finalize()
        self._dag, self._engine = dag, engine
        self._ports = {tensor.id: _strided(tensor) for tensor in dag.tensors.values()}
        self.compiled: list[CompiledPartition] = []
        for partition in graph.get_partitions(policy):
            if partition.ops[0].kind == "End":  # It only marks an output.
                continue
            inputs = [self._ports[port.id] for port in partition.input_ports]
            outputs = [self._ports[port.id] for port in partition.output_ports]
            self.compiled.append(partition.compile(inputs, outputs, engine))
        check(self.compiled, "the graph has no op that computes")

    @property
    def steps(self) -> list[Step]:
        """Known once they have run."""
        return [step for each in self.compiled for step in each.steps]

    def runner(self) -> Runner:
        ids = {port.id for each in self.compiled for port in (*each.inputs, *each.outputs)}
        tensors = {id: Tensor(self._ports[id], self._engine) for id in ids}
        inputs = {id: values for id, values in seeded_inputs(self._dag).items() if id in tensors}
        for id, values in inputs.items():
            tensors[id].memory.write(values)
        calls = [
            (each, [tensors[port.id] for port in each.inputs], [tensors[port.id] for port in each.outputs])
            for each in self.compiled
        ]
        readers = {id: {op.kind for op in self._dag.consumers(self._ports[id])} for id in ids - inputs.keys()}
        outputs = [id for id, kinds in readers.items() if not kinds or "End" in kinds]
        return Runner(
            run=lambda stream: [each.execute(stream, *sides) for each, *sides in calls],
            outputs=lambda: {_name(id): tensors[id].numpy() for id in sorted(outputs)},
            input_bytes=sum(self._ports[id].nbytes for id in inputs),
            output_bytes=sum(self._ports[id].nbytes for id in outputs),
        )


def _name(id: int) -> str:
    return f"tensor {id}"


def _strided(tensor: LogicalTensor) -> LogicalTensor:
    return tensor if tensor.layout_type == "strided" else tensor.replace(layout_type="strided")
