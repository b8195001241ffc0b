import numpy as np
import pytest

import dnnl_runtime as dnnl
from dnnl_runtime import benchdnn
from dnnl_runtime.graph import Graph
from dnnl_runtime.testing import reference_only


@pytest.fixture
def job(tmp_path):
    """Tensors 0 and 1 go through op 3, a convolution, to 2; op 6 adds 4 to that, giving 5."""
    graph = Graph()
    x, weights = graph.input("x", (2, 3, 6, 6)), graph.constant(np.zeros((2, 3, 3, 3), np.float32))
    y = graph.op("Convolution", x, weights, data_format="NCX", weights_format="OIX")
    graph.output("y", graph.op("Add", y, graph.input("z", (2, 2, 1, 1))))
    (tmp_path / "graph é.json").write_text(graph.to_json(), encoding="utf-8-sig", newline="\r\n")

    def read(options):
        (tmp_path / "batch").write_text(f'--graph {options} --case="graph é.json"', encoding="utf-8")
        (group,) = benchdnn.read_commands([f"--batch={tmp_path / 'batch'}"])
        return next(group.jobs())

    return read


def rewritten(job):
    with reference_only():
        return job.frontend.subject(job.problem, job.options, job.settings)._dag


def test_a_graph_is_checked_and_timed(job):
    outcome = benchdnn.run(job("--mode=CP --fix-times-per-prb=2 --in-shapes=0:*acdb"))
    assert (outcome.status, len(outcome.figures.seconds), outcome.figures.output_bytes) == ("PASSED", 2, 256)
    assert outcome.figures.flops >= 2 * 64 * 27


def test_a_wrong_result_fails(job, monkeypatch):
    calls = iter((1, 1, 1.001))  # For compiling, for the reference, and for the check.
    seeded = benchdnn.graphs.seeded_inputs

    def drifting(dag):
        factor = next(calls)
        return {id: values * np.float32(factor) for id, values in seeded(dag).items()}

    monkeypatch.setattr(benchdnn.graphs, "seeded_inputs", drifting)
    with reference_only():
        outcome = benchdnn.run(job(""))
    assert outcome.status == "FAILED" and "tensor 5: " in outcome.reason


@pytest.mark.parametrize(
    ("options", "dims"),
    [
        ("--mb=5", {0: (5, 3, 6, 6), 1: (2, 3, 3, 3), 4: (5, 2, 1, 1), 5: (5, 2, 4, 4)}),
        ("--in-shapes=0:2x3x9x7+4:scalar", {4: (), 5: (2, 2, 7, 5)}),
        ("--op-attrs=3:strides:2x1*auto_pad:SAME_UPPER", {5: (2, 2, 3, 6)}),
    ],
)
def test_shapes_are_inferred_anew(job, options, dims):
    tensors = rewritten(job(options)).tensors
    assert {id: tensors[id].dims for id in dims} == dims


def test_types_kinds_layouts_and_properties(job):
    changed = job("--dt=bf16 --op-kind=6:Divide --in-shapes=5:*acdb --tensor-property=4:constant")
    dag = rewritten(changed)
    assert ({tensor.dtype for tensor in dag.tensors.values()}, dag.ops[1].kind) == ({"bf16"}, "Divide")
    assert (dag.tensors[5].strides, dag.tensors[4].is_constant) == ((32, 1, 8, 2), True)
    with reference_only():
        assert benchdnn.run(changed).status == "MISTRUSTED"


@pytest.mark.parametrize(
    ("options", "status", "reason"),
    [
        ("--in-shapes=9:2", "INVALID_ARGUMENTS", "the graph has no tensor 9, only 0, 1, 2, 4, 5"),
        ("--op-attrs=3:stride:2", "INVALID_ARGUMENTS", "did you mean 'strides'"),
        ("--op-kind=6:undef", "UNIMPLEMENTED", "removing an op"),
        ("--expected-n-partitions=7", "FAILED", "and 7 were expected"),
        ("--mb=999999999999", "SKIPPED", "Not enough RAM"),
    ],
)
def test_refusals(job, options, status, reason):
    with reference_only():
        outcome = benchdnn.run(job(options))
    assert outcome.status == status and reason in outcome.reason


def test_ties_of_quantization_may_go_either_way(tmp_path):
    graph = Graph()
    x, w = (graph.op("Dequantize", graph.input(name, (16, 16), "s8"), scales=[0.1], zps=[0]) for name in "xw")
    graph.output("y", graph.op("Quantize", graph.op("MatMul", x, w), scales=[0.02], zps=[0], dtype="s8"))
    (tmp_path / "g.json").write_text(graph.to_json())
    (group,) = benchdnn.read_commands(["--graph", f"--case={tmp_path / 'g.json'}"])
    assert benchdnn.run(next(group.jobs())).status == "PASSED"


def test_a_file_that_is_no_graph(tmp_path):
    (tmp_path / "g.json").write_text("{")
    with pytest.raises(dnnl.ConfigError, match=r"g\.json: the graph is not JSON"):
        benchdnn.read_commands(["--graph", f"--case={tmp_path / 'g.json'}"])
