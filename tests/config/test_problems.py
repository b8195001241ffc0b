import pytest

import dnnl_runtime as dnnl
from dnnl_runtime import config
from dnnl_runtime.config.families import FAMILIES


@pytest.mark.parametrize(
    ("shape", "src", "weights", "dst", "padding"),
    [
        ("ic3oc4iw9kw3", (2, 3, 9), (4, 3, 3), (2, 4, 7), [(0, 0)]),
        ("mb1ic3ih20oc4oh10kh7sh2ph3", (1, 3, 20, 20), (4, 3, 7, 7), (1, 4, 10, 10), [(3, 2)] * 2),
        ("ic3oc4_id5kd3pd1", (2, 3, 5, 5, 5), (4, 3, 3, 3, 3), (2, 4, 5, 5, 5), [(1, 1)] * 3),
        ("g1ic3oc4iw8ow4kw3sw2", (2, 3, 8), (1, 4, 3, 3), (2, 4, 4), [(0, 1)]),
        ("g2ic4oc6ih9kh3dh1_iw8kw1sw3", (2, 4, 9, 8), (2, 3, 2, 3, 1), (2, 6, 5, 3), [(0, 0), (0, -1)]),
        ("ic1oc1iw10ow3kw3sw3", (2, 1, 10), (1, 1, 3), (2, 1, 3), [(0, -1)]),
        ("ic1oc1iw12ow3kw3sw3pw0", (2, 1, 12), (1, 1, 3), (2, 1, 3), [(0, -2)]),
        ('KW3_IW9_OC4_IC3_n"a:b*2"', (2, 3, 9), (4, 3, 3), (2, 4, 7), [(0, 0)]),
    ],
)
def test_convolution_notation(problem, shape, src, weights, dst, padding):
    convolution = problem("convolution", shape)
    assert (convolution.src.dims, convolution.weights.dims, convolution.dst.dims) == (src, weights, dst)
    assert [(axis.before, axis.after) for axis in convolution.axes] == padding


@pytest.mark.parametrize(
    ("op", "shape", "more", "dst", "dst_at_batch_7"),
    [
        ("conv", "ic3oc4iw9kw3mb5", "", (5, 4, 7), (7, 4, 7)),
        ("pool", "ic3ih8kh2sh2", "", (2, 3, 4, 4), (7, 3, 4, 4)),
        ("ip", "mb3ic4ih2oc5", "", (3, 5), (7, 5)),
        ("bnorm", "mb3ic4iw5eps0.001", "", (3, 4, 5), (7, 4, 5)),
        ("matmul", '1x3x4:6x4x5:6x3x5_n"named"', "", (6, 3, 5), (7, 3, 5)),
        ("binary", "2x3x1:1x3x4", "algorithm = 'add'", (2, 3, 4), (7, 3, 4)),
        ("softmax", "2x9", "", (2, 9), (7, 9)),
        ("reorder", "2x9", "", (2, 9), (7, 9)),
    ],
)
def test_shapes_and_the_batch_override(problem, op, shape, more, dst, dst_at_batch_7):
    assert problem(op, shape, more).dst.dims == dst
    assert problem(op, shape, more, mb=7).dst.dims == dst_at_batch_7


def test_the_batch_override_keeps_a_broadcast(problem):
    assert problem("matmul", "6x3x4:1x4x5", mb=2).weights.dims == (1, 4, 5)


def test_every_op_is_named_as_its_primitive():
    assert FAMILIES.keys() <= {impl.family.kind for impl in dnnl.dispatch.registry.implementations()}


def test_types_layouts_and_bias(problem):
    more = "dtype = 'U8:s8:f32'\nbias = true\nlayout = { src = 'nhwc', dst = 'aBx8b' }"
    described = {name: str(desc) for name, desc in problem("conv", "ic3oc4ih5kh1", more).arguments.items()}
    assert described == {
        "src": "2x3x5x5 u8 acdb",
        "weights": "4x3x1x1 s8 any",
        "bias": "4 f32 a",
        "dst": "2x4x5x5 f32 aBcd8b",
    }


def test_post_ops(problem):
    chain = "post_ops = 'sum:0.5 + clip:-1:6 + MUL + add:bf16:per_oc + max:f32:5:cba'"
    assert problem("matmul", "2x3x4:2x4x5", chain).attrs.post_ops == (
        dnnl.post.sum(0.5),
        dnnl.post.eltwise("clip", -1, 6),
        dnnl.post.binary("mul", dnnl.MemoryDesc((1, 1, 1), "f32", "any")),
        dnnl.post.binary("add", dnnl.MemoryDesc((1, 1, 5), "bf16", "any")),
        dnnl.post.binary("max", dnnl.MemoryDesc((2, 1, 5), "f32", "cba")),
    )


