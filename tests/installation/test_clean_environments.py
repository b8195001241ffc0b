"""The last commit installs into an empty environment, away from the checkout; `make test-install` runs this."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(not os.environ.get("DNNL_TEST_INSTALL"), reason="needs a package index, and minutes")

ROOT = Path(__file__).parents[2]
PLUGINS = {"reference": "cpu", "cpu_numba": "cpu", "ocl": "ocl"}
CONFIG = """
[model]
ops = [{ op = "pooling", algorithm = "max", kernel = 2, strides = 2 }, { op = "relu", name = "y" }]
inputs.x = "x.npy"
outputs.y = "y.npy"
"""


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def name_of(plugin):
    return f"dnnl_runtime_{plugin}" if plugin else "dnnl_runtime"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    run("git", "clone", "--quiet", ROOT, ".", folder=(folder := tmp_path_factory.mktemp("clone")))
    return folder


@pytest.fixture(scope="module")
def wheels(clone):
    """By plugin, and "" for the core."""
    projects = [".", *(f"./plugins/{plugin}" for plugin in PLUGINS)]
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir=dist", *projects, folder=clone)
    return {plugin: next(clone.glob(f"dist/{name_of(plugin)}-*.whl")) for plugin in ("", *PLUGINS)}


@pytest.mark.parametrize("plugin", ["", *PLUGINS], ids=name_of)
def test_a_wheel_has_the_whole_package_and_the_licence(clone, wheels, plugin):
    project, package = (clone / "plugins" / plugin, f"dnnl_{plugin}") if plugin else (clone, "dnnl_runtime")
    with zipfile.ZipFile(wheels[plugin]) as wheel:
        files = {name for name in wheel.namelist() if ".dist-info/" not in name}
        (licence,) = (wheel.read(name) for name in wheel.namelist() if name.endswith("/LICENSE"))
    assert files == set(run("git", "ls-files", package, folder=project).split()) and f"{package}/py.typed" in files
    assert licence == (clone / "LICENSE").read_bytes()


@pytest.mark.parametrize("plugins", [*([plugin] for plugin in PLUGINS), list(PLUGINS)], ids="+".join)
@pytest.mark.parametrize("source", ["wheels", "git"])
def test_a_config_runs(clone, wheels, source, plugins, tmp_path):
    def requirement(plugin):
        in_git = f"git+file://localhost{clone}" + (f"#subdirectory=plugins/{plugin}" if plugin else "")
        extra = "[pocl]" if plugin == "ocl" else ""
        return f"{name_of(plugin)}{extra} @ {in_git if source == 'git' else wheels[plugin].as_uri()}"

    pip, dnnl = tmp_path / "env/bin/pip", tmp_path / "env/bin/dnnl"
    run(sys.executable, "-m", "venv", "env", folder=tmp_path)
    run(pip, "install", "--no-compile", "--report=report.json", *map(requirement, ["", *plugins]), folder=tmp_path)
    installed = json.loads((tmp_path / "report.json").read_bytes())["install"]
    assert [each["is_direct"] for each in installed if "dnnl" in each["metadata"]["name"]] == [True] * (
        1 + len(plugins)
    )

    x = np.random.default_rng(0).standard_normal((1, 3, 4, 4), np.float32)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "model.toml").write_text(CONFIG)
    for plugin in plugins:
        run(
            dnnl, "run", "model.toml", f"--engine={PLUGINS[plugin]}", f"--order={plugin}:*", "--strict", folder=tmp_path
        )
        assert np.array_equal(np.load(tmp_path / "y.npy"), x.reshape(1, 3, 2, 2, 2, 2).max((3, 5)).clip(0))
        (tmp_path / "y.npy").unlink()
    if len(plugins) > 1:
        assert "passed" in run(dnnl, "check", clone / "configs/primitives.toml", folder=tmp_path)
