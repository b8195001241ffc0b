"""`ProblemCase`: one problem, with the engine and the implementation order that it runs under."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

from dnnl_runtime.api import PrimitiveDesc
from dnnl_runtime.api.primitive_desc import problem_of
from dnnl_runtime.config.request import ProblemSpec
from dnnl_runtime.config.runtime import RuntimeSettings
from dnnl_runtime.errors import check
from dnnl_runtime.testing import Conditions


@dataclass(frozen=True)
class ProblemCase:
    """One problem for one engine."""

    label: str
    """The op, the shape and the other given keys, in a form that the commands accept in place of a file name."""
    name: str
    runtime: RuntimeSettings
    request: ProblemSpec

    def describe(self) -> PrimitiveDesc:
        """Return the primitive descriptor, or raise `Unimplemented`."""
        with self.runtime.steering():
            pd = self.request.describe(self.runtime.engine)
        self._in_place(pd)
        return pd

    def conditions(self, pd: PrimitiveDesc) -> Conditions:
        """Return the other arguments for checking or timing `pd`: in-place use, fixed values and runtime dims."""
        conditions = Conditions(in_place=self._in_place(pd), values=self.request.values)
        if self.request.has_runtime_dims:
            static = self.request.describe(pd.engine, static=True).arguments
            conditions["actual"] = {name: static[name] for name, desc in pd.arguments.items() if desc.is_runtime}
        return conditions

    def command(self, verb: str, threads: int | None = None) -> str:
        """Return the command line that runs only this case."""
        return shlex.join(["dnnl", verb, self.label, *self.runtime.as_flags(threads)])

    def _in_place(self, pd: PrimitiveDesc) -> str | None:
        if not self.request.is_in_place:
            return None
        problem = problem_of(pd)
        check(problem.in_place, f"{pd.kind} cannot run in place")
        name, result = problem.in_place[0], problem.result_name
        both = f"{name} is {pd.arguments[name]} and {result} {pd.arguments[result]}"
        check(pd.arguments[name].same_layout(pd.arguments[result]), f"{both}, but in place they must be alike")
        return name
