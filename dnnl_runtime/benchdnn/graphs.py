"""The graph driver. A graph runs partition by partition, so that its strides and constant properties take effect."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dnnl_runtime import testing
from dnnl_runtime.api import Engine, Stream
from dnnl_runtime.benchdnn.graph_data import seeded_inputs
from dnnl_runtime.benchdnn.graph_verdict import judge, output_name, widened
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
from dnnl_runtime.testing.data import Array


class GraphFrontend:
    option_names = GRAPH_OPTIONS

    def validate_option(self, name: str, value: ConfigValue) -> None:
        with value.blamed():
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
        return GraphSubject(dag, rewrite.fpmath or stored.fpmath, rewrite.partitions, settings)


class GraphSubject:
    def __init__(self, dag: Dag, fpmath: str, expected_partitions: int, settings: BenchdnnSettings) -> None:
        descs = (MemoryDesc(each.shape, each.desc.dtype, strides=each.strides) for each in dag.tensors.values())
        testing.require_memory(descs, to_check=False)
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
        """Run the graph once, since a partition builds its kernels only when it first sees its constants."""
        self._outputs(self._partitions, self.stream)

    def runner(self, cold_cache: str = "none") -> Runner:
        if cold_cache != "none":
            raise Unimplemented("--cold-cache is for primitives; a partition keeps its own copy of its weights")
        return self._partitions.runner()

    def check(self) -> testing.Verdict:
        """Compare with the reference, which runs op by op so that a fusion bug cannot cancel out."""
        with testing.reference_only():
            want = self._outputs(_Partitions(widened(self._dag), Engine("cpu"), "strict", "debug"), Stream("cpu"))
        got = self._outputs(self._partitions, self.stream)
        verdict = judge(self._dag, self._fpmath, got, want)
        is_independent = not any(testing.is_reference(step.impl) for step in self._partitions.steps)
        return replace(verdict, is_independent=is_independent)

    @staticmethod
    def _outputs(partitions: _Partitions, stream: Stream) -> Mapping[str, Array]:
        runner = partitions.runner()
        runner.run(stream)
        stream.wait()
        return runner.outputs()


class _Partitions:
    """The compiled partitions of a graph, in execution order."""

    def __init__(self, dag: Dag, engine: Engine, fpmath: str, policy: str) -> None:
        graph = Graph(engine, fpmath=fpmath)
        for op in dag.ops:
            graph.add_op(op)
        graph.finalize()
        self._dag, self._engine = dag, engine
        self._ports = {tensor.id: _strided(tensor) for tensor in dag.tensors.values()}
        self.compiled: list[CompiledPartition] = []
        for partition in graph.get_partitions(policy):
            if partition.ops[0].kind == "End":  # An End op only marks an output.
                continue
            inputs = [self._ports[port.id] for port in partition.input_ports]
            outputs = [self._ports[port.id] for port in partition.output_ports]
            self.compiled.append(partition.compile(inputs, outputs, engine))
        check(self.compiled, "the graph has no op that computes")

    @property
    def steps(self) -> list[Step]:
        """The steps of all partitions, which are known only after the first run."""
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
            outputs=lambda: {output_name(id): tensors[id].numpy() for id in sorted(outputs)},
            input_bytes=sum(self._ports[id].nbytes for id in inputs),
            output_bytes=sum(self._ports[id].nbytes for id in outputs),
        )


def _strided(tensor: LogicalTensor) -> LogicalTensor:
    return tensor if tensor.layout_type == "strided" else tensor.replace(layout_type="strided")
