import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM
from dnnl_runtime.plugin import ELTWISE_ALGORITHMS

REQUIRED = {"clip": (-1.5, 6), "clip_v2": (0, 0.25), "pow": (2, 1.5)}
FUNCTIONS = [
    *((algorithm, *REQUIRED.get(algorithm, (None, None))) for algorithm in ELTWISE_ALGORITHMS),
    ("relu", 0.1, None),
    ("elu", -0.5, None),
    ("linear", -2, 0.5),
    ("soft_relu", -1, None),
    ("swish", 1.702, None),
    ("hardswish", 0.2, 0.25),
    *(("pow", 1, power) for power in (0, 2, 3, -1)),
]
# Near 0 these are tiny, yet must keep their relative precision; the others may lose 1e-6 to cancellation.
PRECISE_NEAR_ZERO = ("abs", "exp", "logistic", "pow", "relu", "round", "sqrt", "square", "tanh")
PRECISE_NEAR_ZERO += ("erf", "expm1", "log1p", "sin")

MAGNITUDES = np.geomspace(1e-30, 1e30, 601)
ORDINARY = np.concatenate([np.linspace(-12, 12, 961), np.linspace(-110, 110, 441), MAGNITUDES, -MAGNITUDES])
SPECIAL = np.resize([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 88.7, 88.8, 8388609, 1e38, -1e38], ORDINARY.shape)


@pytest.mark.parametrize("values", [ORDINARY, SPECIAL], ids=["ordinary", "special"])
@pytest.mark.parametrize(("algorithm", "alpha", "beta"), FUNCTIONS)
def test_functions(target, algorithm, alpha, beta, values):
    if algorithm in ("gelu_erf", "gelu_tanh", "hardswish", "mish", "swish"):
        values = np.where(values == -np.inf, 0, values)  # -inf * 0: the formula says NaN, the limit 0.
    target.check(
        dnnl.eltwise_forward,
        src=md(values.shape),
        algorithm=algorithm,
        alpha=alpha,
        beta=beta,
        data={"src": values},
        atol=1e-37 if algorithm in PRECISE_NEAR_ZERO else 1e-6,
    )


@pytest.mark.parametrize("beta", [2, 3, 4, 7, 2.5, -1, -2, -3, -1.5])
@pytest.mark.parametrize("alpha", [0.5, -1e-20, 1e20])
def test_a_power_may_leave_the_range_that_its_factor_brings_it_back_to(target, alpha, beta):
    values = np.geomspace(2e-38, 3e38, 2000)
    values = np.concatenate([values, -values, SPECIAL[:12]])
    problem = {"src": md(values.shape), "algorithm": "pow", "alpha": alpha, "beta": beta}
    target.check(dnnl.eltwise_forward, **problem, data={"src": values}, atol=1e-37)


VIEW = md((4, 40)).submemory((3, 19), (1, 7))
LAYOUTS = {
    "scalar": {"src": md(())},
    "padding stays zero": {"src": md((2, 11, 3, 3), "nChw8c")},
    "two blocked axes in place": {"src": md((5, 3, 2), "ABc4a2b"), "in_place": "src"},
    "view in place": {"src": VIEW, "dst": VIEW, "in_place": "src"},
    "into another layout": {"src": md((2, 5, 3, 7), "nhwc"), "dst": md((2, 5, 3, 7), "nChw4c")},
    "broadcast src": {"src": md((3, 20), strides=(1, 0))},
    "large": {"src": md((3, 100_003))},
    "empty": {"src": md((3, 0))},
    "f16": {"src": md((37,), dtype="f16")},
    "bf16": {"src": md((37,), dtype="bf16"), "in_place": "src"},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layouts(target, name):
    target.check(dnnl.eltwise_forward, **LAYOUTS[name], algorithm="exp")


def test_integers_round_to_even_and_saturate(target):
    problem = {"src": md((6,), dtype="s8"), "algorithm": "linear", "alpha": 1.5}
    target.expect([-128, -2, 2, 4, 8, 127], dnnl.eltwise_forward, **problem, data={"src": [-100, -1, 1, 3, 5, 100]})


@pytest.mark.parametrize("rows", [1, 7])
def test_runtime_dims_on_a_view(target, rows):
    unknown = md((RUNTIME_DIM, 19), strides=(RUNTIME_DIM, 1))
    actual = {"src": md((9, 30)).submemory((rows, 19), (2, 3)), "dst": md((rows, 19))}
    target.check(dnnl.eltwise_forward, src=unknown, algorithm="tanh", actual=actual)


@pytest.mark.parametrize("algorithm", ["swish", "gelu_tanh", "gelu_erf", "mish", "soft_relu"])
def test_slopes_at_the_ends_of_f32(target, algorithm):
    tensors, data = dict.fromkeys(("src", "diff_dst", "diff_src"), md((2,))), {"src": [-3e38, 3e38], "diff_dst": 1}
    target.expect({"diff_src": [0, 1]}, dnnl.eltwise_backward, **tensors, algorithm=algorithm, alpha=1.702, data=data)
