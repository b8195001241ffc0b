"""Reading models: external data, refusals, and files that are broken."""

import hashlib
import re

import numpy as np
import onnx
import pytest
from onnx_import.models import floats, parse

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_runtime.device import resources
from dnnl_runtime.plugin import DiskCache

W = floats(3)
SUM = "(float[3] x) => (float[3] y) { y = Add(x, w) }"


def save_with_external_data(folder, **fields):
    model = parse(SUM)
    tensor = model.graph.initializer.add(name="w", dims=[3], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    for key, value in ({"location": "w.bin", "offset": "4"} | fields).items():
        tensor.external_data.add(key=key, value=value)
    folder.mkdir(exist_ok=True)
    (folder / "w.bin").write_bytes(b"skip" + W.tobytes())
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def weights_of(path):
    return dnnl.onnx.compile(path)({"x": np.zeros(3, np.float32)})["y"].tolist()


def test_external_data_is_read(tmp_path):
    assert weights_of(str(save_with_external_data(tmp_path))) == W.tolist()


def test_external_data_in_a_cache_of_links(tmp_path):
    save_with_external_data(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "w.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    assert weights_of(tmp_path / "snapshot/model.onnx") == W.tolist()


@pytest.mark.parametrize("location", ["../w.bin", "{folder}/w.bin", "link", "up/w.bin"])
def test_external_data_stays_inside_the_folder(tmp_path, location):
    save_with_external_data(tmp_path)
    path = save_with_external_data(tmp_path / "inner", location=location.format(folder=tmp_path))
    (tmp_path / "inner/link").symlink_to(tmp_path / "w.bin")
    (tmp_path / "inner/up").symlink_to(tmp_path)
    with pytest.raises(dnnl.InvalidArguments, match="not inside the model's folder"):
        dnnl.onnx.compile(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"location": "other.bin"}, "no such file beside the model"),
        ({"location": ""}, "not a file name"),
        ({"offset": "8"}, "up to byte 20, but that file has 16"),
        ({"offset": "-4"}, "at the offset '-4'"),
        ({"length": "8"}, "its dims take 12 bytes"),
    ],
)
def test_faulty_external_data(tmp_path, fields, message):
    with pytest.raises(dnnl.InvalidArguments, match=f"model.onnx: .*the tensor 'w' .*{message}"):
        dnnl.onnx.compile(save_with_external_data(tmp_path, **fields))


def test_a_proto_has_no_folder(tmp_path):
    with pytest.raises(dnnl.InvalidArguments, match="pass the model's path"):
        dnnl.onnx.compile(onnx.load(save_with_external_data(tmp_path), load_external_data=False))


def test_one_refusal_lists_all_that_is_unsupported():
    model = parse("""(float[2, 2] x, bool c, string[2] n) => (y) { a = StringSplit(n)  b = own.Magic(x)
        y = If(c)<then_branch = t () => (p) { p = ImageDecoder(b) }, else_branch = e () => (q) { q = Neg(x) }> }""")
    with pytest.raises(dnnl.Unimplemented, match=r"supported: ImageDecoder, StringSplit, own\.Magic, the type string$"):
        dnnl.onnx.compile(model)


