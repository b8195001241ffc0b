"""The targets for what the `dnnl` command reads. Each goes as far as planning, and compiles nothing."""

from __future__ import annotations

import contextlib
import io
import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import dnnl_runtime as dnnl
from dnnl_runtime import benchdnn, config, testing
from dnnl_runtime.benchdnn.subject import Skipped
from dnnl_runtime.testing.cases import KINDS, generate

_EXAMPLES = Path(__file__).resolve().parents[1] / "configs"
_INCLUDED = {"shapes": "ic3ih5oc4kh3 # one\n", "other.toml": "[defaults]\ndtype = 'bf16'\n"}
_BENCHDNN_LINES = """
--conv --dir=BWD_WB --dt=f32,bf16 --stag=axb --alg=auto --mb=3 g2ic4ih5oc4kh3ph1n"name" --batch=shapes
--deconv --cfg=u8s8f32 --attr-scales=src:common:0.5+wei:per_oc --attr-zero-points=src:common:1 ic4ih5oc4kh3sh2
--conv --dir=FWD_I --attr-post-ops=sum:0.5:1+add:f32:per_oc:axb+clip:0:6,dw:k3s1p1:f32 ic4ih5oc4kh1
--mode=P --perf-template=%prb%,%-Gflops% --skip-impl=ref --match=ip -v5 --ip --bia-dt=f32 mb2ic4oc3
--matmul --strides=8x1:: --runtime_dims_masks=1:0 --bia-dt=f32 --bia_mask=2 --attr-fpmath=bf16:true 2x4:4x3
--matmul --encoding=csr+0.5:: 4x4:4x3 --reset --attr-dropout=0.5:1:any:2 --attr-rounding-mode=dst:stochastic 2x4:4x3
--sdpa --mask=causal_top_left --scale=div --dt=f16 1x2x3x4:1x2x4x5:1x2x5x4
--rnn --alg=VANILLA_LSTM --prop=BWD_DW --direction=concat --with-peephole=true --cfg=f32 --l=1 l1t2mb2sic4
--bnorm --flags=GCHR --inplace=true mb2ic4ih3 --gnorm --tag=axb g2mb2ic4ih3 --lnorm --flags=CM --ss_dt=bf16 2x8
--pool --alg=avg_np ic2ih5kh3 --lrn --alg=WITHIN ic2ih5ls3 --resampling --alg=linear --sdt=bf16 ic2ih3oh5
--eltwise --alg=clip --alpha=0 --beta=6 2x3 --softmax --alg=LOGSOFTMAX --axis=1 2x3 --shuffle --group=2 2x4
--binary --alg=SELECT --sdt=f32:bf16 2x3:1x3 --reduction --alg=norm_lp_sum --p=2 --eps=0.5 2x3:2x1 --prelu 2x3:1x3
--sum --sdt=f32:s8 --scales=1:2 2x3 --concat --axis=0 --stag=ab:ba 2x3:4x3 --reorder --runtime-dim-mask=1 --ddt=s8 2x3
"""


def parse_problem(data: bytes) -> None:
    with _in_a_folder("unused", b""):
        _plan(config.load(Path(_text(data))))


def problems() -> list[bytes]:
    files = (_EXAMPLES / name for name in ("primitives.toml", "quantized.toml"))
    return [case.label.encode() for file in files for case in config.load(file).cases]


def parse_batch(data: bytes) -> None:
    with _in_a_folder("batch", data) as file:
        with contextlib.suppress(dnnl.Error):
            _plan(config.load_batch(config.ConfigValue("conv"), file))
        _plan_benchdnn([f"--batch={file}"])


def batches() -> list[bytes]:
    shapes = b'\xef\xbb\xbf# layers\r\nmb1ic4ih5\\\r\n  oc4kh3n"a b"\r\n--batch=shapes\r\ng2ic4id3oc4kd1sd2dd1pd0'
    return [shapes, (_EXAMPLES / "benchdnn.txt").read_bytes(), b"--matmul --dt=f32, \\\n bf16 2x3:3x4 --reset 1x1:1x1"]


def parse_benchdnn(data: bytes) -> None:
    with _in_a_folder("unused", b""):
        _plan_benchdnn(_text(data).split(" "))


def benchdnn_lines() -> list[bytes]:
    return _BENCHDNN_LINES.strip().encode().splitlines()


def parse_log(data: bytes) -> None:
    with _in_a_folder("run.log", data) as file:
        _plan(config.load(file))


def logs() -> list[bytes]:
    """What creating two generated problems of each kind prints."""
    dnnl.set_verbose("profile_create")
    with testing.reference_only(), contextlib.redirect_stdout(io.StringIO()) as log:
        for kind, number in itertools.product(KINDS, range(2)):
            dnnl.Primitive(generate(kind, number).describe("cpu"))
    dnnl.set_verbose("none")
    return [line.encode() for line in log.getvalue().splitlines() if ",create:" in line]


def parse_config(data: bytes) -> None:
    with _in_a_folder("config.toml", data) as file:
        _plan(config.load(file))


def configs() -> list[bytes]:
    shared = b"include = 'other.toml'\n[runtime]\nthreads = 1\norder = ['reference:*']\n[[problem]]\nop = 'conv'\n"
    tables = (_EXAMPLES / "training.toml").read_bytes().split(b"[[problem]]")[1:]
    examples = ((_EXAMPLES / name).read_bytes() for name in ("quantized.toml", "resnet18.toml"))
    problem = b"batch = 'shapes'\nmb = [1, 2]\nlayout = { all = 'nhwc', weights = ['hwio', 'any'] }\n"
    return [shared + problem, *(b"[[problem]]" + table for table in tables), *examples]


def _plan(loaded: config.Config) -> None:
    """What a command prints for a problem must be taken back as the same problem."""
    for case in loaded.cases[:2]:
        case.conditions(case.describe())
        try:
            labels = [again.label for again in config.load(Path(case.label)).cases]
        except dnnl.Error as error:
            raise AssertionError(f"{case.label} is not taken back") from error
        assert labels == [case.label]


def _plan_benchdnn(arguments: list[str]) -> None:
    for group in benchdnn.read_commands(arguments)[:4]:
        for job in itertools.islice(group.jobs(), 2):
            with contextlib.suppress(dnnl.Error, Skipped):
                job.frontend.subject(job.problem, job.options, job.settings)


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


@contextlib.contextmanager
def _in_a_folder(name: str, content: bytes) -> Iterator[Path]:
    """This file, beside a few that it may include."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for included, text in _INCLUDED.items():
            Path(included).write_text(text)
        Path(name).write_bytes(content)
        yield Path(name)
