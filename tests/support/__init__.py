"""The harness that every plugin's tests share.

A test that takes the fixture `target` runs once per installed plugin:

    def test_strided_rows(target):
        target.check(dnnl.softmax_forward, src=md((3, 5), strides=(8, 1)), axis=1)

`check` runs each of the plugin's implementations that accepts the problem, on guarded and poisoned buffers, and
compares with the reference. `expect` compares with a given value instead, and `run` only returns the outputs.
`Target("cpu", "cpu_numba:brgemm*")` aims at particular implementations.
"""

from support.compare import assert_close
from support.data import md, random_array
from support.guarded import execute_guarded
from support.targets import RUNS_ALL, Target, installed_engines, installed_targets

__all__ = [
    "RUNS_ALL",
    "Target",
    "assert_close",
    "execute_guarded",
    "installed_engines",
    "installed_targets",
    "md",
    "random_array",
]
