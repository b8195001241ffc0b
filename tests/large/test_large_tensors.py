"""What needs more memory than an ordinary test may take; `make test-large` runs it."""

import os

import numpy as np
import pytest
from support import random_array

import dnnl_runtime as dnnl

pytestmark = pytest.mark.skipif(not os.environ.get("DNNL_TEST_LARGE"), reason="needs 15 GB of memory")


def test_a_convolution_of_7_6_gb_equals_a_cropped_one(target):
    src, weights = (
        np.empty((1, 28, 514, 514, 256), np.float32),
        random_array((12, 28, 1, 1, 1), "s4").astype(np.float32),
    )
    pattern = random_array((514, 256), "s8").astype(np.float32)
    for channel, depth in np.ndindex(28, 514):
        src[0, channel, depth] = pattern + (channel * 514 + depth) % 251
    try:
        args = {"src": dnnl.asmemory(src, target.engine), "weights": dnnl.asmemory(weights, target.engine)}
    except dnnl.DeviceError as error:
        pytest.skip(str(error))
    for pd in target.accepting(dnnl.convolution_forward, **{name: each.desc for name, each in args.items()})[:1]:
        dst = dnnl.Memory(pd.desc("dst"), target.engine)
        dnnl.Primitive(pd).execute(dnnl.Stream(target.engine), **args, dst=dst).wait()
        result = dst.numpy()
        for depth in (0, 255, 256, 513):
            want = np.einsum("chw,oc->ohw", src[0, :, depth], weights[..., 0, 0, 0])
            np.testing.assert_array_equal(result[0, :, depth], want)
