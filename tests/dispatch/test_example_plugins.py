"""The plugins in examples/, as their readers would use them."""

import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from support import installed_engines

ROOT = Path(__file__).parents[2]
NETWORK = """
import json, sys
import numpy as np
import dnnl_runtime as dnnl

rng, graph = np.random.default_rng(0), dnnl.graph.Graph()
image, filters, dense = (rng.standard_normal(dims, np.float32) for dims in [(2, 6, 6, 3), (3, 3, 3, 4), (64, 5)])
y = graph.op("ReLU", graph.op("Convolution", graph.input("x", image.shape), graph.constant(filters)))
y = graph.op("MatMul", graph.op("StaticReshape", y, shape=(2, 64)), graph.constant(dense))
graph.output("y", graph.op("SoftMax", y))
model, on_cpu = (dnnl.graph.compile(graph, engine) for engine in ("abacus", "cpu"))
np.testing.assert_allclose(model({"x": image})["y"], on_cpu({"x": image})["y"], atol=1e-5)
print(json.dumps({step.kind: step.engine.kind for step in model.steps if step.ops}))
"""


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment | options.pop("env", {}), **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def verdicts(report):
    return {(case["impl"], case["status"]) for case in json.loads(report.stdout) if case["status"] != "declined"}


def copies(folder, *parts):
    """Building writes into a project's folder."""
    for part in parts:
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("*.egg-info", "build", "__pycache__"))
    return [folder / part for part in parts]


def test_a_new_device_in_a_clean_environment(tmp_path):
    _, *plugins = copies(source := tmp_path / "source", "dnnl_runtime", "plugins/reference", "examples/abacus")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    venv.create(tmp_path / "clean")
    tools = tmp_path / "clean" / "bin"
    run(sys.executable, "-m", "pip", "--python", tools / "python", "install", "--no-compile", source, *plugins)

    report = run(tools / "dnnl", "conformance", "abacus:*", "--engine", "abacus", "--json", cwd=tmp_path)
    assert verdicts(report) == {("abacus:matmul", "passed")}

    network = run(tools / "python", "-c", NETWORK, cwd=tmp_path)
    assert json.loads(network.stdout) == {"convolution": "cpu", "eltwise": "cpu", "matmul": "abacus", "softmax": "cpu"}
    assert "will run on the CPU" in network.stderr


def test_a_further_opencl_kernel(tmp_path):
    if "ocl" not in {engine.kind for engine in installed_engines()}:
        pytest.skip("there is no OpenCL device")
    run(sys.executable, "-m", "pip", "install", "--target", tmp_path / "site", *copies(tmp_path, "examples/ocl_relu"))
    command = [sys.executable, "-m", "dnnl_runtime", "conformance", "ocl_relu:*", "--engine", "ocl", "--json"]
    report = run(*command, "--cases", "100", env={"PYTHONPATH": str(tmp_path / "site")}, cwd=tmp_path)
    assert verdicts(report) == {("ocl_relu:relu", "passed")}
