"""Tensors that live inside larger ones, and transposes that move out of the way."""

import numpy as np
import pytest
from graph.oracle import NCX, Twin, work

IMAGE = (2, 16, 5, 6)


def copies(model):
    """The steps that only move data, besides those at the ports."""
    return [step.name for step in model.steps[1:-1] if step.kind in ("concat", "reorder")]


def channels(twin, x, start, end):
    dims = x.dims
    return twin.op("Slice", x, starts=(0, start, 0, 0), shape=(dims[0], end - start, *dims[2:]))


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_dense_block_grows_in_one_buffer(any_engine, is_nested):
    twin = Twin()
    parts = [x := twin.conv(twin.input(IMAGE))]
    for _ in range(4):
        parts.append(twin.conv(twin.op("ReLU", twin.norm(x)), 8))
        x = twin.op("Concat", *([x, parts[-1]] if is_nested else parts), axis=1)
    model = twin.check(any_engine, twin.conv(x, 8, kernel=1))
    assert copies(model) == []


def test_halves_are_read_and_joined_where_they_lie(any_engine):
    twin = Twin()
    both = twin.conv(twin.input(IMAGE), 32, kernel=1)
    first, second = channels(twin, both, 0, 16), channels(twin, both, 16, 32)
    third = twin.op("Add", twin.conv(twin.conv(second)), second)
    model = twin.check(any_engine, twin.conv(twin.op("Concat", first, second, third, axis=1), 8, kernel=1))
    assert copies(model) == []


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("batch", [1, 2])
def test_parts_that_cannot_move_are_copied(any_engine, axis, batch):
    """One is an input, one an output, one is listed twice, and two concats want another in different places."""
    twin = Twin()
    x = twin.input((batch, *IMAGE[1:]))
    a, b, c = (twin.conv(x) for _ in range(3))
    first = twin.op("Concat", a, x, b, a, c, axis=axis)
    second = twin.op("Concat", c, a, axis=axis)
    twin.check(any_engine, twin.conv(first), twin.conv(second), b, twin.op("Concat", a, b, axis=axis))


def test_a_part_does_not_take_the_bytes_of_its_residual(any_engine):
    twin = Twin()
    x = twin.input((8, 16))
    weights = [twin.constant((16, 16)) for _ in range(4)]
    residual = twin.op("MatMul", x, weights[0])
    first = twin.op("Add", twin.op("MatMul", x, weights[1]), residual)
    joined = twin.op("Concat", first, twin.op("MatMul", first, weights[2]), axis=0)
    model = twin.check(any_engine, twin.op("MatMul", joined, weights[3]))
    assert "Concat" not in work(model)


def test_a_part_that_is_read_through_a_reshape_keeps_its_values(any_engine):
    twin = Twin()
    x = twin.input((4, 16))
    a, b = (twin.op("ReLU", twin.op("MatMul", x, twin.constant((16, 16)))) for _ in range(2))
    flat = twin.op("MatMul", twin.op("StaticReshape", a, shape=(2, 32)), twin.constant((32, 3)))
    twin.check(any_engine, flat, twin.op("MatMul", twin.op("Concat", a, b, axis=1), twin.constant((32, 3))))


def test_a_skip_connection_is_pooled_from_inside_the_concat(any_engine):
    twin = Twin()
    skip = twin.conv(twin.input(IMAGE))
    pooled = twin.op("MaxPool", skip, kernel=3, strides=1, pads_begin=1, pads_end=1, **NCX)
    model = twin.check(any_engine, twin.conv(twin.op("Concat", skip, twin.conv(pooled), axis=1)))
    assert copies(model) == []


def test_a_residual_joins_the_product_before_a_transpose(any_engine):
    twin = Twin()
    x = twin.conv(twin.input(IMAGE))
    rows = twin.op("MatMul", twin.op("StaticTranspose", x, order=(0, 2, 3, 1)), twin.constant((16, 16)))
    scaled = twin.op("StaticTranspose", twin.op("Multiply", rows, twin.constant((16,))), order=(0, 3, 1, 2))
    model = twin.check(any_engine, twin.conv(twin.op("Add", x, scaled)))
    assert "MatMul+Multiply+Add" in work(model)


@pytest.mark.parametrize("shape", [(2, 3, 8, 5), (3, 2, 8, 5)])
def test_keys_are_transposed_without_joining_their_heads(any_engine, shape):
    twin = Twin()
    keys = twin.op("StaticTranspose", twin.input((2, 5, 3, 8)), order=(0, 2, 1, 3))
    turned = twin.op("StaticTranspose", twin.op("StaticReshape", keys, shape=(6, 5, 8)), order=(0, 2, 1))
    queries = twin.input(values=np.ones((*shape[:2], 4, 8), np.float32))
    model = twin.check(any_engine, twin.op("MatMul", queries, twin.op("StaticReshape", turned, shape=shape)))
    assert (len(model.steps) == 1) == (shape[0] == 2)


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_activation_joins_the_product_before_its_views(any_engine, is_shared):
    twin = Twin()
    rows = twin.op("StaticReshape", twin.conv(twin.input(IMAGE)), shape=(2, 16, 30))
    tokens = twin.op("StaticTranspose", rows, order=(0, 2, 1))
    model = twin.check(any_engine, twin.op("Tanh", tokens), *[rows] * is_shared)
    assert any(each.startswith("Convolution") and "Tanh" in each for each in work(model)) != is_shared
