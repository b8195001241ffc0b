"""Problems with tails everywhere, which between them take every way through the tensor-core kernels."""

import functools

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM, MemoryDesc, Quant, testing
from dnnl_runtime.post import Term

f16, bf16, s8, u8, f32 = (
    functools.partial(lambda dtype, dims, tag=None, **rest: MemoryDesc(dims, dtype, tag, **rest), dtype)
    for dtype in ("f16", "bf16", "s8", "u8", "f32")
)
GELU, SUM = dnnl.post.eltwise("gelu_erf"), dnnl.post.sum(0.5)
X = Term("input", (), "f32", 0)
GATE = dnnl.post.expression(
    [X, Term("input", (), "f16", 1), Term("binary", (1, 0), "f32", "sub"), Term("binary", (0, 2), "f32", "mul")],
    f16((1, 21)),
)
CAPPED_THEN_BIASED_FROM_A_KEY_ON = [
    *(X, Term("input", (), "f16", 1), Term("input", (), "s64", 2), Term("index", (), "s32", 3)),
    Term("eltwise", (0,), "f32", dnnl.post.eltwise("tanh")),
    Term("binary", (4, 1), "f32", "add"),
    Term("binary", (3, 2), "boolean", "ge"),
    Term("select", (5, 4, 6), "f32"),
]
STRIDED = {"strides": 2, "padding": 1}


def _backward(describe, src, weights, dst, **window):
    def backward(engine, **rest):
        hint = dnnl.convolution_forward("cpu", src, weights, dst, prop_kind="forward_training", **window)
        return describe(engine, hint=hint, **window, **rest)

    if describe is dnnl.convolution_backward_data:
        return backward, {"diff_src": src, "weights": weights, "diff_dst": dst}
    return backward, {"src": src, "diff_weights": weights, "diff_dst": dst}


def centred(dtype):
    return {"zero_points": {"src": dnnl.Quant(dtype=dtype)}}


def _attention_gradients(query, key, value, **keywords):
    dst = MemoryDesc((*query.dims[:3], value.dims[3]), query.dtype, "acbd")
    descs = {"query": query, "key": key, "value": value, "dst": dst}
    return descs | {f"diff_{name}": desc for name, desc in descs.items()} | keywords


