"""A slice of the conformance kit; `make conformance` runs much more of it."""

import os

import pytest
from support import RUNS_ALL

from dnnl_runtime import testing
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.testing import cases

CASES_ON_THE_HOST = 10 if RUNS_ALL else 5  # A device gets one, since OpenCL compiles slowly.
OURS = ("reference:*", "cpu_numba:*", "ocl:*")
NATIVE_TYPES = {"f32", "f16", "bf16", "s8", "u8"}


@pytest.mark.parametrize("kind", cases.KINDS)
def test_generated_cases(target, kind):
    count = int(os.environ.get("DNNL_TEST_CASES", CASES_ON_THE_HOST if target.engine.is_host else 1))
    outcomes = list(testing.conformance(target.engine, [target.pattern], kinds=[kind], numbers=range(count)))
    assert not [outcome for outcome in outcomes if outcome.status == "failed"]
    for number in set(range(count)) - {outcome.number for outcome in outcomes if outcome.status == "passed"}:
        with testing.reference_only():
            types = {desc.dtype for desc in problem_of(cases.generate(kind, number).describe("cpu")).tensors.values()}
        reasons = [outcome.faults for outcome in outcomes if outcome.number == number]
        assert target.pattern not in OURS or types - NATIVE_TYPES, f"case {number} was declined: {reasons}"


def test_recurrent_layers_for_training_are_drawn_with_known_dims():
    problems = [problem_of(cases.generate("rnn", number).describe("cpu")) for number in range(100)]
    training = [problem for problem in problems if problem.workspace]
    assert training
    assert not any(desc.is_runtime for problem in training for desc in problem.tensors.values())
