"""What exporters spell out in small ops becomes one step, and what only looks like it does not."""

import math

import numpy as np
import pytest
from graph.oracle import Twin, work

from dnnl_runtime.api.primitive_desc import problem_of


class Speller(Twin):
    """A number among the inputs of an op is a constant."""

    def __call__(self, kind, *inputs, **attrs):
        tensors = [self.constant(values=each) if isinstance(each, int | float) else each for each in inputs]
        return self.op(kind, *tensors, **attrs)

    def mean(self, x, axes=(-1,)):
        return self("ReduceMean", x, axes=axes, keep_dims=True)


def kinds(model):
    return [step.kind for step in model.steps]


def gelu_erf(f, x, root=1.4142135):
    return f("Multiply", f("Multiply", x, f("Add", f("Erf", f("Divide", x, root)), 1)), 0.5)


def gelu_tanh(f, x, power=3):
    inner = f("Multiply", math.sqrt(2 / math.pi), f("Add", x, f("Multiply", 0.044715, f("Pow", x, beta=power))))
    return f("Multiply", f("Multiply", 0.5, x), f("Add", 1, f("Tanh", inner)))


def swish(f, x):
    return f("Multiply", f("Sigmoid", f("Multiply", x, 1.702)), x)


def hard_swish(f, x, alpha=1 / 6):
    return f("Multiply", x, f("HardSigmoid", x, alpha=alpha, beta=0.5))


def layer_norm(f, x, axes=(-1,)):
    centred = f("Subtract", x, f.mean(x))
    return f("Divide", centred, f("Sqrt", f("Add", f.mean(f("Power", centred, 2), axes), 1e-3)))


def rms_norm(f, x, power=-0.5):
    return f("Multiply", f("Pow", f("Add", 1e-3, f.mean(f("Multiply", x, x), (1, 2))), beta=power), x)


@pytest.mark.parametrize("function", [gelu_erf, gelu_tanh, swish, hard_swish])
def test_an_activation_is_one_post_op(any_engine, function):
    f = Speller()
    model = f.check(any_engine, function(f, f("MatMul", f.input((3, 4)), f.constant((4, 5)))))
    (step,) = model.steps
    assert len(step.ops) == len(f.graph.ops) - 1
    assert "+" not in step.details


@pytest.mark.parametrize("function", [layer_norm, rms_norm])
def test_a_norm_is_one_step_with_its_gamma_and_beta(any_engine, function):
    f = Speller()
    y = f("Add", f("Multiply", function(f, f.input((2, 3, 8))), f.constant((8,))), f.constant((8,)))
    (step,) = f.check(any_engine, y).steps
    assert "normalize+mul+add" in step.details


@pytest.mark.parametrize(
    ("function", "change"),
    [(gelu_erf, 1.414), (gelu_tanh, 2), (hard_swish, 0.2), (layer_norm, (1,)), (layer_norm, (1, 2)), (rms_norm, -1)],
)
def test_a_near_miss_keeps_its_own_values(function, change):
    f = Speller()
    steps = f.check("cpu", function(f, f.input((2, 8, 8)), change)).steps
    assert steps[1:] or "mul" in steps[0].details or "div" in steps[0].details


def test_a_part_of_a_pattern_can_be_an_output_too():
    f = Speller()
    x = f.input((3, 4))
    gate = f("Sigmoid", x)
    f.check("cpu", f("Multiply", x, gate), gate)


def test_a_gated_mlp_is_three_products(any_engine):
    f = Speller()
    x = f.input((3, 8))
    gate, up = (f("MatMul", x, f.constant((8, 6))) for _ in range(2))
    y = f("MatMul", f("Multiply", f("Multiply", gate, f("Sigmoid", gate)), up), f.constant((6, 8)))
    assert work(f.check(any_engine, y)) == ["MatMul", "MatMul+Sigmoid+Multiply+Multiply", "MatMul"]


