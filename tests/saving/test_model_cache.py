"""The disk cache of whole models never gives a program that compiling would not."""

import os
import time

import numpy as np
import onnx
import pytest
from onnx_import.models import floats, parse
from support.processes import run

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from dnnl_runtime.dispatch import TunedPlan, installation, registry, tuning
from dnnl_runtime.onnx import files

W, X = floats(3), floats(2, 3)


def settled(*paths):
    while not all(map(files.signature_of, paths)):
        time.sleep(0.01)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A model with external data, which the cache holds."""
    monkeypatch.setenv("DNNL_CACHE_DIR", str(tmp_path / "cache"))
    model = parse("(float[n, 3] x) => (float[n, 3] y) { y = Add(x, w) }")
    tensor = model.graph.initializer.add(name="w", dims=[3], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="w.bin")
    (tmp_path / "first.bin").write_bytes(W.tobytes())
    (tmp_path / "second.bin").write_bytes((-W).tobytes())
    (tmp_path / "w.bin").symlink_to("first.bin")
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    settled(path)
    assert not dnnl.onnx.compile(path).is_restored
    assert dnnl.onnx.compile(path).is_restored
    return path


def result(path):
    return dnnl.onnx.compile(path)({"x": X})["y"]


def test_a_new_process_does_no_planning(path):
    script = f"""
        model = dnnl.onnx.compile({str(path)!r})
        print(model({{"x": np.zeros((1, 3), "f")}})["y"].tolist(), "onnx" in sys.modules, model.is_restored)
    """
    run(script)  # Its key may not be ours: importing setuptools, for one, adds distributions to `sys.path`.
    assert run(script) == f"{[W.tolist()]} False True\n"


def test_a_restored_model_does_without_its_files(path):
    model = dnnl.onnx.compile(path)
    path.unlink()
    assert len(model.steps) == 1
    assert np.array_equal(model({"x": X})["y"], X + W)
    with pytest.raises(dnnl.InvalidArguments, match="no such file"):
        dnnl.onnx.compile(path)


def rewrite(path, content):
    """In place, with the same size and time of modification."""
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("wait", [settled, lambda path: None], ids=["later", "at once"])
def test_a_changed_model_is_compiled_again(path, wait):
    rewrite(path, path.read_bytes().replace(b"Add", b"Mul"))
    wait(path)
    assert np.array_equal(result(path), X * W)
    rewrite(path, path.read_bytes().replace(b"Mul", b"Sub"))
    assert np.array_equal(result(path), X - W)


def test_changed_external_data_is_read_again(path):
    rewrite(path.with_name("first.bin"), (2 * W).tobytes())
    settled(path.with_name("first.bin"))
    assert np.array_equal(result(path), X + 2 * W)


def test_a_link_to_other_data_is_followed(path):
    path.with_name("w.bin").unlink()
    path.with_name("w.bin").symlink_to("second.bin")
    assert np.array_equal(result(path), X - W)


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "bf16"},
        {"fpmath": "bf16"},
        {"deterministic": True},
        {"policy": "debug"},
        {"algorithm": "direct"},
        {"fallback": False},
        {"shapes": {"x": (2, 3)}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_other_options_have_an_entry_of_their_own(path, options):
    assert [dnnl.onnx.compile(path, **options).is_restored for _ in range(2)] == [False, True]
    assert dnnl.onnx.compile(path).is_restored


def test_the_order_of_implementations_counts(path):
    with dnnl.implementations(order=["reference:*"]):
        assert dnnl.onnx.compile(path).steps[0].impl.startswith("reference")


def test_a_changed_plugin_counts(path, monkeypatch):
    digest = installation.source_digest
    monkeypatch.setattr(installation, "source_digest", lambda name: "new" if name == "dnnl_reference" else digest(name))
    assert not dnnl.onnx.compile(path).is_restored


def test_a_new_distribution_counts(path, monkeypatch):
    (path.parent / "site" / "plugin-1.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(path.parent / "site")
    assert not dnnl.onnx.compile(path).is_restored


def test_a_plugin_registered_by_hand_counts(path):
    registry.register("by_hand", object())
    try:
        assert not dnnl.onnx.compile(path).is_restored
    finally:
        registry.unregister("by_hand")


def test_tuning_counts(path):
    from dnnl_runtime.api.primitive_desc import problem_of

    pd = dnnl.onnx.compile(path).steps[0].pd
    tuning.use(path.with_name("tuning.json"))
    try:
        tuning.store(problem_of(pd), pd.engine.device, [TunedPlan(pd.impl, {})])
        assert not dnnl.onnx.compile(path).is_restored
    finally:
        tuning.use(None)


@pytest.mark.parametrize("harm", [lambda entry: entry.write_bytes(entry.read_bytes()[:-9]), lambda e: e.chmod(0o666)])
def test_an_entry_that_is_damaged_or_open_to_others_is_replaced(path, harm):
    harm(*(path.parent / "cache" / "models").iterdir())
    assert [dnnl.onnx.compile(path).is_restored for _ in range(2)] == [False, True]


def test_the_capacity_can_turn_it_off(path, monkeypatch):
    monkeypatch.setenv("DNNL_MODEL_CACHE_CAPACITY", "0")
    assert not dnnl.onnx.compile(path).is_restored
    monkeypatch.setenv("DNNL_MODEL_CACHE_CAPACITY", "2 GB")
    with pytest.raises(dnnl.InvalidArguments, match="DNNL_MODEL_CACHE_CAPACITY is '2 GB'"):
        dnnl.onnx.compile(path)


def test_what_a_call_compiles_is_kept_too(path):
    path.write_bytes(parse("(float[6] x, int64[2] s) => (float[a, b] y) { y = Reshape(x, s) }").SerializeToString())
    settled(path)
    inputs = {"x": X.ravel(), "s": np.array([3, 2])}
    for is_restored in (False, True):
        model = dnnl.onnx.compile(path)
        assert np.array_equal(model(inputs)["y"], X.reshape(3, 2))
        assert model.is_restored == is_restored


def test_a_saved_model_that_must_compile_again_does_so_once(path, monkeypatch):
    dnnl.onnx.compile(path).save(saved := path.with_suffix(".dnnl"))
    settled(saved)
    monkeypatch.setenv("DNNL_OF_SOME_PLUGIN", "1")
    assert [dnnl.load(saved).is_restored for _ in range(2)] == [False, True]
