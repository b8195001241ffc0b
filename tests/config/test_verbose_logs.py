import re

import pytest

import dnnl_runtime as dnnl
from dnnl_runtime import config, post
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.testing import reference_only
from dnnl_runtime.testing.cases import KINDS, generate
from dnnl_runtime.testing.execution import run_once

EXEC = "onednn_verbose,v1,primitive,exec,cpu,"
TENSORS = "src:f32::blocked:ab::f0 dst:f32::blocked:ba::f0"
SOFTMAX = f"softmax,jit:avx2,forward_inference,{TENSORS},,alg:softmax_log axis:0,6x20,0.02\n"


@pytest.fixture
def replay(tmp_path):
    def load(text, **flags):
        (tmp_path / "run.log").write_bytes(text.encode() if isinstance(text, str) else text)
        with reference_only():
            return config.load(tmp_path / "run.log", config.flags(**flags)).cases

    return load


@pytest.fixture
def logged(capsys):
    def run(pd, **conditions):
        dnnl.set_verbose("profile_exec")
        try:
            run_once(pd, **conditions)
        finally:
            dnnl.set_verbose("none")
        return capsys.readouterr().out

    return run


def described(log):
    """All but the time, the workspace, and the mark of an offset."""
    return re.sub(r",[^,]*$| ws:[^,]*|0(?=:blocked)", "", log.splitlines()[-1])


@pytest.mark.filterwarnings("ignore:.*this line is left out")
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "fused"])
def test_a_replay_logs_the_same_line(kind, replay, logged):
    replayed = 0
    for number in range(6):
        case = generate(kind, number)
        with reference_only():
            pd = case.describe("cpu")
            log = logged(pd, actual=case.actual)
            try:
                (again,) = replay(log)
            except dnnl.ConfigError:  # An empty problem logs nothing.
                continue
            assert (again.describe().kind, described(logged(again.describe()))) == (kind, described(log))
            replayed += 1
    assert replayed >= 4


SCALAR, ROW = dnnl.MemoryDesc(()), dnnl.MemoryDesc((5,))
INDEX = dnnl.MemoryDesc((), "s32")
WITH_SCALARS = {
    "gather of a row": lambda: dnnl.gather("cpu", dnnl.MemoryDesc((4, 3)), INDEX, axis=0),
    "gather of an element": lambda: dnnl.gather("cpu", ROW, INDEX, axis=0),
    "pad": lambda: dnnl.pad("cpu", SCALAR, padding=()),
    "copy": lambda: dnnl.copy("cpu", SCALAR, SCALAR, starts=(), steps=()),
}


@pytest.mark.parametrize("case", WITH_SCALARS)
def test_a_replay_keeps_the_rank_of_a_scalar(case, replay, logged):
    with reference_only():
        pd = WITH_SCALARS[case]()
        (again,) = replay(logged(pd))
        assert again.describe().arguments == pd.arguments


def test_a_line_of_onednn(replay):
    tensors = "src:u8:a:blocked:acdb::f0 wei:s8:ap:blocked:aBdeC16b4c::f8:zpm3"
    tensors += " bia:f32::blocked:a::f0 dst:s8::blocked:acdb::f0"
    attributes = (
        "attr-scales:src0:0:f32+wei:3:f32 attr-post-ops:sum:2+binary_max:f32:2+eltwise_hardswish:0.25+eltwise_elu"
    )
    shape = "g2mb2_ic8oc12_ih7oh4kh3sh2dh0ph1_iw6ow4kw2sw1dw1pw0"
    (case,) = replay(
        f"{EXEC}convolution,brg:avx2,forward_training,{tensors},{attributes},alg:convolution_direct,{shape},0.9"
    )
    problem = problem_of(case.describe())
    assert list(map(str, problem.tensors.values())) == [
        "2x8x7x6 u8 any",
        "2x6x4x3x2 s8 any",
        "12 f32 a",
        "2x12x4x4 s8 acdb",
    ]
    assert (problem.prop_kind, problem.algorithm, problem.axes[1].dilation) == ("forward_training", "direct", 2)
    assert {name: quant.mask for name, quant in problem.attrs.scales} == {"src": 0, "weights": 3}
    assert problem.attrs.post_ops == (
        post.sum(2),
        post.binary("max", dnnl.MemoryDesc((1, 12, 1, 1), "f32", "any")),
        post.eltwise("hardswish", 0.25, 0),
        post.eltwise("elu", 0),
    )