VISIBLE = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], bool)
MASKINGS = {
    "none": lambda f, s: s,
    "scale": lambda f, s: f("Divide", s, 2.5),
    "variable scale": lambda f, s: f("Multiply", f.input((1,)), s),
    "added": lambda f, s: f("Add", f.input(values=np.where(VISIBLE, 0.5, -np.inf).astype("f")), f("Multiply", s, 0.3)),
    "lowest": lambda f, s: f("Add", s, f.input(values=np.where(VISIBLE, 0, np.finfo("f").min).astype("f"))),
    "selected": lambda f, s: f("Select", f.input(values=VISIBLE), s, -math.inf),
    "filled": lambda f, s: f("Select", f.input(values=~VISIBLE), -math.inf, s),
    "causal": lambda f, s: f("Select", f("GreaterEqual", *(f("GenIndex", s, axis=a) for a in (-2, -1))), s, -math.inf),
    "bias and mask": lambda f, s: f("Add", f("Add", s, f.input((1, 3, 3, 5))), f.input((2, 1, 1, 5))),
    "bias plus mask": lambda f, s: f("Add", s, f("Add", f.input((1, 3, 3, 5)), f.input((2, 1, 1, 5)))),
    "soft cap": lambda f, s: MASKINGS["causal"](f, f("Multiply", f("Tanh", f("Divide", s, 3)), 3)),
    "causal, then a bias": lambda f, s: f("Add", MASKINGS["causal"](f, s), f.input((3, 1, 5))),
    "by its sign": lambda f, s: f("Select", f("Less", s, 0), f("Multiply", s, 0.1), s),
    "up to a length": lambda f, s: f(
        "Select", f("Less", f("GenIndex", s, axis=3), f.input(values=np.array([2, 4]).reshape(2, 1, 1, 1))), s, -1e9
    ),
}


def attend(f, masking, query=(2, 3), key=(2, 3), **softmax):
    scores = f("MatMul", f.input((*query, 3, 8)), f.input((*key, 5, 8)), transpose_b=True)
    return f("MatMul", f("SoftMax", MASKINGS[masking](f, scores), **{"axis": -1, **softmax}), f.input((*key, 5, 6)))


@pytest.mark.parametrize("masking", MASKINGS)
def test_attention_keeps_no_scores(any_engine, masking):
    """A query that sees no key gives NaN, as the softmax would."""
    f = Speller()
    assert kinds(f.check(any_engine, attend(f, masking))) == ["attention"]


def band(f, s, before, after):
    """Shows the keys from `before` places before the diagonal to `after` places after it."""
    ahead = f("Subtract", f("GenIndex", s, axis=-1), f("GenIndex", s, axis=-2))
    low, high = (f.constant(values=np.array(each, np.int32)) for each in (-before, after))
    return f("Select", f("Minimum", f("GreaterEqual", ahead, low), f("LessEqual", ahead, high)), s, -math.inf)


@pytest.mark.parametrize(
    ("before", "after", "causal", "window"),
    [(1, 0, "top_left", 2), (-1, 2, "bottom_right", 2), (1, 1, None, None), (-1, 0, None, None)],
)
def test_a_band_that_ends_on_a_diagonal_is_a_window(before, after, causal, window):
    f = Speller()
    scores = band(f, f("MatMul", f.input((2, 3, 8)), f.input((2, 8, 5))), before, after)
    (step,) = f.check("cpu", f("MatMul", f("SoftMax", scores, axis=2), f.input((2, 5, 6)))).steps
    problem = problem_of(step.pd)
    assert (problem.causal, problem.window, bool(problem.score_terms)) == (causal, window, not window)


def test_scores_that_something_else_reads_are_stored():
    f = Speller()
    capped = f("Tanh", f("MatMul", f.input((3, 8)), f.input((8, 5))))
    y = f("MatMul", f("SoftMax", f("Multiply", capped, 3)), f.input((5, 6)))
    assert "attention" not in kinds(f.check("cpu", y, f("Exp", capped)))


def test_attention_whose_products_have_batch_and_heads_in_one_axis():
    f = Speller()
    scores = f("StaticReshape", f("MatMul", f.input((6, 3, 8)), f.input((6, 8, 5))), shape=(2, 3, 3, 5))
    scores = f("StaticReshape", f("Add", f("Tanh", scores), f.input((2, 1, 1, 5))), shape=(6, 3, 5))
    assert kinds(f.check("cpu", f("MatMul", f("SoftMax", scores, axis=2), f.input((6, 5, 4))))) == ["attention"]


