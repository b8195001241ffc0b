"""The examples in the manual run, and their own assertions hold. Those of the command are in tests/cli."""

import re
import tomllib
from types import SimpleNamespace

import jsonschema
import pytest
from support import installed_engines
from support.manual import PAGES, ROOT, blocks, pages_with

from dnnl_runtime import archive, config, plugin, testing
from dnnl_runtime.cli.speed import saved_runs
from dnnl_runtime.config.json_schema import json_schema
from dnnl_runtime.dispatch.disk_cache import FORMAT_VERSION as CACHE_VERSION
from dnnl_runtime.dispatch.tuning import VERSION as TUNING_VERSION
from dnnl_runtime.graph.definition.serialization import FORMAT_VERSION as GRAPH_VERSION
from dnnl_runtime.layout.serialization import VERSION as DESCRIPTOR_VERSION

TUTORIAL = ROOT / "docs/devices.md"


@pytest.mark.parametrize(
    "page", [page for page in pages_with("python") if page != TUTORIAL], ids=lambda page: page.name
)
def test_examples(page):
    if page.name == "opencl.md" and "ocl" not in {engine.kind for engine in installed_engines()}:
        pytest.skip("there is no OpenCL device")
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), {"__name__": "__main__"})


def test_the_tutorial():
    *module, network, layouts, steering = blocks(TUTORIAL, "python")
    names = {"__name__": "__main__"}
    exec("\n".join(module), names)
    plugin.registry.register("abacus", SimpleNamespace(**names))
    try:
        outcomes = testing.conformance("abacus", ["abacus:*"])
        assert {outcome.status for outcome in outcomes} == {"passed", "declined"}
        with pytest.warns(RuntimeWarning, match="will run on the CPU"):
            exec(network + layouts + steering, {})
    finally:
        plugin.registry.unregister("abacus")


@pytest.mark.parametrize("page", pages_with("toml"), ids=lambda page: page.name)
def test_toml_examples(page, tmp_path):
    for text in blocks(page, "toml"):
        document = tomllib.loads(text)
        if "project" in document:
            assert list(document["project"]["entry-points"]) == ["dnnl_runtime"]
            continue
        jsonschema.Draft7Validator(json_schema()).validate(document)
        if "hf://" not in text:
            (tmp_path / "example.toml").write_text(text, encoding="utf-8")
            assert config.load(tmp_path / "example.toml").cases


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], file


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert [page.name for page in others if f"(docs/{page.name})" not in readme.read_text(encoding="utf-8")] == []


def test_the_versions_of_formats():
    listed = re.findall(r"^\| \[(.*?)\].*? \| (\d+) \|", (ROOT / "docs/formats.md").read_text("utf-8"), re.MULTILINE)
    versions = {
        "Config": config.schema.VERSION,
        "Graph JSON": GRAPH_VERSION,
        "Descriptor": DESCRIPTOR_VERSION,
        "Saved run": saved_runs.VERSION,
        "Tuning registry": TUNING_VERSION,
        "Saved model": archive.FORMAT_VERSION,
        "Disk cache entry": CACHE_VERSION,
        "Plugin interface": plugin.INTERFACE_VERSION,
    }
    assert versions.items() <= {name: int(version) for name, version in listed}.items()
