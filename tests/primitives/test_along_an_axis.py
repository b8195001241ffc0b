"""Arg-reductions, top-k, scan and scatter against values that are worked out here, without the reference."""

import numpy as np
import pytest
from support import execute_guarded, md

import dnnl_runtime as dnnl
from dnnl_runtime import RUNTIME_DIM as N


def best_first(row, largest):
    """Python's sort is stable in both directions."""
    return sorted(range(len(row)), key=lambda i: (1, 0) if row[i] != row[i] else (0, row[i]), reverse=largest)


def hard_rows(length):
    """Many ties; a rising row, whose best lie in the last, short group; one value; and all special ones."""
    rng = np.random.default_rng(length)
    specials = rng.choice([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45], length)
    return np.float32([rng.integers(-40, 40, length), np.arange(length), np.full(length, -np.inf), specials])


def test_one_top_k_serves_every_length_and_k(target):
    (pd,) = target.accepting(dnnl.top_k, src=md((4, N)), k=N)
    for length, k in [(0, 0), (1, 1), (5, 0), (17, 17), (300, 2), (4099, 70), (9001, 5000)]:
        src = hard_rows(length)
        actual = {"src": md((4, length)), "dst": md((4, k)), "indices": md((4, k), dtype="s64")}
        got = execute_guarded(pd, {"src": src}, actual=actual)
        assert got["indices"].tolist() == [best_first(row, True)[:k] for row in src.tolist()]
        assert got["dst"].tobytes() == np.take_along_axis(src, got["indices"], 1).tobytes()


@pytest.mark.parametrize(("length", "largest"), [(70, False), (3000, True)])
def test_a_few_of_the_best(target, length, largest):
    src = hard_rows(length)
    src[3, 0] = np.nan  # With the first position, this makes the least pair that there is.
    (got,) = target.run(dnnl.top_k, src=md(src.shape), k=16, largest=largest, data={"src": src}).values()
    assert got["indices"].tolist() == [best_first(row, largest)[:16] for row in src.tolist()]


def test_a_sort_tells_all_64_bits_apart(target):
    limits = np.iinfo(np.int64)
    src = np.int64([limits.max, 2**53 + 1, 2**53, -1, limits.min, 0, limits.max - 1] * 30)
    (got,) = target.run(dnnl.sort, src=md(src.shape, dtype="s64"), data={"src": src}).values()
    assert (got["dst"].tolist(), got["indices"].tolist()) == (sorted(src.tolist()), best_first(src.tolist(), False))


@pytest.mark.parametrize(("algorithm", "last"), [("max", False), ("min", True)])
def test_the_position_of_an_extreme_in_a_long_line(target, algorithm, last):
    src = hard_rows(70001)
    firsts = np.array([[best_first(row, algorithm == "max")[0]] for row in (src[:, ::-1] if last else src).tolist()])
    problem = {"src": md(src.shape), "algorithm": algorithm, "last": last}
    target.expect(70000 - firsts if last else firsts, dnnl.arg_reduction, **problem, data={"src": src}, exact=True)


def test_a_running_sum_goes_from_left_to_right(target):
    """In any other order, these would overflow or lose the ones."""
    row = np.float32([-3e38, 3e38, 3e38, -3e38, 1e8, -1e8, 1] * 300)
    (pd,) = target.accepting(dnnl.scan, src=md((N,)))
    for length in (0, 1, 7, 8, 9, row.size):
        got = execute_guarded(pd, {"src": row[:length]}, actual=dict.fromkeys(("src", "dst"), md((length,))))
        assert got["dst"].tobytes() == row[:length].cumsum().tobytes()


def test_a_running_product_of_integers_wraps(target):
    problem = {"src": md((5,), dtype="s8"), "algorithm": "mul", "exclusive": True, "reverse": True, "wrap": True}
    target.expect([16, 44, 100, 100, 1], dnnl.scan, **problem, data={"src": [9, 12, 3, 1, 100]}, in_place="src")


@pytest.mark.parametrize(
    ("algorithm", "want"), [("replace", [4, 20, 2]), ("sum", [15, 20, 32]), ("min", [1, 20, 2]), ("mul", [40, 20, 60])]
)
def test_scatter_takes_updates_in_order_and_leaves_out_strays(target, algorithm, want):
    indices = [0, -1, 3, -3, -4, 2**32, -(2**63), 2**63 - 1]
    (pd,) = target.accepting(
        dnnl.scatter, src=md((N,)), indices=md((N,), dtype="s64"), updates=md((N,)), algorithm=algorithm
    )
    for src, count, expected in (([10, 20, 30], 8, want), ([10], 0, [10]), ([], 8, [])):
        data = {
            "src": np.float32(src),
            "indices": np.int64(indices[:count]),
            "updates": np.arange(1, count + 1, dtype="f"),
        }
        actual = {name: md(array.shape, dtype=array.dtype) for name, array in (data | {"dst": data["src"]}).items()}
        assert execute_guarded(pd, data, actual=actual)["dst"].tolist() == expected


@pytest.mark.parametrize(
    ("describe", "keywords", "message"),
    [
        (dnnl.top_k, {"k": 4}, "k is 4, but axis 1 of src has 3 elements"),
        (dnnl.top_k, {"k": -2}, "k is -2, which must not be negative"),
        (dnnl.sort, {"indices": md((2, 3))}, "indices is f32, expected s32 or s64"),
        (dnnl.sort, {"src": md((2**31,)), "indices": md((2**31,), dtype="s32")}, "too narrow for an axis of"),
        (dnnl.arg_reduction, {"src": md((2, 0)), "algorithm": "max"}, "axis 1 of src is empty"),
        (dnnl.scan, {"axis": 2}, "axis is 2, but src has 2 axes"),
        (dnnl.scan, {"dst": md((2, 3), dtype="s32")}, "dst must be a float type"),
        (dnnl.scatter, {"indices": md((1, 1), dtype="s32"), "updates": md((1, 4))}, "they must fit in src"),
        (dnnl.scatter, {"indices": md((5, 2), dtype="s32"), "updates": md((5, 3))}, "1 or that of updates"),
    ],
)
def test_a_refusal_names_the_cause(describe, keywords, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        describe("cpu", **{"src": md((2, 3)), **keywords})


@pytest.mark.parametrize("describe", [dnnl.scan, dnnl.sort])
def test_stochastic_rounding_is_refused(describe):
    with pytest.raises(dnnl.Unimplemented, match="takes no stochastic rounding"):
        describe("cpu", md((5,), dtype="bf16"), rounding="stochastic")
