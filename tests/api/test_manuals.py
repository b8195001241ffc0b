"""The examples in the manuals run, and their own assertions hold."""

import re
from pathlib import Path

import pytest
from support import installed_engines

from dnnl_runtime import config

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_examples(page):
    if page.name == "opencl.md" and "ocl" not in {engine.kind for engine in installed_engines()}:
        pytest.skip("there is no OpenCL device")
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {"__name__": "__main__"})


def test_the_example_config_is_valid(tmp_path):
    (text,) = blocks(ROOT / "docs" / "config.md", "toml")
    (tmp_path / "example.toml").write_text(text, encoding="utf-8")
    assert len(config.load(tmp_path / "example.toml").cases) == 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([\w./]+)(?:#[\w-]+)?\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
