"""Advice fits the way in which the core was installed, and the engine that an order is meant for."""

import json
from importlib import metadata

import pytest
from support import md

import dnnl_runtime as dnnl
from dnnl_runtime import config
from dnnl_runtime.dispatch import hints


@pytest.fixture
def installed_from(tmp_path, monkeypatch):
    def install(origin):
        (tmp_path / "direct_url.json").write_text(json.dumps(origin))
        monkeypatch.setattr(metadata, "distributions", lambda name: [metadata.PathDistribution(tmp_path)])

    return install


@pytest.mark.parametrize(
    ("origin", "advice"),
    [
        (
            {"url": "https://example.org/d.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            '`pip install "git+https://example.org/d.git@abc#subdirectory=plugins/ocl"`',
        ),
        (
            {"url": "https://example.org/d.zip", "archive_info": {}},
            '`pip install "https://example.org/d.zip#subdirectory=plugins/ocl"`',
        ),
        ({"url": "file:///d.whl", "archive_info": {}}, "`pip install` its wheel, from where file:///d.whl came"),
        ({"url": "file:///gone", "dir_info": {}}, "`pip install ./plugins/ocl` in the source tree, or its wheel"),
    ],
)
def test_a_plugin_comes_from_where_the_core_came(installed_from, origin, advice):
    installed_from(origin)
    assert hints.installing_plugin("ocl") == advice


def test_an_extra_is_named_by_its_libraries():
    assert hints.installing_extra("models") == '`pip install "huggingface_hub" "pillow" "safetensors"`'


def test_a_checkout_is_named_by_its_path(installed_from, tmp_path):
    (plugin := tmp_path / "a checkout" / "plugins" / "ocl").mkdir(parents=True)
    installed_from({"url": plugin.parents[1].as_uri(), "dir_info": {}})
    assert hints.installing_plugin("ocl") == f'`pip install "{plugin}"`'


def test_a_core_that_is_not_installed_names_the_source_tree(monkeypatch):
    monkeypatch.setattr(metadata, "distributions", lambda name: [])
    assert hints.installing_extra("plots") == '`pip install ".[plots]"` in the source tree'


def test_an_order_for_another_engine_suggests_that_engine(tmp_path):
    pytest.importorskip("dnnl_ocl")
    advice = r"ocl:\* matches only implementations for ocl, and the engine is cpu; pass --engine ocl"
    with pytest.raises(dnnl.Unimplemented, match=advice):
        dnnl.matmul("cpu", md((2, 2)), md((2, 2)), order="ocl:*", strict=True)
    path = tmp_path / "c.toml"
    path.write_text('[runtime]\norder = ["ocl:*"]\n[[problem]]\nop = "matmul"\nshape = "2x2:2x2"')
    with pytest.warns(UserWarning, match=advice):
        config.load(path)
