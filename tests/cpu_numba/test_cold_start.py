"""What keeps the first compilation of a model short."""

import sys

import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import testing
from dnnl_runtime.dispatch import background


def packing(dims, tag="Acdb16a", dtype="f32"):
    return dnnl.reorder("cpu", md(dims, dtype=dtype), md(dims, tag, dtype))


def test_filters_of_different_sizes_are_packed_by_the_same_code():
    primitives = [packing(dims) for dims in ((32, 48, 1, 1), (64, 16, 1, 1), (256, 2064, 1, 1))]
    assert len({pd._plan.build().library.key for pd in primitives}) == 1
    assert [testing.check(pd).faults for pd in primitives] == [()] * 3


@pytest.mark.parametrize("dims", [(16, 3, 7, 7), (37, 21, 3, 3), (17, 1031, 1, 1), (3, 5, 1, 1), (48, 4099, 1, 2)])
@pytest.mark.parametrize(("tag", "dtype"), [("Acdb16a", "f32"), ("Abcd8a", "bf16"), ("Abcd4a", "s8")])
def test_packing_takes_ragged_filters(dims, tag, dtype):
    pd = packing(dims, tag, dtype)
    assert (pd.impl, testing.check(pd).faults) == ("cpu_numba:reorder", ())


def test_threads_switch_quickly_only_while_a_model_compiles(monkeypatch):
    monkeypatch.setattr(background, "get_num_threads", lambda: 2)
    usual = sys.getswitchinterval()
    with background.compiling_on_all_cores():
        with background.compiling_on_all_cores():
            background.in_background(int)
            assert sys.getswitchinterval() < usual
        background.in_background(int)
        assert sys.getswitchinterval() < usual
    assert sys.getswitchinterval() == usual
