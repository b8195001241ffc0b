"""An integer division by zero is an error wherever it is worked out, and costs nothing where it cannot happen."""

import numpy as np
import pytest
from onnx_import.models import parse, run_node

import dnnl_runtime as dnnl
import dnnl_runtime.onnx

DIVISIONS = [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1})]


@pytest.mark.parametrize("constant", [(), (1,), (0, 1)])
@pytest.mark.parametrize("count", [2, 2000])
@pytest.mark.parametrize(("op", "attrs"), DIVISIONS)
def test_the_error_names_the_node(op, attrs, count, constant, any_engine):
    a, b = np.arange(count) + 4, np.arange(count) * 2
    with pytest.raises(dnnl.InvalidArguments, match=f"{op} 'y': an integer is divided by zero"):
        run_node(op, a, b, constant=constant, engine=any_engine, **attrs)


@pytest.mark.parametrize("dtype", ["int32", "uint8"])
def test_a_model_works_again_after_the_error(dtype, any_engine):
    model = dnnl.onnx.compile(parse(f"({dtype}[2] a, {dtype}[2] b) => (y) {{ y = Div(a, b) }}"), any_engine)
    with pytest.raises(dnnl.InvalidArguments, match="divided by zero"):
        model({"a": np.array([4, 6], dtype), "b": np.array([0, 2], dtype)})
    assert model({"a": np.array([4, 6], dtype), "b": np.array([3, 2], dtype)})["y"].tolist() == [1, 3]


def test_a_division_that_decides_a_shape_is_checked_on_the_host(any_engine):
    text = "(float[6] x, int64[2] b) => (y) { less = Sub(b, one)  dims = Div(six, less)  y = Reshape(x, dims) }"
    model, x = dnnl.onnx.compile(parse(text, one=np.int64(1), six=np.int64(6)), any_engine), np.ones(6, np.float32)
    assert model({"x": x, "b": np.int64([3, 4])})["y"].shape == (3, 2)
    assert "(check)" not in model.explain()
    with pytest.raises(dnnl.InvalidArguments, match="divided by zero in 'dims'"):
        model({"x": x, "b": np.int64([1, 4])})


def test_an_open_dim_that_becomes_a_divisor_of_zero(any_engine):
    text = "(int64[n] x) => (y) { n = Shape(x)  less = Sub(n, two)  y = Div(x, less) }"
    model = dnnl.onnx.compile(parse(text, two=np.int64(2)), any_engine)
    assert model({"x": np.int64([9, 8, 7, 6])})["y"].tolist() == [4, 4, 3, 3]
    assert "(check)" not in model.explain()
    with pytest.raises(dnnl.InvalidArguments, match="Div 'y': an integer is divided by zero"):
        model({"x": np.int64([9, 8])})


@pytest.mark.parametrize(
    ("nodes", "constants"),
    [
        ("b = Identity(c)", {"c": np.int64(3)}),
        ("b = Identity(c)", {"c": np.full(2000, 3)}),
        ("b = Cast<to = 7>(c)", {"c": np.full(2000, 3, np.float32)}),
        ("dims = Shape(a)  b = Expand(c, dims)", {"c": np.int64(3)}),
    ],
)
def test_a_constant_divisor_needs_no_check(nodes, constants, any_engine):
    model = dnnl.onnx.compile(parse(f"(int64[2000] a) => (y) {{ {nodes}  y = Div(a, b) }}", **constants), any_engine)
    assert len(model.steps) == 1
    a, y = (dnnl.asmemory(array, any_engine) for array in (np.arange(2000), np.zeros(2000, np.int64)))
    stream = dnnl.Stream(any_engine)
    stream.submit(model.bind({"a": a}, {"y": y}))
    stream.wait()
    assert y.numpy().tolist() == [n // 3 for n in range(2000)]


@pytest.mark.parametrize("constant", [(), (0, 1)])
def test_zero_has_no_negative_power(constant, any_engine):
    with pytest.raises(dnnl.InvalidArguments, match="Pow 'y': zero is raised to a negative power"):
        run_node("Pow", np.int64([2, 0]), np.int8([3, -1]), constant=constant, engine=any_engine)


def test_floats_may_be_divided_by_zero(any_engine):
    got = run_node("Div", np.float32([1, 0]), np.float32([0, 0]), engine=any_engine)
    np.testing.assert_array_equal(got, [np.inf, np.nan])
