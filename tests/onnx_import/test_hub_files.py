"""External data in the folders of a hub's cache."""

import os

import onnx
import pytest
from onnx_import.models import floats, parse

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_runtime.onnx.external_data import external_files

W = floats(3)
MODEL, DATA = "repo/snapshots/1/onnx/model.onnx", "repo/snapshots/1/onnx/w.bin"


def external(name, location):
    fields = [{"key": "location", "value": location}]
    return onnx.TensorProto(name=name, dims=[3], data_type=1, data_location=1, external_data=fields)


def model_bytes(location="w.bin"):
    model = parse("(float[3] x) => (float[3] y) { y = Add(x, w) }")
    model.graph.initializer.append(external("w", location))
    return model.SerializeToString()


def store(cache, content, *names):
    """Each name is a link to the next, and the last holds the content."""
    paths = [cache / name for name in names]
    for path, target in zip(paths, [*paths[1:], None], strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(target, path.parent)) if target else path.write_bytes(content)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (["repo/blobs/m", "blobs/ab/m"], ["repo/blobs/w", "blobs/0f/w"]),
        (["repo/blobs/m"], ["repo/blobs/w", "blobs/0f/w"]),
        (["repo/blobs/m", "blobs/ab/m"], ["repo/blobs/w"]),
        (["blobs/ab/m"], ["blobs/0f/w"]),
    ],
)
def test_links_may_lead_into_shared_blobs(tmp_path, model, data):
    store(tmp_path, model_bytes(), MODEL, *model)
    store(tmp_path, W.tobytes(), DATA, *data)
    assert dnnl.onnx.compile(tmp_path / MODEL)({"x": W})["y"].tolist() == (2 * W).tolist()


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ([], ["blobs/0f/w"]),
        (["repo/blobs/m", "blobs/ab/m"], ["other/blobs/w", "blobs/0f/w"]),
        (["repo/blobs/m", "blobs/ab/m"], ["blobs/0f/w"]),
        (["repo/blobs/m", "blobs/ab/m"], ["repo/blobs/w", "token"]),
        (["repo/blobs/m", "blobs/ab/m"], ["repo/blobs/w", "blobs/0f/w", "private/0f/w"]),
        (["repo/blobs/m"], ["repo/blobs/w", "elsewhere/blobs/0f/w"]),
        (["home/ab/m"], ["home/0f/w"]),
    ],
)
def test_links_may_not_lead_to_the_files_of_others(tmp_path, model, data):
    store(tmp_path, model_bytes(), MODEL, *model)
    store(tmp_path, W.tobytes(), DATA, *data)
    with pytest.raises(dnnl.InvalidArguments, match="not inside the model's folder"):
        dnnl.onnx.compile(tmp_path / MODEL)


def test_external_files_are_found_in_subgraphs(tmp_path):
    model = parse("(bool c) => (y) { y = If(c)<then_branch = t () => (p) { p = Constant<value = float {0}>() }> }")
    model.graph.node[0].attribute[0].g.node[0].attribute[0].t.CopyFrom(external("", "deep/a.bin"))
    model.graph.initializer.extend(external(str(n), name) for n, name in enumerate(["b", "b", "../c", "/d", ""]))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert external_files(tmp_path / "model.onnx") == ["b", "deep/a.bin"]
