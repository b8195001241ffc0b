import dataclasses
import json
from typing import NamedTuple

import pytest

import dnnl_runtime as dnnl
from dnnl_runtime.cli import main
from dnnl_runtime.plugin import CallLaunch, Implementation, Kernel, Plan, Softmax, hookimpl, registry


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def dnnl_command(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*args):
        with pytest.raises(SystemExit) as exit:
            main([str(arg) for arg in args])
        return Outcome(exit.value.code, *capsys.readouterr())

    yield run
    dnnl.set_num_threads(None)


@dataclasses.dataclass(frozen=True)
class BrokenPlan(Plan, Kernel):
    def build(self):
        return self

    def bind(self, args):
        return CallLaunch(lambda: 1 / (self.problem.dst.dims[0] - 1))


class Broken(Implementation):
    """Writes nothing, and raises on a single row."""

    name, device_kind, rank, family = "broken:softmax", "cpu", 1000, Softmax

    def plan(self, problem, device):
        return BrokenPlan(problem.resolve())

    @hookimpl
    def dnnl_implementations(self):
        return [self]


@pytest.fixture
def broken_plugin():
    registry.register("broken", Broken())
    yield
    registry.unregister("broken")
