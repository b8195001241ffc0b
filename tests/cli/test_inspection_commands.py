import json
import os
import subprocess
import sys

import pytest

import dnnl_runtime as dnnl
from dnnl_runtime.plugin import DiskCache, registry


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)


def test_help_imports_nothing_heavy():
    done = python("-X", "importtime", "-m", "dnnl_runtime", "--help")
    assert all(
        f"  {name}" in done.stdout for name in ("run", "check", "bench", "explain", "devices", "plugins", "layout")
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numba", "pyopencl", "dnnl_reference", "dnnl_runtime.config", "huggingface_hub"}


def test_a_plugin_that_fails_to_import_is_reported(tmp_path):
    info = tmp_path / "faulty-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: faulty\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[dnnl_runtime]\nfaulty = faulty_plugin\n")
    (tmp_path / "faulty_plugin.py").write_text("raise ImportError('no [driver] here')")
    command = "-m", "dnnl_runtime", "plugins"
    text = python(*command, PYTHONPATH=str(tmp_path)).stdout
    assert "import failed: ImportError: no [driver] here" in text and "reference:matmul" in text
    plugins = {
        plugin["name"]: plugin for plugin in json.loads(python(*command, "--json", PYTHONPATH=str(tmp_path)).stdout)
    }
    assert list(plugins["faulty"]["errors"]) == ["import"] and not plugins["reference"]["errors"]


def test_devices_shows_every_engine_with_its_capabilities(dnnl_command):
    devices = dnnl_command("devices", "--json").json
    assert [device["engine"] for device in devices] == [str(engine) for engine in dnnl.Engine.all()]
    assert devices[0]["capabilities"] == dnnl.Engine("cpu").capabilities
    assert "cores" in dnnl_command("devices").out


def test_devices_says_what_to_install(dnnl_command, monkeypatch):
    monkeypatch.setattr(registry, "devices", lambda: [dnnl.Engine("cpu").device])
    outcome = dnnl_command("devices")
    assert outcome.status == 0 and "install" in outcome.out


def test_layout(dnnl_command):
    assert dnnl_command("layout", "2x17x5x4", "nChw8c", "--index", "1,10,2,3", "--json").json == {
        "dims": [2, 17, 5, 4],
        "dtype": "f32",
        "tag": "aBcd8b",
        "padded_dims": [2, 24, 5, 4],
        "strides": [480, 160, 32, 8],
        "inner_blocks": [[8, 1]],
        "nbytes": 3840,
        "offset": 730,
    }


def test_a_small_layout_is_drawn(dnnl_command):
    rows = [line.split() for line in dnnl_command("layout", "2x3", "Ba2b").out.splitlines()[-4:]]
    assert rows == [["0", "0,0", "0,1"], ["2", "1,0", "1,1"], ["4", "0,2", "."], ["6", "1,2", "."]]
    grid = dnnl_command("layout", "2x3", "Ba2b").out.split("\n\n")[1].splitlines()
    assert [line.split() for line in grid[1:]] == [["0,:", "0", "1", "4"], ["1,:", "2", "3", "6"]]
    assert "up to 256 elements are drawn" in dnnl_command("layout", "20x30").out


@pytest.mark.parametrize("arguments", [["2xx3"], ["2x3", "abc"], ["2x3", "any"], ["2x3", "--index", "2,0"]])
def test_a_bad_layout_exits_with_2(dnnl_command, arguments):
    outcome = dnnl_command("layout", *arguments)
    assert outcome.status == 2 and outcome.err.startswith("error: ")


def test_the_cache_is_shown_and_only_its_entries_are_cleared(dnnl_command, tmp_path, monkeypatch):
    monkeypatch.setenv("DNNL_CACHE_DIR", str(tmp_path))
    for key in (b"a", b"b"):
        DiskCache("mine").put(key, bytes(2**20))
    (tmp_path / "mine" / "notes.txt").write_text("not an entry")
    assert dnnl_command("cache").out.splitlines()[1].split() == ["2", "2.0", str(tmp_path / "mine")]
    assert dnnl_command("cache", "--clear", "--json").json == []
    assert [path.name for path in (tmp_path / "mine").iterdir()] == ["notes.txt"]
