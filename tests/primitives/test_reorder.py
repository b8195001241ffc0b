import ml_dtypes
import numpy as np
import pytest
from support import md, random_array

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM

IMAGE, WEIGHTS = (2, 19, 5, 7), (20, 21, 3, 2)
LAYOUTS = {
    "scalar": (md(()), md(())),
    "copy": (md((70_001,)), md((70_001,))),
    "transpose": (md((67, 130)), md((67, 130), "ba")),
    "to channels last": (md(IMAGE), md(IMAGE, "nhwc")),
    "to blocks": (md(IMAGE, "nhwc"), md(IMAGE, "nChw16c")),
    "from blocks": (md(IMAGE, "aBcd2b"), md(IMAGE)),
    "between blocks": (md(IMAGE, "nChw16c"), md(IMAGE, "nChw8c")),
    "blocks of 3 to 4": (md(IMAGE, "aBcd3b"), md(IMAGE, "aBcd4b")),
    "to two blocked axes": (md(WEIGHTS), md(WEIGHTS, "ABcd16a2b")),
    "to a twice blocked axis": (md(WEIGHTS, "hwio"), md(WEIGHTS, "ABcd8b16a2b")),
    "between odd weights": (md(WEIGHTS, "ABcd8b16a2b"), md(WEIGHTS, "BAdc3a5b")),
    "mostly padding": (md((1, 1, 2)), md((1, 1, 2), "ABc16a16b")),
    "broadcast": (md((4, 5, 6), strides=(0, 1, 0)), md((4, 5, 6))),
    "rank 12": (md((2,) * 12), md((2,) * 12, "lkjihgfedcba")),
    "between views": (md((6, 30)).submemory((4, 17), (1, 9)), md((9, 20), "ba").submemory((4, 17), (3, 2))),
    "into the padded end of a parent": (md((1, 3, 5, 7)), md(IMAGE, "nChw8c").submemory((1, 3, 5, 7), (1, 16, 0, 0))),
    "into part of a block": (md((2, 3, 5, 7)), md(IMAGE, "nChw8c").submemory((2, 3, 5, 7), (0, 8, 0, 0))),
    "out of part of a block": (md(IMAGE, "nChw8c").submemory((2, 3, 5, 7), (0, 8, 0, 0)), md((2, 3, 5, 7), "nChw8c")),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(target, name):
    src, dst = LAYOUTS[name]
    target.check(dnnl.reorder, src=src, dst=dst, exact=True)


@pytest.mark.parametrize("dtype", ["f64", "f32", "f16", "bf16", "f8_e4m3", "s64", "s32", "u8"])
def test_a_change_of_layout_keeps_every_bit(target, dtype):
    src, dst = md((19, 21), "ab", dtype), md((19, 21), "Ba4b", dtype)
    values = random_array((19, src.nbytes // 19), "u8").view(src.dtype.numpy)
    for impl, outputs in target.run(dnnl.reorder, src=src, dst=dst, data={"src": values}).items():
        assert outputs["dst"].tobytes() == values.tobytes(), impl


INF, NAN = np.inf, np.nan
BF16_MAX = float(ml_dtypes.finfo(ml_dtypes.bfloat16).max)
CONVERSIONS = [
    ("f32", "bf16", [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-23], [1, 1 + 2**-6, 1 + 2**-7]),
    ("f32", "bf16", [NAN, -INF, 3.4e38], [NAN, -INF, INF]),
    ("f32", "f16", [1 + 2**-11, 65519, 65520, 2**-24, 2**-25, NAN], [1, 65504, INF, 2**-24, 0, NAN]),
    ("f16", "f32", [2**-24, -65504, INF, NAN], [2**-24, -65504, INF, NAN]),
    ("bf16", "f16", [BF16_MAX, -1.5, NAN], [INF, -1.5, NAN]),
    ("f32", "s8", [0.5, 1.5, -2.5, 127.5, 1e20, -INF], [0, 2, -2, 127, 127, -128]),
    ("f32", "u8", [-1, 254.5, 255.5, INF], [0, 254, 255, 255]),
    ("f32", "s32", [-1e20, 2147483520, -3.5], [-(2**31), 2147483520, -4]),
    ("s32", "s8", [-129, 300, 2**31 - 1, 7], [-128, 127, 127, 7]),
    ("s8", "u8", [-1, 127], [0, 127]),
    ("u8", "f32", [0, 255], [0, 255]),
    ("s32", "s64", [2**31 - 1, -(2**24) - 1], [2**31 - 1, -(2**24) - 1]),
    ("s64", "s32", [2**40, -(2**63), 2**24 + 1], [2**31 - 1, -(2**31), 2**24 + 1]),
    ("f32", "boolean", [0, 0.25, -3], [False, True, True]),
    ("s8", "s4", [-100, -8, 7, 8, 1], [-8, -8, 7, 7, 1]),
    ("u4", "f32", [0, 15, 9], [0, 15, 9]),
]


@pytest.mark.parametrize(("source", "dtype", "values", "want"), CONVERSIONS)
def test_conversions(target, source, dtype, values, want):
    src, dst = md((len(values),), dtype=source), md((len(values),), dtype=dtype)
    target.expect(want, dnnl.reorder, src=src, dst=dst, data={"src": values}, exact=True)


def test_layout_and_type_at_once(target):
    target.check(dnnl.reorder, src=md(WEIGHTS), dst=md(WEIGHTS, "ABcd8b16a2b", "bf16"), exact=True)


@pytest.mark.parametrize("dims", [(1, 1), (18, 5)])
def test_runtime_dims(target, dims):
    unknown, actual = (RUNTIME_DIM, RUNTIME_DIM), {"src": md(dims), "dst": md(dims, "ba")}
    target.check(dnnl.reorder, src=md(unknown), dst=md(unknown, "ba"), actual=actual, exact=True)
