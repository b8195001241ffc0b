"""For each tuned kernel, a problem whose vectors end after any given number of elements."""

from functools import partial

import dnnl_runtime as dnnl
from dnnl_runtime import MemoryDesc

WIDEST_TILE = 64


def matmul(n, src="f32", weights="f32", tag="ab"):
    return partial(dnnl.matmul, src=MemoryDesc((7, n), src), weights=MemoryDesc((n, n), weights, tag))


def convolution(n, groups=False, dtype="f32", algorithm="direct"):
    weights = MemoryDesc((n, 1, 1, 3, 3) if groups else (n, n, 3, 3), dtype, "any")
    keywords = {"bias": MemoryDesc((n,)), "padding": ((1, 1), (1, 1)), "algorithm": algorithm}
    return partial(dnnl.convolution_forward, src=image(n, dtype), weights=weights, **keywords)


def weights_gradient(n):
    tensors = {"src": image(n + 7), "diff_dst": image(n), "diff_weights": MemoryDesc((n, n + 7, 1, 1))}
    return partial(dnnl.convolution_backward_weights, **tensors)


def image(channels, dtype="f32", tag="nhwc"):
    return MemoryDesc((1, channels, 4, 5), dtype, tag)


TAILS = {
    "eltwise": lambda n: partial(dnnl.eltwise_forward, src=MemoryDesc((n,)), algorithm="tanh"),
    "binary": lambda n: partial(dnnl.binary, src0=MemoryDesc((3, n), "bf16"), src1=MemoryDesc((1, n)), algorithm="add"),
    "transposition": lambda n: partial(dnnl.reorder, src=MemoryDesc((n, n)), dst=MemoryDesc((n, n), "f32", "ba")),
    "blocking": lambda n: partial(dnnl.reorder, src=image(n), dst=image(n, "s8", "aBcd16b")),
    "softmax": lambda n: partial(dnnl.softmax_forward, src=MemoryDesc((3, n)), axis=1),
    "pooling": lambda n: partial(dnnl.pooling_forward, src=image(n), algorithm="max", kernel=(2, 2)),
    "matmul": matmul,
    "bf16 matmul": partial(matmul, src="bf16", weights="bf16"),
    "int8 matmul": partial(matmul, src="u8", weights="s8"),
    "narrow weights": partial(matmul, weights="s8", tag="any"),
    "convolution": convolution,
    "int8 convolution": partial(convolution, dtype="s8"),
    "depthwise": partial(convolution, groups=True),
    "winograd": partial(convolution, algorithm="winograd"),
    "weights gradient": weights_gradient,
}
