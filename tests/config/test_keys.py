"""What the keys of a [[problem]] ask of the library."""

import contextlib
from pathlib import Path

import pytest

import dnnl_runtime as dnnl
from dnnl_runtime import Quant, config, post, testing
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.config.families import FAMILIES
from dnnl_runtime.problems import BinaryOp, RnnBackward
from dnnl_runtime.testing.cases import KINDS
from dnnl_runtime.testing.execution import run_once

CONFIGS = Path(__file__).parents[2] / "configs"
ON_REFERENCE = config.flags(order=["reference:*"])


def inline(text):
    (case,) = config.load(Path(text), ON_REFERENCE).cases
    return case


def asked(text):
    return problem_of(inline(text).describe())


def described(text):
    return {name: str(desc) for name, desc in asked(text).tensors.items()}


def test_the_examples_reach_every_kind_of_problem_and_their_labels_read_back():
    cases = config.load(CONFIGS / "primitives.toml", ON_REFERENCE).cases
    assert {case.describe().kind for case in cases} == KINDS.keys() - {"fused"}  # Only graphs make that.
    assert [testing.check(case.describe()).faults for case in cases] == [()] * len(cases)
    for name in ("quantized", "training"):
        cases += config.load(CONFIGS / f"{name}.toml", ON_REFERENCE).cases
    assert [asked(case.label) for case in cases] == [problem_of(case.describe()) for case in cases]


def test_a_key_changes_the_problem_or_is_refused():
    probes = {"boolean": "true", "number": "0.375", "integer": "1"}
    ignored = []
    for case in config.load(CONFIGS / "primitives.toml", ON_REFERENCE).cases:
        family, before = FAMILIES[case.label.split()[0]], problem_of(case.describe())
        if isinstance(before, RnnBackward):  # It has the keys of the forward pass, and is slow to describe.
            continue
        words = {f"dtype.{tensor}": "bf16" for tensor in family.tensors if family.main}
        for name, key in family.options.items():
            if key.default is None and not key.is_required:
                words[name] = probes.get(key.json.get("type"), "bf16")
        for name, text in words.items():
            with contextlib.suppress(dnnl.Error):
                if f" {name}=" not in case.label and asked(f"{case.label} {name}={text}") == before:
                    ignored.append(f"{case.label} {name}={text}")
    assert ignored == []


@pytest.mark.parametrize(
    ("shape", "dst", "padding"),
    [("ic2oc3iw5kw4sw2pw1", (2, 3, 10), (1, 1)), ("ic2oc3iw5ow10kw3sw2", (2, 3, 10), (0, 1))],
)
def test_deconvolution_notation(shape, dst, padding):
    deconvolution = asked(f"deconv {shape}")
    assert (deconvolution.dst.dims, deconvolution.axes[0][-2:]) == (dst, padding)


def test_a_gradient_is_like_its_tensor_unless_it_is_named():
    text = "conv ic3oc4iw5kw1 prop_kind=backward_weights dtype=bf16 dtype.diff_weights=f32 layout=NWC bias=f16"
    assert described(text) == {
        "src": "2x3x5 bf16 acb",
        "diff_dst": "2x4x5 bf16 acb",
        "diff_weights": "4x3x1 f32 any",
        "diff_bias": "4 f16 a",
    }


def test_the_tensors_of_a_recurrent_layer():
    text = "rnn t3mb2sic4slc5dhc6dic4 cell=lstm projection=true direction=bidirectional_concat last_state=false"
    assert described(f"{text} dtype=bf16:f16:f32 layout.src_layer=ntc") == {
        "src_layer": "3x2x5 bf16 bac",
        "weights_layer": "1x2x5x4x6 f16 any",
        "weights_iter": "1x2x4x4x6 f16 any",
        "weights_projection": "1x2x6x4 f16 any",
        "src_iter": "1x2x2x4 bf16 any",
        "src_iter_c": "1x2x2x6 f32 any",
        "dst_layer": "3x2x8 f32 any",
    }


