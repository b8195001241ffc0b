"""A package that imports its names at first use gives those that it shows to type checkers."""

import ast
import importlib
from pathlib import Path

import pytest

import dnnl_runtime as dnnl

ROOT = Path(dnnl.__file__).parent
LAZY = [path for path in sorted(ROOT.glob("**/__init__.py")) if "lazy_names" in path.read_text()]


@pytest.mark.parametrize("path", LAZY, ids=lambda path: path.parent.name)
def test_each_name_comes_from_the_module_that_is_stated(path):
    package = importlib.import_module(".".join(path.parent.relative_to(ROOT.parent).parts))
    imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
    homes = {alias.name: node.module for node in imports for alias in node.names}
    for name in package.__all__:
        assert getattr(package, name) is getattr(importlib.import_module(homes[name]), name), name
    assert set(package.__all__) <= set(dir(package))


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'convolve'"):
        dnnl.convolve  # noqa: B018
