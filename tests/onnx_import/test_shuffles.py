"""Chains of reshapes and transposes, which must move each element as NumPy does and copy at most once."""

import math

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, parse
from onnx_import.test_exported_layers import kinds

import dnnl_runtime.onnx

PATCHES = {"cells": [-1, 2, 3, 2], "planes": [-1, 24, 6, 4], "tokens": [-1, 6, 24]}
IMAGE = {"planes": [-1, 4, 6, 24], "cells": [-1, 3, 2, 2], "whole": [-1, 24, 4, 6]}


@pytest.mark.parametrize("batch", ["2", "n"])
def test_cutting_an_image_into_patches_copies_once(any_engine, batch):
    text = f"""(float[{batch}, 16, 4, 6] x) => (y) {{
        image = Conv(x, w) a = Reshape(image, cells) b = Transpose<perm = [0, 2, 1, 3]>(a) c = Reshape(b, planes)
        d = Transpose<perm = [0, 3, 2, 1]>(c) rows = Reshape(d, tokens) y = MatMul(rows, last)
    }}"""
    model = parse(text, w=floats(24, 16, 1, 1), last=floats(24, 8), **PATCHES)
    inputs = [{"x": floats(n, 16, 4, 6)} for n in ([2] if batch == "2" else [2, 1, 3])]
    assert kinds(assert_as_onnxruntime(model, *inputs, engine=any_engine)).count("reorder") <= 1


def test_patches_become_an_image_with_the_channels_last():
    text = """(float[8, 6, 8] x) => (y) {
        rows = MatMul(x, w) a = Reshape(rows, planes) b = Transpose<perm = [0, 3, 2, 1]>(a) c = Reshape(b, cells)
        d = Transpose<perm = [0, 2, 1, 3]>(c) image = Reshape(d, whole) y = Conv(image, last)
    }"""
    model = parse(text, w=floats(8, 24), last=floats(16, 24, 3, 3), **IMAGE)
    assert kinds(assert_as_onnxruntime(model, {"x": floats(8, 6, 8)})) == ["matmul", "reorder", "convolution"]


def test_a_key_that_is_cut_from_a_joint_projection_is_not_copied():
    text = """(float[2, 5, 16] x) => (y) {
        joint = MatMul(x, w) heads = Reshape(joint, split) parts = Transpose<perm = [2, 0, 3, 1, 4]>(heads)
        q1, k1 = Split<axis = 0, num_outputs = 2>(parts) q = Squeeze(q1, first) k = Squeeze(k1, first)
        joined = Reshape(k, flat) turned = Transpose<perm = [0, 2, 1]>(joined) key = Reshape(turned, back)
        scores = MatMul(q, key) weights = Softmax(scores) y = MatMul(weights, q)
    }"""
    model = parse(text, w=floats(16, 48) / 8, split=[2, 5, 2, 3, 8], first=[0], flat=[6, 5, 8], back=[2, 3, 8, 5])
    assert "reorder" not in kinds(assert_as_onnxruntime(model, {"x": floats(2, 5, 16)}))


def random_dims(generator):
    """Dims of 720 elements. Two such shapes often cut across each other's axes."""
    axes = generator.integers(rank := generator.integers(2, 6), size=7)
    return [math.prod(np.array([2, 2, 2, 2, 3, 3, 5])[axes == axis].tolist()) for axis in range(rank)]


@pytest.mark.parametrize("seed", range(12))
def test_a_random_chain_moves_elements_as_numpy_does(seed):
    generator = np.random.default_rng(seed)
    want = x = np.arange(720, dtype=np.float32).reshape(random_dims(generator))
    lines, shapes = [], {}
    for n in range(0, 2 * generator.integers(2, 4), 2):
        order, shapes[f"s{n}"] = generator.permutation(want.ndim).tolist(), random_dims(generator)
        lines.append(f"t{n + 1} = Transpose<perm = {order}>(t{n}) t{n + 2} = Reshape(t{n + 1}, s{n})")
        want = want.transpose(order).reshape(shapes[f"s{n}"])
    model = parse(f"(float{list(x.shape)} t0) => (t{n + 2}) {{ {' '.join(lines)} }}", **shapes)
    np.testing.assert_array_equal(dnnl_runtime.onnx.compile(model)({"t0": x})[f"t{n + 2}"], want)
