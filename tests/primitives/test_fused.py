"""The fused primitive, which graphs make of their small ops, and the tools that meet it."""

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import config, testing
from dnnl_runtime.api.descriptors.fused import fused
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.dispatch import TunedPlan, tuning
from dnnl_runtime.problems import DimOf, Term
from dnnl_runtime.problems.fused import Padding, Reducing
from dnnl_runtime.testing.cases import generate
from dnnl_runtime.testing.data import random_inputs
from dnnl_runtime.testing.execution import run_once
from dnnl_runtime.testing.fused import comparisons
from dnnl_runtime.testing.reference import outputs

F32 = dnnl.DataType.f32
DISTANCES = {
    "srcs": [md((3, 40)), md((40,))],
    "dsts": [md((3, 1))],
    "terms": [
        Term("input", (), F32, 0, (3, 40)),
        Term("input", (), F32, 1, (40,)),
        Term("binary", (0, 1), F32, "sub", (3, 40)),
        Term("binary", (2, 2), F32, "mul", (3, 40)),
        Term("reduce", (3,), F32, Reducing("sum", (1,)), (3, 1)),
    ],
    "results": [4],
}


def test_a_sum_of_squared_differences(target):
    x, w = np.arange(120.0).reshape(3, 40) % 7, np.arange(40.0) % 3
    for got in target.run(fused, **DISTANCES, data={"srcs[0]": x, "srcs[1]": w}).values():
        assert got["dsts[0]"].tolist() == np.square(x - w).sum(1, keepdims=True).tolist()


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
def test_padding_before_a_runtime_extent(target, mode):
    terms = [
        Term("input", (), F32, 0, (DimOf("srcs[0]", 0),)),
        Term("pad", (0,), F32, Padding((7,), mode, 0), (DimOf("dsts[0]", 0),)),
    ]
    descs = {"srcs": [md((dnnl.RUNTIME_DIM,))], "dsts": [md((dnnl.RUNTIME_DIM,))]}
    for length in (1, 5):
        x, actual = np.arange(1.0, length + 1), {"srcs[0]": md((length,)), "dsts[0]": md((length + 9,))}
        for got in target.run(fused, **descs, terms=terms, results=[1], actual=actual, data={"srcs[0]": x}).values():
            assert got["dsts[0]"].tolist() == np.pad(x, (7, 2), mode).tolist()


def test_the_kit_sees_an_error_of_a_thousandth():
    missed = []
    for number in range(30):
        with testing.reference_only():
            problem = problem_of(generate("fused", number, dtype="f32").describe("cpu"))
        inputs = random_inputs(problem)
        right = outputs(problem, inputs)
        assert not any(comparison.faults for _, comparison in comparisons(problem, inputs, right))
        wrong = {name: values * np.float32(1.001) + np.float32(0.001) for name, values in right.items()}
        passed = [name for name, comparison in comparisons(problem, inputs, wrong) if not comparison.faults]
        missed += [(number, name) for name in passed if np.isfinite(right[name]).any()]
    assert len(missed) <= 1  # A sum of sums adds up the worst cases of its terms.


def test_the_log_names_the_terms_and_a_replay_passes_over_them(capsys, tmp_path):
    dnnl.set_verbose("profile_exec")
    try:
        with testing.reference_only():
            run_once(fused("cpu", **DISTANCES))
            run_once(dnnl.softmax_forward("cpu", md((3, 40)), axis=1))
    finally:
        dnnl.set_verbose("none")
    (tmp_path / "run.log").write_text(log := capsys.readouterr().out)
    tensors = "src:f32::blocked:ab::f0 src:f32::blocked:a::f0 dst:f32::blocked:ab::f0"
    assert f",fused,reference:fused,undef,{tensors},,terms:sub+mul+reduce_sum,3x40:40:3x1," in log
    assert [case.describe().kind for case in config.load(tmp_path / "run.log").cases] == ["softmax"]


def test_a_tuning_registry_tells_the_terms_apart(tmp_path):
    pd = fused("cpu", **DISTANCES)
    other = [*DISTANCES["terms"][:-1], DISTANCES["terms"][-1]._replace(parameter=Reducing("max", (1,)))]
    tuning.use(tmp_path / "tuning.json")
    try:
        tuning.store(problem_of(pd), pd.engine.device, [TunedPlan(pd.impl, {}, 1.0)])
        tuning.use(tmp_path / "tuning.json")
        problems = [problem_of(fused("cpu", **DISTANCES | {"terms": each})) for each in (DISTANCES["terms"], other)]
        assert [len(tuning.plans_for(problem, pd.engine.device)) for problem in problems] == [1, 0]
    finally:
        tuning.use(None)