def test_lists_multiply_out(cases):
    sweep = "[[problem]]\nop = 'reorder'\nshape = ['2x3', '4x5']\ndtype = ['f32', 'S8']\nlayout.dst = ['ab', 'Ba2b']"
    assert [case.label for case in cases(sweep)] == [
        f"reorder {shape} dtype={dtype} layout.dst={tag}"
        for shape in ("2x3", "4x5")
        for dtype in ("f32", "s8")
        for tag in ("ab", "Ba2b")
    ]


def test_flags_override_a_problem_which_overrides_the_runtime(cases, monkeypatch):
    monkeypatch.setenv("DNNL_IMPL_SKIP", "*")
    table = "[[problem]]\nop = 'softmax'\nshape = '2x3'\n"
    text = f"[runtime]\norder = ['reference:*']\nskip = []\n{table}{table}skip = ['*softmax']"
    plain, skipping = cases(text)
    assert plain.describe().impl == "reference:softmax"
    with pytest.raises(dnnl.Unimplemented):
        skipping.describe()
    assert [case.describe().impl for case in cases(text, skip=["*:matmul"])] == ["reference:softmax"] * 2


CONV = "[[problem]]\nop = 'convolution'\nshape = 'ic3oc4ih5kh3'\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "nothing to run"),
        ("version = 2\nnew_key = 1", "version: the file needs version 2"),
        ("version = '1'", "version: expected a whole number .* without quotes"),
        ("[[problems]]", "problems: unknown key.*did you mean 'problem'"),
        ("a = = 1", "line 1: not valid TOML"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("runtime = 3\n" + CONV, "runtime: expected a table, got 3"),
        ("[runtime]\nengine = 'cpus'\n" + CONV, "runtime.engine: no device.*did you mean 'cpu'"),
        ("[runtime]\norder = ['referense:*']\n" + CONV, r"runtime.order: .*did you mean 'reference:\*'"),
        ("[runtime]\nstrict = true\n" + CONV, "runtime.strict: .*order is empty"),
        ("[runtime]\nthreads = 0\n" + CONV, "runtime.threads: expected a whole number from 1"),
        ("[[problem]]\nshape = '2'", r"problem\[1\].op: missing: one of"),
        ("[[problem]]\nop = 'matmull'", "did you mean 'matmul'"),
        ("[[problem]]\nop = 'matmul'", r"problem\[1\].shape: missing"),
        ("[[problem]]\nop = 'matmul'\nshape = '2x3:4x5'", r"problem\[1\].shape: .*columns of src"),
        ("[[problem]]\nop = 'matmul'\nshape = '2x3:3x5:2x6'", r"the product has dims \(2, 5\)"),
        ("[[problem]]\nop = 'matmul'\nshape = '99999x99999:99999x1'", "over the limit of 2,147,483,648"),
        ("[[problem]]\nop = 'matmul'\nbatch = 8", "the key for the batch size is mb"),
        ("[[problem]]\nop = 'eltwise'\nshape = '2'", r"problem\[1\].algorithm: missing: one of abs"),
        ("[[problem]]\nop = 'eltwise'\nshape = '2'\nalgorithm = 'clip'", r"problem\[1\]: .*clip needs alpha"),
        (CONV.replace("kh3", ""), "the shape lacks kh"),
        (CONV.replace("kh3", "kh9"), "axis h has no output"),
        (CONV.replace("kh3", "kh3sh0"), "must be 1 or more"),
        (CONV.replace("kh3", "kh3kh1"), "gives kh twice"),
        (CONV.replace("kh3", "kh3g2"), "g is 2, which must divide"),
        (CONV.replace("kh3", "kh3id4kd1"), "both height and width"),
        (CONV.replace("kh3", "kh3pad1"), "unknown key 'pad'"),
        (CONV + CONV + "dtpye = 'f32'", r"problem\[2\].dtpye: unknown key.*did you mean 'dtype'"),
        (CONV + "dtype = ['f32', 'fp16']", r"dtype\[2\]: .*did you mean 'f16'"),
        (CONV + "dtype = 'f32:f32'", "one for each of src:weights:dst"),
        (CONV + "dtype = []", "dtype: an empty list"),
        (CONV + "layout = 'abc'", "layout: tag 'abc' has 3 axes"),
        (CONV + "layout.wei = 'abcd'", "layout.wei: unknown key"),
        (CONV + "bias = 'yes'", "bias: expected true or false"),
        (CONV + "post_ops = 'sum+rellu'", "post_ops: .*did you mean 'relu'"),
        (CONV + "post_ops = 'relu:0,1'", "expected a number"),
        (CONV + "post_ops = 'add:f32:16'", "beyond the 4 of the tensor"),
        (CONV + "post_ops = 'dw:3x3'", "expected dw:kKsSpP"),
        (CONV + "prop_kind = 'backward'", "prop_kind: expected one of .*backward_weights"),
        (CONV + "scales = 'weigths:per_oc'", "scales: .*did you mean 'weights'"),
        (CONV + "scales = 'wei:per_oc+weights:common'", "weights is named twice"),
        (CONV + "scales = '0.5'", "expected tensor:policy"),
        ("[[problem]]\nop = 'reorder'\nshape = '2'\ndst_engine = 'tpu'", "dst_engine: no device of kind 'tpu'"),
        (CONV + "dropout_seed = 0", "it needs the key dropout"),
        (CONV + "dropout = 'mask'\ndropout_offset = 1", "it needs a dropout with an offset"),
        (CONV + "bias = true\nprop_kind = 'backward_data'", "bias: has no effect: it needs a pass other than"),
        (CONV + "dtype.bias = 'bf16'", "dtype.bias: has no effect: it needs a problem that has bias"),
        (CONV + "layout.diff_src = 'nhwc'\nprop_kind = 'backward_weights'", "a problem that has diff_src"),
        (CONV + "in_place = true", "convolution cannot run in place"),
        (CONV + "layout.src = '99999999999x25x5x1'", "the buffer of src .* over the limit"),
        (CONV + "layout.src = 'csr'", "layout.src: dims are"),
        ("[[problem]]\nop = 'sum'\nshape = '2'\ndtype.src2 = 's8'", "the problem has only src0, src1, dst"),
        ("[[problem]]\nop = 'concat'\nshape = '2x3:2x4'\naxis = 5", "axis is 5"),
        ("[defaults]\ndtpye = 'f32'\n" + CONV, "defaults.dtpye: unknown key.*did you mean 'dtype'"),
        ("[defaults]\nlayout.weight = 'abcd'\n" + CONV, "no op has this tensor.*did you mean 'weights'"),
        (CONV + f"mb = {list(range(1, 2001))}\ndtype = {['f32'] * 2000}", "4,000,000 problems, over the limit"),
        (f"[[problem]]\nop = 'sum'\nshape = '2'\nfactors = '1{':1' * 1024}'", "1,025 factors, over the limit"),
        ("[[problem]]\nop = 'softmax'\nshape = '2x3'\nruntime_dims = 5", "an axis beyond the 2"),
    ],
)
def test_mistakes_name_the_file_and_the_key(cases, text, message):
    with pytest.raises(dnnl.ConfigError, match=f"c.toml: .*{message}"):
        cases(text)


