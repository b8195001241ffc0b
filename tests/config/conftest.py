import pytest

from dnnl_runtime import config
from dnnl_runtime.api.primitive_desc import problem_of


@pytest.fixture
def cases(tmp_path):
    def load(text, **flags):
        path = tmp_path / "c.toml"
        path.write_text(text, encoding="utf-8")
        return config.load(path, config.flags(**flags)).cases

    return load


@pytest.fixture
def problem(cases):
    def load(op, shape, more="", **flags):
        (case,) = cases(f"[[problem]]\nop = '{op}'\nshape = '{shape}'\n{more}", **flags)
        return problem_of(case.describe())

    return load
