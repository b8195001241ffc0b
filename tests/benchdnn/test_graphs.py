import numpy as np
import pytest

import dnnl_runtime as dnnl
from dnnl_runtime import benchdnn
from dnnl_runtime.benchdnn.graph_verdict import judge
from dnnl_runtime.graph import Graph, LogicalTensor, Op
from dnnl_runtime.graph.definition.dag import Dag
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
        ("--mode=P --cold-cache=all", "UNIMPLEMENTED", "--cold-cache is for primitives"),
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


def test_the_readers_of_a_removed_op_read_its_input(job):
    dag = rewritten(job("--op-kind=3:undef --in-shapes=4:1x3x1x1"))
    assert ([tensor.id for tensor in dag.ops[0].inputs], dag.tensors[5].dims) == ([0, 4], (2, 3, 6, 6))


def only_job(*arguments):
    (group,) = benchdnn.read_commands(arguments)
    return next(group.jobs())


def test_scales_per_channel_follow_a_new_shape(tmp_path):
    graph = Graph()
    x = graph.input("x", (1, 2), "s8")
    graph.output("y", graph.op("Dequantize", x, qtype="per_channel", scales=[0.5, 2], zps=[1, 3]))
    (tmp_path / "g.json").write_text(graph.to_json())
    attrs = rewritten(only_job("--graph", "--in-shapes=0:1x3", f"--case={tmp_path / 'g.json'}")).ops[0].attrs
    assert (attrs["scales"], attrs["zps"]) == ((0.5, 2, 0.5), (1, 3, 1))


@pytest.mark.parametrize(("policy", "status"), [("fusion", "PASSED"), ("debug", "FAILED")])
def test_the_reference_does_not_round_between_ops(tmp_path, monkeypatch, policy, status):
    """In f16, adding 512 and taking it off again loses all but one bit after the point."""
    graph = Graph()
    x, large = graph.input("x", (64,), "f16"), graph.input("large", (64,), "f16")
    graph.output("y", graph.op("Subtract", graph.op("Add", x, large), large))
    (tmp_path / "g.json").write_text(graph.to_json())
    inputs = {x.id: np.linspace(-1, 1, 64, dtype=np.float16), large.id: np.full(64, 512, np.float16)}
    monkeypatch.setattr(benchdnn.graphs, "seeded_inputs", lambda dag: inputs)
    partitions = Graph.get_partitions
    monkeypatch.setattr(Graph, "get_partitions", lambda self, asked: partitions(self, min(asked, policy)))
    assert benchdnn.run(only_job("--graph", f"--case={tmp_path / 'g.json'}")).status == status


def test_a_gated_mlp_computes_its_formula():
    quantized = "--attr-scales=wei_up:per_dim_01:f32:4x1", "--attr-zero-points=wei_up:common"
    job = only_job("--gated_mlp", "--dt=f32:f32:u4:f32:f32", "--wtag=ba", *quantized, "3x8x6")
    subject = job.frontend.subject(job.problem, job.options, job.settings)
    src, gate, up, scales, zero_point, down = (
        values.astype(float) for _, values in sorted(benchdnn.graphs.seeded_inputs(subject._dag).items())
    )
    hidden = src @ gate / (1 + np.exp(-src @ gate)) * (src @ ((up - zero_point) * np.repeat(scales, 4, axis=0)))
    (got,) = subject._outputs(subject._partitions, subject.stream).values()
    np.testing.assert_allclose(got, hidden @ down, rtol=1e-5, atol=1e-5)
    assert benchdnn.run(job).status == "PASSED"


@pytest.mark.parametrize(("zero_point", "span"), [(0, (0, 4)), (134, (130, 138)), (255, (251, 255))])
def test_quantized_inputs_lie_around_their_zero_point(tmp_path, zero_point, span):
    graph = Graph()
    graph.output("y", graph.op("Dequantize", graph.input("x", (200,), "u8"), scales=[0.1], zps=[zero_point]))
    (tmp_path / "g.json").write_text(graph.to_json())
    (values,) = benchdnn.graphs.seeded_inputs(rewritten(only_job("--graph", f"--case={tmp_path / 'g.json'}"))).values()
    assert (values.min(), values.max()) == span


@pytest.mark.parametrize(
    ("truth", "found", "passes"),
    [(3.25001, 3, True), (3.3, 3, False), (3.3, 3.5, True), (1e6, 57344, True), (3, np.nan, False), (3, np.inf, False)],
)
def test_an_f8_output_is_judged_before_its_rounding(truth, found, passes):
    x, y = LogicalTensor(0, "f32", (1,)), LogicalTensor(1, "f8_e5m2", (1,))
    dag = Dag([Op(2, "Quantize", [x], [y], scales=[1])])
    got, want = np.array([found], y.dtype.numpy), np.float32([truth])
    assert judge(dag, "strict", {"tensor 1": got}, {"tensor 1": want}).passed == passes


def test_seeded_statistics_make_the_rows_of_a_softmax_sum_to_about_1(tmp_path):
    graph = Graph()
    shifted = graph.op("Subtract", graph.input("scores", (8, 512)), graph.input("statistics", (8, 1)))
    graph.output("y", graph.op("Exp", shifted))
    (tmp_path / "g.json").write_text(graph.to_json())
    dag = rewritten(only_job("--graph", f"--case={tmp_path / 'g.json'}"))
    scores, statistics = benchdnn.graphs.seeded_inputs(dag).values()
    sums = np.exp(scores - statistics).sum(-1)
    assert sums.min() > 0.5 and sums.max() < 2