@pytest.mark.parametrize(("opset", "message"), [(6, "Add of opset 6"), (999, "opset 999")])
def test_opsets_out_of_range(opset, message):
    with pytest.raises(dnnl.Unimplemented, match=message):
        dnnl.onnx.compile(parse(SUM, opset, w=W))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, ghost)", "Add 'y': it reads 'ghost', which nothing before it gives"),
        ("z = Relu(x)", "no node gives the output 'y'"),
        ("y = Add(x)", "it has 1 inputs, expected at least 2"),
        ('y = Add(x, "")', "the input B is missing"),
        ("y = Relu<slope = 1>(x)", "unknown attribute 'slope'"),
        ("y = Softmax<axis = 1.0>(x)", "'axis' must be of the type int"),
        ("y = Softmax<axis = 1>(x)", "there is no axis 1 among 1"),
        ("y = ReduceSum<keepdims = 2>(x)", "'keepdims' is 2, expected 0 or 1"),
        ("y = Concat(x, x)", "the attribute 'axis' is missing"),
        ("n = Shape(x)  y = Add(x, n)", "the inputs A and B are f32 and s64"),
        ("y = Shape(x)", "output 'y' is declared f32, but is s64"),
    ],
)
def test_a_malformed_node_is_named(nodes, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        dnnl.onnx.compile(parse(f"(float[3] x) => (float[3] y) {{ {nodes} }}"))


def test_a_function_that_calls_itself():
    model = parse("""(float[3] x) => (y) { y = own.Again(x) }
        <domain: "own", opset_import: ["own": 1]> Again(a) => (b) { b = own.Again(a) }""")
    with pytest.raises(dnnl.InvalidArguments, match="nested more than"):
        dnnl.onnx.compile(model)


@pytest.mark.parametrize(
    ("content", "message"), [(None, "no such file"), (b"", "no ONNX graph"), (b"<html>", "not an ONNX")]
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(dnnl.InvalidArguments, match=f"m.onnx: .*{message}"):
        dnnl.onnx.compile(tmp_path / "m.onnx")


def test_any_damaged_byte_gives_a_model_or_an_error_of_ours(tmp_path):
    whole, refused = parse(SUM, w=W).SerializeToString(), 0
    for position in range(len(whole)):
        for byte in (0, 0x7F, 0xFF):
            (tmp_path / "m.onnx").write_bytes(whole[:position] + bytes([byte]) + whole[position + 1 :])
            try:
                dnnl.onnx.compile(tmp_path / "m.onnx")
            except dnnl.Error:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "x"),
        ({"x": W, "w": W}, "'w'"),
        ({"x": W[:2]}, r"shape \(2,\)"),
        ({"x": W.astype(float)}, "float64"),
        ([W], "dict"),
    ],
)
def test_wrong_inputs(inputs, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        dnnl.onnx.compile(parse(SUM, w=W))(inputs)


def test_a_model_keeps_nothing_of_the_proto():
    proto = parse(SUM, w=W)
    model = dnnl.onnx.compile(proto)
    proto.graph.initializer[0].raw_data = bytes(12)
    assert model({"x": W})["y"].tolist() == (2 * W).tolist()


@pytest.mark.parametrize("option", [{"algorithm": "fast"}, {"policy": "eager"}, {"engine": "abacus"}])
def test_wrong_options(option):
    with pytest.raises(dnnl.Error, match=next(iter(option.values()))):
        dnnl.onnx.compile(parse(SUM, w=W), **option)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_])
def test_large_tensors_come_straight_from_the_file(tmp_path, dtype):
    values = (np.arange(70_000) % 101).astype(dtype)
    tensors = [onnx.numpy_helper.from_array(each, name) for name, each in (("a", values), ("b", values[::-1]))]
    result = onnx.helper.make_tensor_value_info("y", tensors[0].data_type, None)
    graph = onnx.helper.make_graph([onnx.helper.make_node("Concat", "ab", "y", axis=0)], "g", [], [result], tensors)
    (path := tmp_path / "model.onnx").write_bytes(whole := onnx.helper.make_model(graph).SerializeToString())
    assert np.array_equal(dnnl_runtime.onnx.compile(path)()["y"], np.concatenate([values, values[::-1]]))
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(dnnl.InvalidArguments, match="cut short"):
        dnnl_runtime.onnx.compile(path)


def test_many_tensors_cannot_make_one_file_exceed_memory(tmp_path, monkeypatch):
    path = save_with_external_data(tmp_path)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer.extend([model.graph.initializer[0]] * 9)
    path.write_bytes(model.SerializeToString())
    monkeypatch.setattr(resources, "available_memory", lambda: 100)
    with pytest.raises(dnnl.DeviceError, match="cannot allocate 108 bytes"):
        dnnl.onnx.compile(path)


def test_no_name_reaches_generated_code(any_engine, monkeypatch):
    model = parse(
        """(float[named_rows, 3] named_x) => (named_y) {
            [named_node] named_p = MatMul(named_x, named_w)  named_s = own.named_op(named_p)
            named_y = Softmax(named_s) }
        <domain: "own", opset_import: ["": 21]> named_op(named_a) => (named_b) { named_b = Erf(named_a) }""",
        named_w=floats(3, 5),
    )
    # Every source goes into the key of its code. An empty cache makes the kernels write it.
    hashed, sha256 = [], hashlib.sha256
    monkeypatch.setattr(hashlib, "sha256", lambda text=b"": hashed.append(text) or sha256(text))
    monkeypatch.setattr(DiskCache, "get", lambda self, key: None)
    dnnl.primitive_cache.clear()
    assert dnnl.onnx.compile(model, any_engine)({"named_x": floats(2, 3)})["named_y"].shape == (2, 5)
    sources = [text for text in hashed if re.search(rb"define \w+ @step|kernel void", text)]
    assert len(sources) >= 2 and not [text for text in sources if re.search(rb"named_(rows|node|op|[abpswxy])\b", text)]
