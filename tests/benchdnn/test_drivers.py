"""Each command line asks for the same problem as the words beside it."""

from pathlib import Path

import numpy as np
import pytest

import dnnl_runtime as dnnl
from dnnl_runtime import benchdnn, config
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.benchdnn import cold_cache
from dnnl_runtime.benchdnn.drivers import DRIVERS
from dnnl_runtime.testing import reference_only

TRAINING = "prop_kind=forward_training"
EQUALS = {
    "ic3oc4iw5kw3": f"conv ic3oc4iw5kw3 {TRAINING} bias=true algorithm=direct",
    "--conv --dir=BWD_WB --dt=bf16:f32:bf16 --bia-dt=bf16 --stag=axb --alg=AUTO --mb=3 ic3oc4iw5kw3": (
        "conv mb3ic3oc4iw5kw3 prop_kind=backward_weights dtype=bf16:f32:bf16 bias=bf16 layout.src=nwc"
    ),
    "--conv --dir=FWD_I --cfg=u8s8u8 --attr-scales=dst:common:2 --attr-post-ops=dw_k3s1p1:s8+elu ic4oc4ih4kh1": (
        "conv ic4oc4ih4kh1 dtype=u8:s8:u8 algorithm=direct scales=intermediate:0 post_ops=dw:k3s1p1:s8:s8+elu:0"
    ),
    "--deconv --dir=BWD_D ic3oc4iw5kw3": "deconv ic3oc4iw5kw3 prop_kind=backward_data algorithm=direct",
    "--ip --dir=FWD_I --wtag=ba --attr-fpmath=bf16:true ic3oc4": "ip ic3oc4 layout.weights=ba fpmath=bf16",
    "--matmul --runtime_dims_masks=2:4 --bia-dt=f32 2x3x4:2x4x5": (
        "matmul 2x3x4:2x4x5 runtime_dims.src=2 runtime_dims.weights=4 runtime_dims.dst=6 bias=true bias_mask=2"
    ),
    "--matmul --encoding=csr+0.5:: --strides=::8x1 3x4:4x5": "matmul 3x4:4x5 layout.src=csr:0.5 layout.dst=8x1",
    "--matmul --dt=bf16 --attr-dropout=0.5:1:undef:7 --attr-rounding-mode=dst:stochastic 3x4:4x5": (
        "matmul 3x4:4x5 dtype=bf16 dropout=offset rounding=stochastic"
    ),
    "--sdpa --mask=buffer_2d --mdt=f16 1x2x5x8:1x2x8x7:1x2x7x4": (
        "attention 1x2x5x8:1x2x7x8:1x2x7x4:1x1x5x7 layout.key=abdc dtype.mask=f16"
    ),
    "--rnn --direction=concat --l=2 --mb=3 sic4": (
        "rnn l2mb3sic4 cell=vanilla_rnn activation=relu direction=bidirectional_concat bias=true"
    ),
    "--rnn --alg=VANILLA_LSTM --cfg=f32u8f32u8 --scaling=per_oc sic4": (
        "rnn sic4 cell=lstm bias=true dtype=u8:s8:u8 dtype.src_iter=f32 dtype.dst_iter=f32"
        " scales=src_layer:0+weights_layer:24+weights_iter:24 zero_points=src_layer:0"
    ),
    "--bnorm --dir=BWD_DW --flags=CR ic3iw4": "bnorm ic3iw4 prop_kind=backward use_scale=true fuse_norm_relu=true",
    "--gnorm --dt=bf16:f32 --tag=axb g2ic4iw3": f"gnorm g2ic4iw3 {TRAINING} dtype=bf16:f32 layout.src=axb",
    "--lnorm --flags=HM --ss_dt=f16 3x4": f"lnorm 3x4 {TRAINING} use_shift=true rms_norm=true scale_shift_dtype=f16",
    "--pool --alg=avg_np --tag=nwc ic3iw4kw2": f"pool ic3iw4kw2 {TRAINING} algorithm=avg_exclude_padding layout=acb",
    "--lrn --alg=WITHIN --dir=BWD_D ic3iw4ls3": "lrn ic3iw4ls3 algorithm=within_channel prop_kind=backward",
    "--resampling --alg=linear --ddt=s8 ic3iw4ow6": f"resampling ic3iw4ow6 {TRAINING} algorithm=linear dtype=f32:s8",
    "--eltwise --alg=ELU_DST --alpha=2 5": f"eltwise 5 {TRAINING} algorithm=elu_use_dst_for_bwd alpha=2",
    "--softmax --alg=LOGSOFTMAX --dir=FWD_I 2x3x4": "softmax 2x3x4 algorithm=log axis=1",
    "--binary --alg=MUL --sdt=s8:u8 2x3x4:2": "binary 2x3x4:2x1x1 algorithm=mul dtype=s8:u8:f32 layout.src1=any",
    "--reduction --alg=norm_lp_max --eps=0.5 2x3:2x1": "reduction 2x3:2x1 algorithm=norm_lp_max p=1 epsilon=0.5",
    "--sum --sdt=f32:u8:s8 --stag=ba --scales=2 2x3": (
        "sum 2x3 factors=2:2:2 dtype=f32:u8:s8:f32 layout=ba layout.dst=any"
    ),
    "--concat --sdt=s8 --stag=ab:ba --axis=0 2x3:4x3": "concat 2x3:4x3 axis=0 dtype=s8:s8:f32 layout.src1=ba",
    "--reorder --ddt=s8 --dtag=ba --runtime-dim-mask=1 2x3": "reorder 2x3 dtype=f32:s8 layout.dst=ba runtime_dims=1",
    "--prelu --dir=BWD_DW --sdt=bf16:f32 2x3:1x3": "prelu 2x3:1x3 prop_kind=backward dtype=bf16:f32:bf16",
    "--reorder --runtime-dim-mask=63 2x3": "reorder 2x3 runtime_dims=3",
    "--matmul --runtime_dims_masks=13:12 2x3:3x4": "matmul 2x3:3x4 runtime_dims.src=1 runtime_dims.dst=1",
    "--matmul --attr-post-ops=linear:2:1:5+binary_add:f32:3:ab:8x1 2x3:3x4": (
        "matmul 2x3:3x4 post_ops=linear:2:1+add:f32:3:8x1"
    ),
    "--matmul --dtag=ab --attr-dropout=0.5:1:abx 3x4:4x5": "matmul 3x4:4x5 layout.dst=ab dropout=mask",
    "--matmul --dt=s8:s8:f32 --attr-zero-points=dst:common:2 2x3:3x4": (
        "matmul 2x3:3x4 dtype=s8:s8:f32 zero_points=dst:0"
    ),
    "--pool --dir=FWD_I ic3iw4kw2pw1pw1": "pool ic3iw4kw2pw1",
    "--bnorm --dir=BWD_W --flags=C ic3iw4": "bnorm ic3iw4 prop_kind=backward use_scale=true",
    "--lnorm --stat_tag=axb 2x3x4x5": f"lnorm 2x3x4x5 {TRAINING} statistics_tag=acb",
    "--sdpa --kv_head_number=2 1x4x5x8:1x2x8x7:1x2x7x4": "attention 1x4x5x8:1x2x7x8:1x2x7x4 layout.key=abdc",
    "--rnn --alg=LBR_GRU --trivial-strides=false --tag=ntc --mb=3 t2sic4": (
        "rnn t2mb3sic4 cell=lbr_gru bias=true layout.src_layer=5x11x1 layout.dst_layer=16x5x1"
        " layout.src_iter=17x16x5x1 layout.dst_iter=17x16x5x1"
    ),
    "--shuffle --group=2 --dt=u8 2x6": f"shuffle 2x6 {TRAINING} group_size=2 dtype=u8",
}