def test_strides_sparsity_and_the_mask_of_a_bias():
    matmul = asked("matmul 4x10:10x6 layout.src=csr:0.75 layout.weights=8x1 bias=true bias_mask=1")
    assert (matmul.src.nnz, matmul.weights.strides, matmul.bias.dims) == (10, (8, 1), (4, 1))


@pytest.mark.parametrize(
    ("text", "scales"),
    [
        ("conv g2ic4oc4iw3kw1 scales=wei:per_oc+dst:per_oc", {"weights": Quant(3), "dst": Quant(2)}),
        ("ip ic4oc4 scales=src:common:2+weights:per_oc:bf16", {"src": Quant(), "weights": Quant(1, dtype="bf16")}),
        ("matmul 2x3x8:2x8x4 scales=wei:per_ocic:f32:4x1", {"weights": Quant(6, (4, 1))}),
        ("matmul 3x8:8x32 dtype=f32:f32:f8_e4m3 scales=dst:mx", {"dst": Quant(3, mode="dynamic_mx")}),
        ("concat 2x3:2x4 scales=msrc1:0", {"srcs[1]": Quant()}),
        ("binary 2x3:2x3 algorithm=add scales=src:common+src1:common", {"src0": Quant(), "src1": Quant()}),
    ],
)
def test_scales(text, scales):
    assert dict(asked(text).attrs.scales) == {name: quant.typed("f32") for name, quant in scales.items()}


def test_the_values_of_scales_and_of_dropout_are_used():
    def dst(text):
        case = inline(text)
        pd = case.describe()
        return run_once(pd, **case.conditions(pd))["dst"]

    assert (dst("reorder 3x4 scales=src:common:1e+1") == dst("reorder 3x4") * 10).all()
    assert not dst("softmax 3x4 dropout=plain dropout_probability=1").any()


def test_further_post_ops_and_modes():
    chain = "sum:2:3:u8+prelu:per_oc+select:bf16.per_oc:per_dim_0+binary_pow+pow:1:2"
    attrs = asked(f"matmul 3x4:4x5 dtype=s8 post_ops={chain} accumulation=relaxed dropout=mask scratchpad=user").attrs
    assert attrs.post_ops == (
        post.sum(2, 3, "u8"),
        BinaryOp("prelu", dnnl.MemoryDesc((1, 5))),
        post.select(dnnl.MemoryDesc((1, 5), "bf16", "any"), dnnl.MemoryDesc((3, 1), "s8", "any")),
        post.binary("pow", dnnl.MemoryDesc((1, 1), "f32", "any")),
        post.eltwise("pow", 1, 2),
    )
    assert (attrs.accumulation, attrs.dropout, attrs.scratchpad) == ("relaxed", dnnl.Dropout(mask=True), "user")


def test_a_post_op_after_a_depthwise_one_has_its_dims():
    assert asked("conv ic2oc3ih9kh1 post_ops=dw:k3s2p1+add:f32:per_tensor").arguments["post_ops[1]"].dims == (
        2,
        3,
        5,
        5,
    )


def test_runtime_dims_and_in_place():
    case = inline("softmax 3x4 runtime_dims=1 in_place=true")
    pd = case.describe()
    assert pd.desc("src").dims == (dnnl.RUNTIME_DIM, 4)
    known = dict.fromkeys(("src", "dst"), dnnl.MemoryDesc((3, 4)))
    assert case.conditions(pd) == {"actual": known, "in_place": "src", "values": {}}
    assert testing.check(pd, **case.conditions(pd)).passed
    assert testing.bench(pd, 0, **case.conditions(pd)).runs


def test_a_reorder_between_engines(any_engine):
    case = inline(f"reorder 3x4 dtype=f32:s8 dst_engine={any_engine}")
    assert case.describe().engine is any_engine
    assert testing.check(case.describe()).passed
