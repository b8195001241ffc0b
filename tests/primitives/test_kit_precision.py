"""The conformance kit notices a kernel that takes a short cut through f32."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import plugin, testing


class LinearKernel(plugin.Kernel):
    def __init__(self, plan):
        self.plan = plan

    def bind(self, args):
        src, dst = (plugin.strided_view(args[name].storage.data, args[name].desc) for name in ("src", "dst"))
        op, real = self.plan.problem.function, self.plan.real
        return plugin.CallLaunch(lambda: np.copyto(dst, src.astype(real) * real(op.alpha), casting="unsafe"))


@dataclass(frozen=True)
class LinearPlan(plugin.Plan):
    real: type

    def build(self):
        return LinearKernel(self)


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize(("dtype", "alpha"), [("s32", 1), ("f64", 0.1)])
def test_only_enough_digits_pass(dtype, alpha, real):
    class Linear(plugin.Implementation):
        name, device_kind, rank, family = "short:linear", "cpu", plugin.Rank.SPECIALIZED, plugin.Eltwise

        def plan(self, problem, device):
            return LinearPlan(problem.resolve(), real)

    plugin.registry.register("short", SimpleNamespace(dnnl_implementations=plugin.hookimpl(lambda: [Linear()])))
    try:
        pd = dnnl.eltwise_forward("cpu", md((200,), dtype=dtype), algorithm="linear", alpha=alpha)
        assert pd.impl == "short:linear"
        assert testing.check(pd).passed == (real is np.float64)
    finally:
        plugin.registry.unregister("short")
