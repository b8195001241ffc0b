import os
import subprocess
import sys

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import post
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.testing import cases, reference_only
from dnnl_runtime.testing.data import filled, random_inputs


@pytest.fixture
def log(capsys):
    """Call it with a setting; it returns the lines so far, as fields after the version."""

    def switch(setting="none"):
        dnnl.set_verbose(setting)
        return [line.split(",")[2:] for line in capsys.readouterr().out.splitlines() if ",info," not in line]

    dnnl.primitive_cache.clear()
    with reference_only():
        yield switch
    dnnl.set_verbose("none")


def execute(pd, **descs):
    descs = dict(pd.arguments) | descs
    values = random_inputs(problem_of(pd).with_descs(descs))
    memories = {name: filled(desc, pd.engine, values.get(name, np.zeros(desc.dims))) for name, desc in descs.items()}
    dnnl.Stream(pd.engine).submit(dnnl.Primitive(pd).bind(memories)).wait()


def test_a_convolution_is_logged_as_onednn_would(log):
    log("profile,filter=conv")
    pd = dnnl.convolution_forward(
        "cpu",
        md((2, 6, 9, 8), "aBcd8b"),
        md((2, 4, 3, 3, 2), "any"),
        md((2, 8, 4, 7), "acdb"),
        strides=(2, 1),
        dilations=(2, 1),
        padding=((1, 2), (0, 0)),
        algorithm="direct",
        post_ops=[post.sum(0.5), post.eltwise("relu"), post.binary("add", md((1, 8, 1, 1)))],
        scales={"weights": dnnl.Quant(3)},
        fpmath="bf16",
    )
    dnnl.Primitive(pd)
    execute(pd)
    lines = log()
    assert [line[1] for line in lines] == ["create:cache_miss", "create:cache_hit", "exec"]
    assert all(float(line[-1]) > 0 for line in lines)
    assert lines[-1][2:-1] == [
        "cpu",
        "convolution",
        "reference:convolution",
        "forward_inference",
        "src:f32:p:blocked:aBcd8b::f0 wei:f32:a:blocked:abcde::f0 bia:undef::undef::: dst:f32::blocked:acdb::f0",
        "attr-fpmath:bf16 attr-scales:wei:3:f32 attr-post-ops:sum:0.5+eltwise_relu+binary_add:f32:2",
        "alg:convolution_direct",
        "g2mb2_ic6oc8_ih9oh4kh3sh2dh1ph1_iw8ow7kw2sw1dw0pw0",
    ]


def test_runtime_dims_show_their_values_at_execution(log):
    log("profile,filter=matmul")
    execute(dnnl.matmul("cpu", md((dnnl.RUNTIME_DIM, 3)), md((3, 4))), src=md((5, 3)), dst=md((5, 4)))
    assert [line[-2] for line in log()] == ["*x3:3x4", "5x3:3x4"]


@pytest.mark.parametrize("kind", cases.KINDS)
def test_every_kind_has_its_line(log, kind):
    for number in range(4):
        case = cases.generate(kind, number)
        log("dispatch")
        with pytest.raises(dnnl.Unimplemented):
            case._replace(keywords=case.keywords | {"skip": "*"}).describe("cpu")
        *_, line = log()
        assert len(line) == 13 and line[7] and line[10] and line[11] == "skipped by '*'"


def test_a_refusal_gives_its_reason_and_source_line(log):
    pytest.importorskip("dnnl_cpu_numba")
    log("dispatch,check")
    dnnl.convolution_forward(
        "cpu", md((1, 2, 4, 4)), md((2, 2, 3, 3)), algorithm="direct", order="*wino*", strict=False
    )
    with pytest.raises(dnnl.InvalidArguments):
        dnnl.matmul("cpu", md((2, 3)), md((4, 5)))
    declined, *_, refused = log()
    assert declined[1:6] == ["create:dispatch", "convolution", "cpu", "convolution", "cpu_numba:winograd_conv"]
    assert declined[-2] == "is not the direct algorithm" and declined[-1].startswith("primitives/winograd.py:")
    assert refused[1:3] == ["create:check", "matmul"] and "(2; 3)" in refused[3] and "products.py:" in refused[4]


def relu_graph(name):
    graph = dnnl.graph.Graph()
    x, y = (dnnl.graph.LogicalTensor(id, "f32", (2, 3)) for id in (0, 1))
    graph.add_op(dnnl.graph.Op(2, "ReLU", [x], [y], name))
    return graph


def test_the_steps_of_a_graph_are_logged_by_name(log, any_engine):
    with dnnl.implementations(order=[], strict=False):
        compiled = dnnl.graph.compile(relu_graph("a,b\n\x1b[2J"), any_engine)
    log(1)
    assert compiled({"0": np.float32([[-1, 2, 3], [4, -5, 6]])})["1"].tolist() == [[0, 2, 3], [4, 0, 6]]
    primitive, step = log()
    assert primitive[:4] == ["primitive", "exec", any_engine.kind, "eltwise"]
    assert step[:6] == ["graph", "exec", any_engine.kind, "", "ReLU", r"a;b\n\x1b[2J"] and step[-1] == primitive[-1]


def test_nothing_is_wrapped_while_the_log_is_off(log):
    log("all,none")
    pd = dnnl.eltwise_forward("cpu", md((2,)), algorithm="relu")
    (launch,) = dnnl.Primitive(pd).bind({name: dnnl.Memory(desc, "cpu") for name, desc in pd.arguments.items()})
    assert not launch.is_blocking and not log()


@pytest.mark.parametrize(
    ("setting", "message"),
    [("profil", "did you mean 'profile'"), ("filter=(", "no regular"), ("filter=(?a)(?u)", "no regular")],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        dnnl.set_verbose(setting)


def run_with(**variables):
    script = """
import dnnl_runtime as dnnl, dnnl_runtime.graph
pd = dnnl.eltwise_forward("cpu", dnnl.MemoryDesc((2,)), algorithm="relu", order="reference:*")
dnnl.Primitive(pd), dnnl.Primitive(pd)
print(dnnl.graph.Graph().fpmath, dnnl.primitive_cache.info().size)
"""
    return subprocess.run([sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True)


def test_onednns_variables():
    *header, first, second, last = run_with(
        ONEDNN_VERBOSE="2",
        DNNL_VERBOSE_TIMESTAMP="1",
        ONEDNN_PRIMITIVE_CACHE_CAPACITY="0",
        ONEDNN_DEFAULT_FPMATH_MODE="BF16",
    ).stdout.splitlines()
    assert any(line.startswith("onednn_verbose,v1,primitive,info,template:timestamp,operation,") for line in header)
    for line in (first, second):
        assert float(line.split(",")[2]) > 1e12 and ",create:cache_miss," in line and ",attr-fpmath:bf16," in line
    assert last == "bf16 0"


@pytest.mark.parametrize("name", ["VERBOSE", "PRIMITIVE_CACHE_CAPACITY", "DEFAULT_FPMATH_MODE"])
def test_a_bad_variable_is_bad_input(name):
    command = [sys.executable, "-m", "dnnl_runtime", "check", "softmax 2x2"]
    done = subprocess.run(command, env=os.environ | {f"ONEDNN_{name}": "-1"}, capture_output=True, text=True)
    assert done.returncode == 2 and f"ONEDNN_{name} is '-1', expected" in done.stderr
