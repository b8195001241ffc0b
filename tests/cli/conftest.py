import json
from typing import NamedTuple

import pytest

import dnnl_runtime as dnnl
from dnnl_runtime.cli import main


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