def jobs(line):
    return [job for group in benchdnn.read_commands(line.split()) for job in group.jobs()]


@pytest.mark.parametrize("line", EQUALS)
def test_options(line):
    with reference_only():
        (job,), (case,) = jobs(line), config.load(Path(EQUALS[line])).cases
        subject = job.frontend.subject(job.problem, job.options, job.settings)
        assert problem_of(subject._pd) == problem_of(case.describe())
        assert subject.check().passed
    assert jobs(job.repro)[0].repro == job.repro


def test_every_driver_is_tried_and_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/benchdnn.md").read_text(encoding="utf-8")
    assert {jobs(line)[0].driver for line in EQUALS} == DRIVERS.keys()
    assert [name for name in DRIVERS if f"`--{name}`" not in manual] == []


def test_options_persist_and_multiply_until_a_reset():
    line = "--mode=i --matmul --dt=f32,s8 --wtag=,ba 1x2:2x3 --dt= --match=ba 4x5:5x6 --reset 7x8:8x9 --ip ic1oc2"
    assert [job.repro.removeprefix("--mode=I ") for job in jobs(line)] == [
        "--matmul --dt=f32 1x2:2x3",
        "--matmul --dt=f32 --wtag=ba 1x2:2x3",
        "--matmul --dt=s8 1x2:2x3",
        "--matmul --dt=s8 --wtag=ba 1x2:2x3",
        "--matmul --wtag=ba 4x5:5x6",
        "--matmul 7x8:8x9",
        "--ip ic1oc2",
    ]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_batch_files_as_people_save_them(tmp_path, encoding, newline):
    folder = tmp_path / "mes données"
    (folder / "sets").mkdir(parents=True)
    files = {
        "all": "--SOFTMAX --batch=sets/one",
        "sets/one": "--SDT=F32, \\\n BF16 # c\n--batch=shapes",
        "shapes": '2X3n"a b"',
    }
    for name, text in files.items():
        (folder / name).write_text(text + "\n", encoding, newline=newline)
    (group,) = benchdnn.read_commands([f"--batch={folder / 'all'}"])
    assert [job.repro for job in group.jobs()] == [f'--softmax --sdt={dtype} 2X3n"a b"' for dtype in ("F32", "BF16")]
    with reference_only():
        assert [benchdnn.run(job).status for job in group.jobs()] == ["MISTRUSTED"] * 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--conv", "there is no problem to run"),
        ("--matmul --dir=FWD_D 1x1:1x1", "--dir: no option of --matmul, whose own are dt, "),
        ("--attr-postops=relu", "did you mean '--attr-post-ops'"),
        ("--dt f32", "--dt: expected --dt=VALUE"),
        ("--dt=f32,fp16", "--dt: .*did you mean 'f16'"),
        ("--attr-post-ops=relu+add:f32:per_x", "--attr-post-ops: a policy is 'per_x'"),
        ("--lnorm --flags=R", "--flags: R asks for fuse_norm_relu, which layer_normalization does not have"),
        ("--matmul --runtime_dims_masks=a", "--runtime_dims_masks: expected a whole number"),
        ("--eltwise 2y3", "the problem: cannot read '2y3'"),
        ("--num-streams=2", "--num-streams: 2 has no counterpart here"),
        ("--cold-cache=custom", "--cold-cache: expected one of none, wei, all"),
        ("--inputs=nowhere", "--inputs: expected a folder"),
        ("--attr-post-ops=relu:1:2:x", "--attr-post-ops: expected relu"),
        ("--gated_mlp 2x3", "the problem: expected MBxICxOC"),
        ("--brgemm", "--brgemm: this driver has no counterpart here"),
        ("--perf-template=%clocks%", "%clocks% has no counterpart here"),
        ("--match=(", "--match: not a regular expression"),
        ("--match=(?a)(?u)x", "--match: not a regular expression"),
        pytest.param(f"--eltwise --alpha={'1' * 10**6}z", "--alpha: expected a number", id="endless digits"),
        ("--engine=tpu", "--engine: no device of kind 'tpu'"),
        ("--batch=nowhere", "--batch: cannot read nowhere"),
        (f"--mb={',' * 1000} --alg={',' * 1000} ic1oc1iw1kw1", "1,002,001 problems, over the limit of 1,000,000"),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes(line, message):
    with pytest.raises(dnnl.ConfigError, match=message):
        jobs(line)