def test_repeats_other_lines_timestamps_and_older_formats(replay):
    older = SOFTMAX.replace(":f32:", "_f32:").replace("::f0", ":f0").replace("6x20", "7x20")
    lines = [
        "onednn_verbose,v1,info,oneDNN v3.13.4\n",
        "onednn_verbose,v1,primitive,create:cache_miss,cpu," + SOFTMAX.replace("6x20", "*x20"),
        f"epoch 1: {EXEC}{SOFTMAX}",
        f"onednn_verbose,v1,1700000000.5,primitive,exec,gpu:0,{SOFTMAX}",
        f"dnnl_verbose,exec,cpu,{older}",
    ]
    cases = replay("".join(lines).replace("\n", "\r\n").encode() + b"\xff\xfe", set=["dtype=bf16"])
    assert [(case.label, case.name) for case in cases] == [
        ("softmax 6x20 dtype=bf16 layout.dst=ba algorithm=log axis=0", "line 3, 2 runs"),
        ("softmax 7x20 dtype=bf16 layout.dst=ba algorithm=log axis=0", "line 5, 1 run"),
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (SOFTMAX[:-8], "the line is cut off"),
        (SOFTMAX.replace(",,", ",attr-new:1,"), "attr-new has no counterpart"),
        (SOFTMAX.replace("ba::f0", "ba::f1:s8m1"), "the layout of .* cannot be written"),
        (SOFTMAX.replace("softmax,", "gemm_api,"), "the primitive is 'gemm_api'"),
        (SOFTMAX.replace("axis:0", "axis:7"), "axis is 7"),
    ],
    ids=["cut", "attribute", "layout", "primitive", "invalid"],
)
def test_a_line_that_cannot_be_replayed_is_named(replay, line, message):
    with pytest.warns(RuntimeWarning, match=f"run.log: line 2: .*{message}"):
        assert len(replay(EXEC + SOFTMAX + EXEC + line)) == 1


def test_the_primitives_of_a_graph_are_known_by_their_creation(replay):
    graph = "onednn_verbose,v1,graph,exec,cpu,,softmax,y,,,,reference:softmax,builtin,0.1\n"
    assert [case.name for case in replay(EXEC.replace("exec", "create:cache_hit") + SOFTMAX + graph)] == ["line 1"]
    with pytest.warns(RuntimeWarning, match="the lines of graphs are left out"):
        replay(EXEC + SOFTMAX + graph)


def test_a_run_at_an_offset_is_the_primitive_that_was_created(replay):
    created, run = (
        EXEC.replace("exec", "create:cache_miss") + SOFTMAX,
        EXEC + SOFTMAX.replace("::blocked", ":0:blocked"),
    )
    assert [case.name for case in replay(created + run)] == ["line 1, 1 run"]


def test_a_log_without_primitives(replay):
    with pytest.raises(dnnl.ConfigError, match="no line is that of a primitive; expected the output of"):
        replay("the program's own lines\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_log_as_powershell_saves_it(replay, encoding):
    saved = (EXEC + SOFTMAX).replace("\n", "\r\n").encode(encoding)
    assert [case.label for case in replay(saved)] == [case.label for case in replay(EXEC + SOFTMAX)]


def test_the_layout_of_statistics_is_replayed(replay, logged):
    pd = dnnl.layer_normalization_forward(
        "cpu", dnnl.MemoryDesc((2, 3, 4)), statistics_tag="ba", prop_kind="forward_training"
    )
    (case,) = replay(logged(pd))
    assert case.describe().desc("mean").strides == (1, 2)
