"""Small problems with tails everywhere, which between them run every portable kernel. A script, too, for "ocl"."""

from support import Target, md

import dnnl_runtime as dnnl
from dnnl_ocl.codegen.step import KERNELS

NVIDIA_ONLY = {"attention", "gemm_streamed", "gemm_tensor", "joined_groups", "joined_taps", "pad", "probe"}
NVIDIA_ONLY |= {"attention_backward", "attention_few", "attention_parts", "gemv_tensor", "resident"}
NVIDIA_ONLY |= {"attention_streamed", "compensation"}
RELU, SUM = dnnl.post.eltwise("relu"), dnnl.post.sum(0.5)
PROBLEMS = {
    "convolution": (
        dnnl.convolution_forward,
        {"src": md((1, 8, 5, 6), "nhwc"), "weights": md((2, 5, 4, 3, 2), "any"), "bias": md((10,)), "padding": 1},
    ),
    "matmul": (dnnl.matmul, {"src": md((2, 9, 19), "acb"), "weights": md((2, 19, 13)), "post_ops": [SUM, RELU]}),
    "depthwise": (dnnl.convolution_forward, {"src": md((1, 6, 7), "nwc"), "weights": md((6, 1, 1, 3)), "strides": 2}),
    "pooling": (dnnl.pooling_forward, {"src": md((1, 5, 4, 5), "nChw8c"), "kernel": 2, "padding": 1}),
    "normalization": (dnnl.batch_normalization_forward, {"src": md((3, 5, 50)), "prop_kind": "forward_training"}),
    "softmax of rows": (dnnl.softmax_forward, {"src": md((3, 301)), "axis": 1}),
    "softmax of columns": (dnnl.softmax_forward, {"src": md((2, 70, 6), dtype="bf16"), "axis": 1, "algorithm": "log"}),
    "attention": (
        dnnl.attention,
        {"query": md((1, 2, 18, 5)), "key": md((1, 1, 40, 5)), "value": md((1, 1, 40, 3)), "causal": True},
    ),
    "one query": (dnnl.attention, {"query": md((1, 2, 1, 8)), **dict.fromkeys(("key", "value"), md((1, 1, 9, 8)))}),
    "int8 matmul": (dnnl.matmul, {"src": md((5, 18), dtype="u8"), "weights": md((18, 7), dtype="s8")}),
    "layer norm in place": (dnnl.layer_normalization_forward, {"src": md((3, 70)), "in_place": "src"}),
    "4-bit conversion": (dnnl.reorder, {"src": md((3, 6)), "dst": md((3, 6), "aB4b", "s4")}),
    "eltwise": (dnnl.eltwise_forward, {"src": md((3, 11), dtype="f16"), "algorithm": "gelu_erf"}),
    "binary": (dnnl.binary, {"src0": md((2, 5, 3), "aBc4b"), "src1": md((1, 5, 1)), "algorithm": "max"}),
    "transpose": (dnnl.reorder, {"src": md((35, 9)), "dst": md((35, 9), "ba")}),
    "square": (dnnl.reorder, {"src": md((35, 67)), "dst": md((35, 67), "ba")}),
    "one row": (dnnl.matmul, {"src": md((1, 72)), "weights": md((72, 5), "ba")}),
    "long sum": (dnnl.matmul, {"src": md((5, 203)), "weights": md((203, 3))}),
    "top-k": (dnnl.top_k, {"src": md((2, 261)), "indices": md((2, 129), dtype="s32"), "k": 129}),
    "conversion": (dnnl.reorder, {"src": md((5, 7)), "dst": md((5, 7), dtype="s8")}),
}


def check_all(engine):
    target, unseen = Target(engine, "ocl:*"), {path.stem for path in KERNELS.glob("*.cl")} - NVIDIA_ONLY
    for describe, problem in PROBLEMS.values():
        target.check(describe, **problem)
        pds = target.accepting(describe, **{name: value for name, value in problem.items() if name != "in_place"})
        unseen -= {step.name for pd in pds for part in getattr(pd._plan, "parts", [pd._plan]) for step in part.steps}
    return unseen


if __name__ == "__main__":
    print("kernels that did not run:", sorted(check_all(dnnl.Engine("ocl"))))