def test_a_cycle_of_batch_files(tmp_path):
    (tmp_path / "a").write_text("ic1oc1iw1kw1 --batch=b")
    (tmp_path / "b").write_text("\n--batch=a")
    with pytest.raises(dnnl.ConfigError, match="b: line 2: the includes form a cycle"):
        benchdnn.read_commands([f"--batch={tmp_path / 'a'}"])


@pytest.mark.parametrize(
    ("line", "status", "reason"),
    [
        ("--conv --alg=wino ic3oc4iw5kw2sw2", "SKIPPED", "Winograd"),
        ("--pool --alg=avg_np ic1iw4kw2pw2", "SKIPPED", "wholly in the padding"),
        ("--pool --alg=avg_np ic1iw4ow5kw2pw0", "SKIPPED", "wholly in the padding"),
        ("--rnn --alg=VANILLA_LSTM --cfg=u8u8u8u8 --prop=FWD_D sic4", "SKIPPED", "for inference"),
        ("--sdpa --kv_head_number=1 1x4x5x8:1x2x8x7:1x2x7x4", "INVALID_ARGUMENTS", "the keys have 2 heads"),
        ("--matmul --dtag=ab --attr-dropout=0.5:1:ba 3x4:4x5", "UNIMPLEMENTED", "laid out like dst"),
    ],
)
def test_problems_that_do_not_run(line, status, reason):
    outcome = benchdnn.run(*jobs(line))
    assert outcome.status == status and reason in outcome.reason


