"""Ranks, reasons, overrides and the primitive cache, on implementations that only count their builds."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime.plugin import CallLaunch, Eltwise, Implementation, Kernel, Plan, hookimpl, require


class IdleKernel(Kernel):
    def bind(self, args):
        return CallLaunch(lambda: None)


@dataclasses.dataclass(frozen=True)
class IdlePlan(Plan):
    def build(self):
        return IdleKernel()

    def describe(self):
        return "does nothing"


class Toy(Implementation):
    device_kind, family = "cpu", Eltwise

    def __init__(self, name, rank, multiple=1):
        self.name, self.rank, self.multiple = name, rank, multiple

    def plan(self, problem, device):
        require(problem.src.size % self.multiple == 0, f"needs a multiple of {self.multiple} elements")
        return IdlePlan(problem.resolve())


def plugin_of(*implementations):
    return SimpleNamespace(dnnl_implementations=hookimpl(lambda: implementations))


@pytest.fixture(autouse=True)
def registry(installed):
    registry = installed()
    registry.register("a", plugin_of(Toy("a:slow", 1), Toy("a:vector", 30, multiple=8)))
    registry.register("b", plugin_of(Toy("b:plain", 20)))
    return registry


def relu(size=8, **options):
    return dnnl.eltwise_forward("cpu", options.pop("src", md((size,))), algorithm="relu", **options)


def accepting(pd):
    return [pd.impl, *accepting(pd.next_impl())] if pd else []


def test_rank_alone_decides_the_order():
    assert accepting(relu(8)) == ["a:vector", "b:plain", "a:slow"]
    assert accepting(relu(7)) == ["b:plain", "a:slow"]


def test_explain_gives_every_candidate_its_reason():
    assert relu(7).explain().splitlines() == [
        "a:vector: declines: needs a multiple of 8 elements",
        "b:plain: chosen: does nothing",
        "a:slow: accepts: does nothing",
    ]
    candidates = relu(skip="b:*").next_impl().explain().candidates
    assert [candidate.status for candidate in candidates] == ["accepts", "excluded", "chosen"]


def test_a_feature_that_is_not_listed_is_declined():
    with pytest.raises(dnnl.Unimplemented) as raised:
        relu(post_ops=[dnnl.post.sum()])
    assert str(raised.value).count("declines: does not support sum post-ops") == 3


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({"order": ["a:slow"]}, ["a:slow", "a:vector", "b:plain"]),
        ({"order": "b:*, a:s*"}, ["b:plain", "a:slow", "a:vector"]),
        ({"order": ["a:*"], "strict": True}, ["a:vector", "a:slow"]),
        ({"order": ["a:*"], "skip": ["*:vector"]}, ["a:slow", "b:plain"]),
    ],
    ids=str,
)
def test_overrides_as_keywords_and_as_a_context(options, want):
    assert accepting(relu(**options)) == want
    with dnnl.implementations(**options):
        assert accepting(relu()) == want
    assert relu().impl == "a:vector"


def test_patterns_may_come_from_a_generator():
    assert relu(order=(name for name in ["a:slow"])).impl == "a:slow"


def test_precedence(monkeypatch):
    monkeypatch.setenv("DNNL_IMPL_ORDER", "a:slow")
    assert relu().impl == "a:slow"
    with dnnl.implementations(order="b:*"):
        assert relu().impl == "b:plain"
        assert relu(order=[]).impl == "a:vector"
        with dnnl.implementations(skip="a:vector"):
            assert accepting(relu()) == ["b:plain", "a:slow"]
    monkeypatch.setenv("DNNL_IMPL_SKIP", "a:*")
    assert accepting(relu()) == ["b:plain"] and relu(skip=[]).impl == "a:slow"


def test_a_context_stays_in_its_thread():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with dnnl.implementations(order="b:*"):
            assert pool.submit(relu).result().impl == "a:vector"


def test_strict_refuses_with_every_reason():
    with pytest.raises(
        dnnl.Unimplemented, match=r"(?s)a:vector: declines: needs a multiple.*b:plain: excluded: strict"
    ):
        relu(7, order="a:vector", strict=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"order": "a:vectr"}, "did you mean 'a:vector'"),
        ({"skip": ["b"]}, r"installed: a:\*, b:\*"),
        ({"order": 3}, "expected a list of patterns"),
        ({"strict": True}, "order is empty"),
    ],
    ids=str,
)
def test_bad_overrides(options, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        relu(**options)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("DNNL_IMPL_SKIP", "c:*")
    with pytest.raises(dnnl.InvalidArguments, match="DNNL_IMPL_SKIP has 'c:"):
        relu()


def test_pickling_keeps_the_implementation():
    assert pickle.loads(pickle.dumps(relu().next_impl())).impl == "b:plain"


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (lambda problem, device: 1 / 0, "c:faulty failed to plan .* ZeroDivisionError"),
        (lambda problem, device: IdlePlan(problem), "c:faulty planned dst as 8 f32 any"),
        (lambda problem, device: IdlePlan(problem.resolve().replace(src=md((8,), "A4a"))), "planned src as"),
        (lambda problem, device: None, "c:faulty returned None, expected a Plan"),
    ],
)
def test_a_faulty_implementation_is_not_passed_over(registry, plan, message):
    faulty = Toy("c:faulty", 99)
    faulty.plan = plan
    registry.register("c", plugin_of(faulty))
    with pytest.raises(dnnl.Error, match=message):
        relu()


def test_equal_problems_and_their_views_share_a_kernel():
    for pd in (relu(), relu(), relu(src=md((20,)).submemory((8,), (3,)))):
        dnnl.Primitive(pd)
    assert dnnl.primitive_cache.info()[:3] == (2, 1, 1)


def test_whatever_differs_has_its_own_kernel():
    for pd in (relu(), relu().next_impl(), relu(16), relu(alpha=0.5), relu(src=md((8,), dtype="f16"))):
        dnnl.Primitive(pd)
    assert dnnl.primitive_cache.info()[:3] == (0, 5, 5)


@pytest.mark.parametrize(("capacity", "hits"), [(0, 0), (2, 2), (3, 3)])
def test_the_least_recently_used_kernel_is_dropped(request, capacity, hits):
    usual = dnnl.primitive_cache.info().capacity
    request.addfinalizer(lambda: dnnl.primitive_cache.set_capacity(usual))
    dnnl.primitive_cache.set_capacity(capacity)
    for size in (1, 2, 1, 3, 1, 2):
        dnnl.Primitive(relu(size))
    assert dnnl.primitive_cache.info()[:3] == (hits, 6 - hits, capacity)
