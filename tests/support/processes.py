"""What belongs to a whole process is tested in a new one."""

import os
import subprocess
import sys
import textwrap

PRELUDE = """
import sys
import numpy as np
import dnnl_runtime as dnnl

def multiply(size=300):
    a = np.arange(size * size, dtype=np.float32).reshape(size, size) % 7
    with dnnl.implementations(order=["cpu_numba:*"], strict=True):
        assert np.array_equal(dnnl.ops.matmul(a, a), np.einsum("ik,kj", a, a))
"""


def start(script, **environment):
    """The script may call `multiply`, which checks a matmul on the CPU plugin."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, env=os.environ | environment, text=True, **pipes)


def finish(process, status=0):
    """What it printed."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return output


def run(script, **environment):
    return finish(start(script, **environment))
