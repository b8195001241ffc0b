"""Our names are on no package index, so nothing may ask one for them."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROJECTS = [ROOT / "pyproject.toml", *sorted(ROOT.glob("plugins/*/pyproject.toml"))]
EXAMPLES = sorted(ROOT.glob("examples/*/pyproject.toml"))


@pytest.mark.parametrize("path", PROJECTS + EXAMPLES, ids=lambda path: str(path.relative_to(ROOT)))
def test_no_requirement_has_a_name_of_ours(path):
    settings = tomllib.loads(path.read_text(encoding="utf-8"))
    project = settings["project"]
    extras = project.get("optional-dependencies", {}).values()
    lists = [settings["build-system"]["requires"], project.get("dependencies", []), *extras]
    assert not [name for names in lists for name in names if "dnnl" in name.lower()]


def test_no_install_command_has_a_name_of_ours():
    patterns = ["README.md", "Makefile", ".ci/*", "docs/*.md", "dnnl_runtime/**/*.py", "plugins/*/dnnl_*/**/*.py"]
    texts = [path.read_text(encoding="utf-8") for pattern in patterns for path in ROOT.glob(pattern)]
    commands = [command for text in texts for command in re.findall(r"pip install([^`\n]*)", text)]
    assert commands and not [command for command in commands if re.search(r"""[\s'"]dnnl""", command)]


def test_help_loads_no_compiler():
    command = [sys.executable, "-X", "importtime", "-m", "dnnl_runtime", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imports and not {"numba", "llvmlite", "pyopencl"} & set(imports)
