"""s16, u16, u32 and u64 in primitives, and who is asked about them."""

import numpy as np
import pytest

import dnnl_runtime as dnnl
from dnnl_runtime import ops, testing
from dnnl_runtime.dispatch import registry

TOP = 2**64 - 1


@pytest.mark.parametrize("kind", ["binary", "reorder", "reduction", "matmul", "scan", "top_k", "fused"])
def test_generated_cases(kind):
    numbers = range(16, 120, 20)  # Those that the kit draws in these types.
    statuses = [each.status for each in testing.conformance("cpu", ["*:composed_*"], kinds=[kind], numbers=numbers)]
    assert "passed" in statuses
    assert "failed" not in statuses


def test_u64_saturates_at_its_own_ends(any_engine):
    a, b = np.uint64([TOP, 2**63, 2**63, 5]), np.uint64([1, 2**63 + 1, 2**62, 2**32])
    with dnnl.implementations(skip=["reference:*"]):
        got = {name: ops.binary(a, b, name, engine=any_engine).tolist() for name in ("add", "sub", "mul")}
        assert ops.reduce(a, "sum", engine=any_engine) == TOP
        assert ops.reorder(a, dtype="s64", engine=any_engine).tolist() == [2**63 - 1] * 3 + [5]
        assert ops.reorder(np.float32([-1, np.nan, 2**63, 2**64]), dtype="u64", engine=any_engine).tolist() == [
            *(0, 0, 2**63, TOP)
        ]
    assert got["add"] == [TOP, TOP, 2**63 + 2**62, 2**32 + 5]
    assert got["sub"] == [TOP - 1, 0, 2**62, 0]
    assert got["mul"] == [TOP, TOP, TOP, 5 * 2**32]


def test_formulas_decline_what_would_leave_u64():
    pd = dnnl.binary("cpu", dnnl.MemoryDesc((4,), "u64"), dnnl.MemoryDesc((4,), "s64"), algorithm="lt")
    assert "mixes u64 with signed integers" in pd.explain()
    assert ops.binary(np.uint64([TOP, 0]), np.int64([-1, 1]), "lt", dtype="boolean").tolist() == [False, True]


def test_mixed_signs_meet_in_a_type_that_holds_both():
    assert ops.binary(np.uint32([2**32 - 1]), np.int8([-1]), "mul").tolist() == [1 - 2**32]
    with pytest.raises(dnnl.InvalidArguments, match="no integer type holds both u64 and s8"):
        ops.binary(np.uint64([1]), np.int8([1]), "add")


def test_a_bitwise_algorithm_needs_one_integer_type():
    assert ops.binary(np.uint16([0x1234]), 8, "shift_left").tolist() == [0x3400]
    with pytest.raises(dnnl.InvalidArguments, match="xor needs one integer type"):
        ops.binary(np.int32([1]), np.int8([1]), "xor")


@pytest.mark.parametrize(
    ("dtype", "algorithm", "reason"), [("u16", "add", "the type u16"), ("s32", "xor", "bitwise algorithms")]
)
def test_implementations_of_an_older_interface_are_not_asked(dtype, algorithm, reason, any_engine):
    desc = dnnl.MemoryDesc((4,), dtype)
    older = {each.name for each in registry.implementations() if each.interface < 4}
    candidates = dnnl.binary(any_engine, desc, desc, algorithm=algorithm).explain().candidates
    assert {each.reason for each in candidates if each.impl in older} == {f"does not support {reason}"}
