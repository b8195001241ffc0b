"""The implementations under test, and the checks that all of them face."""

import dataclasses
import functools
import os

import numpy as np
import pytest

import dnnl_runtime as dnnl
from dnnl_runtime.plugin import BinaryOp, SumOp, registry
from dnnl_runtime.testing import Guarded
from support.compare import assert_close
from support.data import random_array
from support.guarded import execute_guarded

RUNS_ALL = bool(os.environ.get("DNNL_TEST_ALL"))  # `make test-all`, which thins no sweep.
REFERENCE = "reference:*"
# These must take every problem of the tests, so that no user of theirs falls back on the reference.
COMPLETE = (REFERENCE, "cpu_numba:*", "ocl:*")
# All that excuses them. The machines of CI lack none of it, so there nothing does.
LACKING_HARDWARE = ("cannot convert f16", "the device has no f64", "64-bit integers")


@dataclasses.dataclass(frozen=True)
class Target:
    """The implementations on one engine that match a pattern.

    The methods take a descriptor function and its keywords, besides:

    - `data`: arrays by argument name ("src", "post_ops[1]", "dst" for a sum); the other inputs are random;
    - `actual`: by argument name, the descriptors that fill in runtime dims;
    - `in_place`: the input that serves as dst too;
    - `rtol`, `atol`, `exact`: see `assert_close`.
    """

    engine: dnnl.Engine | str
    pattern: str

    def __str__(self):
        return self.pattern.removesuffix(":*")

    def accepting(self, describe, **problem):
        """A primitive descriptor for each implementation that accepts."""
        try:
            pd = describe(self.engine, **problem, order=[self.pattern], skip=[], strict=True)
        except dnnl.Unimplemented as refusal:
            is_excused = not os.environ.get("CI") and any(lack in str(refusal) for lack in LACKING_HARDWARE)
            if self.pattern in COMPLETE and not is_excused:
                raise
            pytest.skip(str(refusal))
        found = [pd]
        while pd := pd.next_impl():
            found.append(pd)
        return found

    def run(self, describe, *, data=None, actual=None, in_place=None, **problem):
        """By implementation, its outputs by name."""
        pds = self.accepting(describe, **problem)
        data = _inputs(pds[0], problem, data, actual, in_place)
        return {pd.impl: execute_guarded(pd, data, actual=actual, in_place=in_place) for pd in pds}

    def expect(self, want, describe, *, rtol=None, atol=None, exact=False, **case):
        """Every implementation gives `want`: the value of dst, or values by output name."""
        for impl, outputs in self.run(describe, **case).items():
            for name, values in (want if isinstance(want, dict) else {"dst": want}).items():
                assert_close(outputs[name], values, rtol=rtol, atol=atol, exact=exact, what=f"{name} of {impl}")

    def check(self, describe, *, data=None, actual=None, in_place=None, **rest):
        """Every implementation gives what the reference gives on row-major copies of the tensors."""
        limits = {name: rest.pop(name) for name in ("rtol", "atol", "exact") if name in rest}
        pd = self.accepting(describe, **rest)[0]
        data = _inputs(pd, rest, data, actual, in_place)
        plain = _row_major(rest, {**pd.arguments, **(actual or {})})
        want = execute_guarded(describe("cpu", **plain, order=[REFERENCE], skip=[], strict=True), data)
        self.expect(want, describe, data=data, actual=actual, in_place=in_place, **limits, **rest)


@functools.cache
def installed_engines():
    """The first engine of each kind."""
    return [engine for engine in dnnl.Engine.all() if engine.index == 0]


@functools.cache
def installed_targets():
    """Each plugin that has implementations, on the first engine of each kind that they serve."""
    served = {(impl.device_kind, impl.name.partition(":")[0]) for impl in registry.implementations()}
    engines = {engine.kind: engine for engine in installed_engines()}
    return [Target(engines[kind], f"{plugin}:*") for kind, plugin in sorted(served) if kind in engines]


def _inputs(pd, problem, given, actual, in_place):
    """Values for all that the primitive reads, as its layouts hold them: a broadcast axis repeats one value."""
    given, descs = given or {}, {**pd.arguments, **(actual or {})}
    assert given.keys() <= descs.keys(), f"data for {list(given)}, but the arguments are {list(descs)}"
    sums = any(isinstance(op, SumOp) and op.scale for op in problem.get("post_ops", ()))
    data = {}
    for name, desc in descs.items():
        if name in given:
            values = np.broadcast_to(given[name], desc.dims)
        elif name not in pd.outputs or (name == "dst" and sums):
            values = random_array(desc.dims, desc.dtype, seed=name)
            values = np.abs(values) + 0.25 if name == "variance" else values
        else:
            continue
        data[name] = np.array(Guarded(desc, "cpu", values).memory.numpy())
    if in_place:
        data[pd.outputs[0]] = data[in_place]
    return data


def _row_major(problem, descs):
    """The same keywords with dense row-major layouts and known dims."""
    plain = {name: dnnl.MemoryDesc(desc.dims, desc.dtype) for name, desc in descs.items()}
    post_ops = [
        dnnl.post.binary(op.algorithm, plain[f"post_ops[{position}]"]) if isinstance(op, BinaryOp) else op
        for position, op in enumerate(problem.get("post_ops", ()))
    ]
    direct = {"algorithm": "direct"} if problem.get("algorithm") == "winograd" else {}
    return {name: plain.get(name, value) for name, value in problem.items()} | {"post_ops": post_ops} | direct