def test_a_config_saved_on_windows(tmp_path):
    path = tmp_path / "résumé.toml"
    path.write_text(CONV + "name = 'é'\n", encoding="utf-8-sig", newline="\r\n")
    assert [(case.label, case.name) for case in config.load(path).cases] == [("convolution ic3oc4ih5kh3", "é")]
    path.write_text(CONV + "name = 'é'\n", encoding="utf-16", newline="\r\n")
    assert [case.name for case in config.load(path).cases] == ["é"]
    path.write_text(CONV + "name = 'é'\n", encoding="latin-1")
    with pytest.raises(dnnl.ConfigError, match="expected UTF-8"):
        config.load(path)


def test_an_enclosing_block_outranks_the_config(cases):
    (case,) = cases("[runtime]\norder = 'cpu_numba:*'\n[[problem]]\nop = 'softmax'\nshape = '2x3'")
    assert case.describe().impl == "cpu_numba:composed_softmax"
    with dnnl.implementations(order="reference:*"):
        assert case.describe().impl == "reference:softmax"


def test_a_problem_beyond_the_memory_is_refused(cases, monkeypatch):
    monkeypatch.setattr("dnnl_runtime.testing.execution.available_memory", lambda: 10**9)
    with pytest.raises(dnnl.ConfigError, match=r"needs about 1\.6 GB of memory, and there are 1\.0"):
        cases("[[problem]]\nop = 'softmax'\nshape = '10000x10000'")
