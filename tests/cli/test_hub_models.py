"""A config whose ONNX model lies on a hub."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from onnx_import.test_hub_files import W, model_bytes, store


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The files of the one repository of a made-up hub, and a config that names its model."""
    files = {"onnx/model.onnx": model_bytes(), "onnx/w.bin": W.tobytes()}

    def download(repository, name, revision):
        assert (repository, revision) == ("owner/repo", "v2")
        store(tmp_path, files[name], f"repo/snapshots/1/{name}", f"repo/blobs/{len(name)}", f"blobs/{len(name)}/blob")
        return tmp_path / "repo/snapshots/1" / name

    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=download))
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", W)
    Path("c.toml").write_text("[model]\nonnx = 'hf://owner/repo@v2/onnx/model.onnx'\ninputs.x = 'x.npy'")
    return files


def test_a_config_downloads_external_data(hub, dnnl_command):
    assert dnnl_command("run", "c.toml", "--output", "y.npy").status == 0
    assert np.load("y.npy").tolist() == (2 * W).tolist()


def test_a_config_names_the_data_that_the_hub_lacks(hub, dnnl_command):
    del hub["onnx/w.bin"]
    assert "cannot download hf://owner/repo@v2/onnx/w.bin" in dnnl_command("run", "c.toml").err