CASES = {
    "row-major": (
        dnnl.matmul,
        {"src": f16((150, 328)), "weights": f16((328, 200)), "bias": f32((1, 200)), "post_ops": [SUM, GELU]},
    ),
    "several tiles for each unit": (dnnl.matmul, {"src": f16((3, 2900, 136)), "weights": f16((1, 136, 776), "any")}),
    "odd extents": (
        dnnl.matmul,
        {"src": bf16((2, 33, 70)), "weights": bf16((2, 70, 45), "any"), "dst": f32((2, 33, 45))},
    ),
    "transposed, with gaps": (
        dnnl.matmul,
        {"src": f16((75, 67), strides=(1, 80)), "weights": f16((67, 21), strides=(1, 72)), "post_ops": [GATE]},
    ),
    "rows of several axes": (dnnl.matmul, {"src": f16((3, 5, 32), strides=(256, 1, 8)), "weights": f16((1, 32, 64))}),
    "misaligned": (dnnl.matmul, {"src": f16((40, 72), offset0=3), "weights": f16((72, 64))}),
    "runtime rows": (
        dnnl.matmul,
        {
            "src": f16((2, RUNTIME_DIM, 64)),
            "weights": f16((1, 64, 40), "any"),
            "actual": {"src": f16((2, 37, 64)), "dst": f16((2, 37, 40))},
        },
    ),
    "long sums in parts": (dnnl.matmul, {"src": f16((9, 9000)), "weights": f16((9000, 20), "ba"), "post_ops": [GELU]}),
    "4-bit weights": (
        dnnl.matmul,
        {
            "src": f16((37, 160)),
            "weights": MemoryDesc((160, 45), "s4", "any"),
            "scales": {"weights": Quant(3, (16, 1), "f16")},
            "zero_points": {"weights": Quant(3, (32, 1), "s8")},
            "post_ops": [GELU],
        },
    ),
    "8-bit weights": (
        dnnl.matmul,
        {
            "src": f16((2, RUNTIME_DIM, 80)),
            "weights": u8((1, 80, 70), "any"),
            "scales": {"weights": Quant(4)},
            "zero_points": {"weights": Quant(dtype="u8")},
            "actual": {"src": f16((2, 70, 80)), "dst": f16((2, 70, 70))},
        },
    ),
    "exact int8": (
        dnnl.matmul,
        {"src": u8((70, 150)), "weights": s8((150, 36)), "dst": MemoryDesc((70, 36), "s32")},
    ),
    "aligned int8": (
        dnnl.matmul,
        {"src": s8((3, 300, 272)), "weights": s8((3, 272, 140), "acb"), "dst": f32((3, 300, 140))},
    ),
    "aligned tf32": (dnnl.matmul, {"src": f32((270, 100)), "weights": f32((100, 264), "ba"), "fpmath": "tf32"}),
    "pointwise": (
        dnnl.convolution_forward,
        {"src": bf16((3, 136, 9, 11), "nhwc"), "weights": bf16((72, 136, 1, 1), "any")},
    ),
    "open pointwise": (
        dnnl.convolution_forward,
        {
            "src": f16((RUNTIME_DIM, 136, RUNTIME_DIM, RUNTIME_DIM), "nhwc"),
            "weights": f16((72, 136, 1, 1), "any"),
            "actual": {"src": f16((3, 136, 9, 11), "nhwc"), "dst": f16((3, 72, 9, 11), "nhwc")},
        },
    ),
    "tf32": (dnnl.inner_product_forward, {"src": f32((20, 50)), "weights": f32((35, 50)), "fpmath": "tf32"}),
    "three channels": (
        dnnl.convolution_forward,
        {"src": f16((2, 3, 12, 13)), "weights": f16((24, 3, 5, 5), "any"), "bias": f16((24,)), **STRIDED},
    ),
    "three channels, open": (
        dnnl.convolution_forward,
        {
            "src": f16((RUNTIME_DIM, 3, RUNTIME_DIM, RUNTIME_DIM), "nhwc"),
            "weights": f16((24, 3, 3, 3), "any"),
            "dilations": (1, 2),
            "padding": 1,
            "actual": {"src": f16((2, 3, 7, 11), "nhwc"), "dst": f16((2, 24, 7, 9), "nhwc")},
        },
    ),
    "small groups": (
        dnnl.convolution_forward,
        {"src": f16((2, 48, 7, 9), "nhwc"), "weights": f16((12, 5, 4, 3, 3), "any"), "bias": f16((60,)), **STRIDED},
    ),
    "zero point of src": (
        dnnl.matmul,
        {"src": u8((2, 70, 272)), "weights": s8((1, 272, 140), "any"), "dst": f32((2, 70, 140)), **centred("u8")},
    ),
    "zero point and plain weights": (
        dnnl.convolution_forward,
        {
            "src": s8((1, 200, 3, 4), "nhwc"),
            "weights": s8((20, 200, 3, 3)),
            "dst": f32((1, 20, 3, 4), "any"),
            "padding": 1,
            **centred("s8"),
        },
    ),
    "zero point and groups": (
        dnnl.convolution_forward,
        {
            "src": u8((2, 48, 7, 9), "nhwc"),
            "weights": s8((12, 5, 4, 3, 3), "any"),
            "dst": f32((2, 60, 4, 5), "any"),
            **STRIDED,
            **centred("u8"),
        },
    ),
    "zero point and colours": (
        dnnl.convolution_forward,
        {
            "src": u8((RUNTIME_DIM, 3, RUNTIME_DIM, RUNTIME_DIM)),
            "weights": s8((24, 3, 3, 3), "any"),
            "dst": f32((RUNTIME_DIM, 24, RUNTIME_DIM, RUNTIME_DIM), "nhwc"),
            "padding": 1,
            "actual": {"src": u8((2, 3, 7, 11)), "dst": f32((2, 24, 7, 11), "nhwc")},
            **centred("u8"),
        },
    ),
    "quantized groups": (
        dnnl.convolution_forward,
        {
            "src": s8((1, 32, 9, 7), "nhwc"),
            "weights": s8((2, 10, 16, 3, 3), "any"),
            "dst": u8((1, 20, 7, 5), "nhwc"),
            "scales": {"src": Quant(), "weights": Quant(3), "dst": Quant()},
            "zero_points": {"dst": Quant()},
        },
    ),
    "backward to the data": _backward(
        dnnl.convolution_backward_data,
        f16((2, 24, 9, 8), "nhwc"),
        f16((40, 24, 3, 3), "ohwi"),
        f16((2, 40, 5, 4), "nhwc"),
        **STRIDED,
    ),
    "backward to the weights": _backward(
        dnnl.convolution_backward_weights,
        bf16((5, 24, 9, 8), "nhwc"),
        f32((20, 24, 3, 3)),
        bf16((5, 20, 5, 4), "nhwc"),
        **STRIDED,
    ),
    "pointwise, backward to the weights": _backward(
        dnnl.convolution_backward_weights,
        f16((7, 72, 9, 11), "nhwc"),
        f16((136, 72, 1, 1)),
        f16((7, 136, 9, 11), "nhwc"),
    ),
    "groups, backward to the weights": _backward(
        dnnl.convolution_backward_weights,
        f16((2, 48, 6, 5), "nhwc"),
        f32((2, 16, 24, 2, 3), "any"),
        f16((2, 32, 7, 5), "nhwc"),
        padding=1,
    ),
    "causal attention": (
        dnnl.attention,
        {
            "query": f16((1, 2, 70, 72)),
            "key": f16((1, 1, 300, 72)),
            "value": f16((1, 1, 300, 20)),
            "causal": "bottom_right",
            "softmax": "nan_as_zero",
        },
    ),
    "attention of runtime lengths": (
        dnnl.attention,
        {
            **dict.fromkeys(("query", "key", "value", "dst"), f16((1, 2, RUNTIME_DIM, 32), "acbd")),
            "causal": "bottom_right",
            "actual": {
                name: f16((1, 2, length, 32), "acbd")
                for name, length in (("query", 90), ("key", 70), ("value", 70), ("dst", 90))
            },
        },
    ),
    "attention with several tiles for each unit": (
        dnnl.attention,
        {
            "query": f16((5, 30, 330, 40), "acbd"),
            **dict.fromkeys(("key", "value"), f16((1, 6, 270, 40))),
            "causal": "bottom_right",
        },
    ),
    "attention of long runtime lengths": (
        dnnl.attention,
        {
            **dict.fromkeys(("query", "key", "value", "dst"), f16((RUNTIME_DIM, 22, RUNTIME_DIM, 16), "acbd")),
            "actual": dict.fromkeys(("query", "key", "value", "dst"), f16((3, 22, 300, 16), "acbd")),
        },
    ),
    "attention with lengths": (
        dnnl.attention,
        {
            "query": f16((3, 2, 70, 32)),
            **dict.fromkeys(("key", "value"), f16((3, 1, 150, 32), "cabd")),
            "lengths": MemoryDesc((3,), "s32"),
            "causal": "bottom_right",
        },
    ),
    "attention in a window": (
        dnnl.attention,
        {
            "query": f16((1, 2, 200, 32)),
            **dict.fromkeys(("key", "value"), f16((1, 1, 410, 32))),
            "causal": "bottom_right",
            "window": 70,
            "softmax": "plain",
        },
    ),
    "attention with score terms": (
        dnnl.attention,
        {
            "query": f16((2, 2, 70, 32)),
            **dict.fromkeys(("key", "value"), f16((2, 2, 150, 32))),
            "mask": MemoryDesc((2, 1, 1, 150), "boolean"),
            "score_terms": CAPPED_THEN_BIASED_FROM_A_KEY_ON,
            "score_operands": [f16((1, 2, 70, 150)), MemoryDesc((2, 1, 70, 1), "s64")],
        },
    ),
    "masked attention": (
        dnnl.attention,
        {
            "query": bf16((2, 1, 19, 32), "acbd"),
            "key": bf16((2, 1, 140, 32), "abdc"),
            "value": bf16((2, 1, 140, 96)),
            "mask": MemoryDesc((2, 1, 1, 140), "boolean"),
            "prop_kind": "forward_training",
        },
    ),
    "attention for training": (
        dnnl.attention,
        {
            "query": f16((2, 2, 3, 32)),
            **dict.fromkeys(("key", "value"), f16((2, 1, 2, 32))),
            "causal": "bottom_right",
            "prop_kind": "forward_training",
        },
    ),
    "gradients of attention": (
        dnnl.attention_backward,
        _attention_gradients(f16((1, 2, 256, 128)), f16((1, 2, 256, 128)), f16((1, 2, 256, 128)), causal=True),
    ),
    "gradients in a window": (
        dnnl.attention_backward,
        _attention_gradients(
            f16((1, 2, 135, 24)), f16((1, 1, 275, 24), "acbd"), f16((1, 1, 275, 20)), causal="bottom_right", window=70
        ),
    ),
    "masked gradients": (
        dnnl.attention_backward,
        _attention_gradients(
            bf16((2, 2, 19, 72)),
            bf16((2, 1, 70, 72), "abdc"),
            bf16((2, 1, 70, 40)),
            mask=f32((2, 2, 19, 70)),
            fpmath="bf16",
        ),
    ),
    "gradients of runtime lengths": (
        dnnl.attention_backward,
        _attention_gradients(
            *[f16((1, 2, RUNTIME_DIM, 32), "acbd")] * 3,
            causal="bottom_right",
            actual=_attention_gradients(*(f16((1, 2, length, 32), "acbd") for length in (141, 70, 70)))
            | {"statistics": f32((1, 2, 141))},
        ),
    ),
}


def describe(engine, name):
    function, keywords = CASES[name]
    keywords = {key: value for key, value in keywords.items() if key != "actual"}
    return function(engine, **keywords, order=["ocl:tensor_core_*"], strict=True)


def check(engine, name):
    """The descriptor, and the faults in its results on random data and on whole numbers."""
    pd, actual = describe(engine, name), CASES[name][1].get("actual")
    return pd, [fault for exact in (False, True) for fault in testing.check(pd, actual=actual, exact=exact).faults]