def test_files_are_sought_among_the_inputs(tmp_path):
    for driver, shape in (("matmul", "1x2:2x3"), ("ip", "ic1oc2")):
        (tmp_path / driver).mkdir()
        (tmp_path / driver / "shapes").write_text(shape)
    arguments = [f"--inputs={tmp_path}", "--matmul", "--batch=shapes", "--ip", "--batch=shapes", "--batch=ip/shapes"]
    assert [group.problem.raw for group in benchdnn.read_commands(arguments)] == ["1x2:2x3", "ic1oc2", "ic1oc2"]


def test_includes_may_add_up_to_more_than_a_config(tmp_path):
    (tmp_path / "shapes").write_text(f"ic1oc1iw1kw1 #{'-' * 10**6}")
    include = f"--batch={tmp_path / 'shapes'}"
    assert len(benchdnn.read_commands([include] * 30)) == 30
    with pytest.raises(dnnl.ConfigError, match="64,000,000 characters"):
        benchdnn.read_commands(["--keep-going=true", *[include] * 64])


@pytest.mark.parametrize(("mode", "cold"), [("none", set()), ("wei", {"weights"}), ("all", {"src", "weights", "dst"})])
def test_a_cold_cache_takes_turns_on_equal_copies(monkeypatch, mode, cold):
    bound, bind = [], dnnl.Primitive.bind
    monkeypatch.setattr(cold_cache, "POOL_BYTES", 400)
    monkeypatch.setattr(dnnl.Primitive, "bind", lambda self, given: bound.append(given) or bind(self, given))
    (job,) = jobs(f"--mode=P --fix-times-per-prb=9 --cold-cache={mode} --impl=reference --matmul 2x3:3x4")
    assert benchdnn.run(job).status == "EXECUTED"
    first, last = bound[0], bound[-1]
    assert {name for name in first if first[name] is not last[name]} == cold
    for each in bound:
        np.testing.assert_allclose(each["dst"].numpy(), first["src"].numpy() @ first["weights"].numpy(), atol=1e-5)