@pytest.mark.parametrize("is_spelled_out", [False, True])
@pytest.mark.parametrize("own", [(2, 2, 1), (2, 1, 3)], ids=["each head in a row", "all heads in turn"])
def test_repeated_heads_are_read_where_they_lie(own, is_spelled_out):
    f = Speller()
    query = f.input((2, 6, 3, 8))
    key, value = (
        f("StaticReshape", f("Expand", f.input((*own, 5, 8)), shape=(2, 2, 3, 5, 8)), shape=(2, 6, 5, 8)) for _ in "kv"
    )
    if is_spelled_out:
        scores = f("MatMul", query, f("StaticTranspose", key, order=(0, 1, 3, 2)))
        y = f("MatMul", f("SoftMax", scores, axis=3), value)
    else:
        y = f("Attention", query, key, value, scale=0.3)
    assert (kinds(f.check("cpu", y)) == ["attention"]) == (own[2] == 1)


@pytest.mark.parametrize(("query", "key"), [((), ()), ((2,), (2,)), ((2, 3), (1, 1)), ((2, 2, 3), (2, 2, 1))])
def test_attention_of_any_rank_and_with_shared_keys(query, key):
    f = Speller()
    assert kinds(f.check("cpu", attend(f, "added", query, key, mode="inf_as_zero"))) == ["attention"]


@pytest.mark.parametrize("change", [{"axis": 2}, {"query": (2, 1)}, {"query": (2, 2, 3), "key": (2, 1, 3)}], ids=str)
def test_what_the_attention_primitive_cannot_say_stays_apart(change):
    f = Speller()
    assert "attention" not in kinds(f.check("cpu", attend(f, "scale", **change)))


@pytest.mark.parametrize(("factors", "apart"), [((0.6, -0.6), 0), ((0.5, 0), 1), ((1e20, 1e-20), 2)])
def test_attention_takes_in_moderate_factors_of_query_and_key(factors, apart):
    f = Speller()
    query, key = (f("Multiply", f.input((2, 8, 8)), factor) for factor in factors)
    y = f("MatMul", f("SoftMax", f("MatMul", query, key), axis=2), f.input((2, 8, 6)))
    assert kinds(f.check("cpu", y)) == ["binary"] * apart + ["attention"]


def test_attention_whose_nan_shares_become_zero():
    f = Speller()
    shares = f("SoftMax", MASKINGS["added"](f, f("MatMul", f.input((2, 3, 8)), f.input((2, 8, 5)))), axis=2)
    y = f("MatMul", f("Select", f("NotEqual", shares, shares), 0, shares), f.input((2, 5, 6)))
    assert kinds(f.check("cpu", y)) == ["attention"]


def test_select_and_a_cast_end_a_chain(any_engine):
    f = Speller()
    y = f("Select", f.input(values=VISIBLE), f("MatMul", f.input((3, 4)), f.constant((4, 5))), 7)
    assert work(f.check(any_engine, f("TypeCast", y, dtype="bf16"))) == ["MatMul+Select+TypeCast"]


def test_work_on_an_expanded_tensor_is_not_repeated():
    f = Speller()
    model = f.check("cpu", f("Exp", f("Expand", f.input((4, 1)), shape=(4, 100))))
    assert model.steps[0].pd.desc("dst").dims == (4, 1)


def test_attention_with_one_flag_for_all_keys(any_engine):
    f = Speller()
    scores = f(
        "Select", f.input(values=VISIBLE[:, :1].copy()), f("MatMul", f.input((3, 8)), f.input((8, 5))), -math.inf
    )
    assert "attention" in kinds(f.check(any_engine, f("MatMul", f("SoftMax", scores), f.input((5, 6)))))


def test_the_statistics_of_a_softmax_are_no_shares():
    f = Speller()
    _, sums = f.ops(2, "SoftMax", f("MatMul", f.input((3, 8)), f.input((8, 5))))
    f.check("cpu", f("MatMul", f("Select", f("NotEqual", sums, sums), 0, sums), f.input((1, 6))))
