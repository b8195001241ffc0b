"""`InferenceSession` behaves as ONNX Runtime's does."""

import pickle
import queue
import subprocess
import sys
import threading
import time

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_import.models import floats, parse
from onnxruntime.capi import onnxruntime_pybind11_state as their_errors

import dnnl_runtime as dnnl
from dnnl_runtime.device.resources import available_cores
from dnnl_runtime.onnx import CompiledModel, InferenceSession, SessionOptions
from dnnl_runtime.onnx.session import providers

X, CPU, CUDA = floats(3, 2), "CPUExecutionProvider", "CUDAExecutionProvider"
both = pytest.mark.parametrize("Session", [InferenceSession, onnxruntime.InferenceSession], ids=["ours", "theirs"])


def model_bytes():
    text = """(float[n, 2] x, int64 k, float[2] w) => (float[n, 2] y, int64 minus) { y = Mul(x, w)  minus = Neg(k) }"""
    model = parse(text, w=np.float32([2, 3]))
    model.producer_name, model.domain, model.doc_string, model.graph.doc_string = "maker", "org", "model", "graph"
    onnx.helper.set_model_props(model, {"characters": "a\nb"})
    return model.SerializeToString()


MODEL, FEED = model_bytes(), {"x": X, "k": np.array(4)}


@pytest.fixture(scope="module")
def session():
    return InferenceSession(MODEL)


def described(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    facts = {name: getattr(meta, name) for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")}
    ports = [[(port.name, port.type, port.shape) for port in each] for each in lists]
    return ports, facts, session.get_providers(), session.get_provider_options(), session.end_profiling()


@pytest.mark.parametrize(
    "model",
    [
        MODEL,
        parse("(float[2, 3] x) => (y, float[a, b] z) { y = Shape(x)  z = Relu(x) }").SerializeToString(),
        parse("(bool[?] x, uint8[] any) => (bool[?] y, uint8[] z) { y = Not(x)  z = Abs(any) }").SerializeToString(),
    ],
    ids=["named", "inferred", "unnamed"],
)
def test_descriptions(model):
    assert described(InferenceSession(model)) == described(onnxruntime.InferenceSession(model, providers=[CPU]))


@pytest.mark.parametrize(
    ("names", "feed"),
    [
        (None, {}),
        ([], {"x": X.tolist()}),
        (("minus", "y", "minus"), {"x": list(X.astype(float))}),
        (["y"], {"x": np.asfortranarray(X)[::-1], "unknown": None}),
        (["y"], {"x": X[:0], "k": np.array([4])}),
        (["y"], {"x": onnxruntime.OrtValue.ortvalue_from_numpy(X), "w": np.float32([5, 7])}),
    ],
)
def test_run(session, names, feed):
    got, want = (each.run(names, FEED | feed) for each in (session, onnxruntime.InferenceSession(MODEL)))
    assert type(got) is list
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        assert type(ours) is np.ndarray and ours.flags.writeable and ours.flags.c_contiguous


@both
def test_sequences_and_optionals(Session):
    text = """(seq(float[2]) parts, optional(float[2]) extra) => (seq(float[2]) more, bool has) {
        first = SequenceAt(parts, zero)  more = SequenceInsert(parts, first)  has = OptionalHasElement(extra) }"""
    session = Session(parse(text, zero=0).SerializeToString())
    assert [port.type for port in session.get_inputs()] == ["seq(tensor(float))", "optional(tensor(float))"]
    for extra in ({}, {"extra": None}, {"extra": X[0]}):
        more, has = session.run(None, {"parts": [X[0], X[1]], **extra})
        assert type(more) is list and np.array_equal(more, X[[0, 1, 0]])
        assert has == (extra.get("extra") is not None)


def test_numbers_and_other_byte_orders(session):
    y, minus = session.run(None, {"x": X.astype(">f4"), "k": 4})
    assert (y.tolist(), minus) == ((X * np.float32([2, 3])).tolist(), -4)


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (["yy"], FEED, "no output 'yy'; did you mean 'y'"),
        ("y", FEED, "expected a list of names"),
        (None, [X], "expected a dict"),
        (None, {"x": X}, r"\['k'\] are missing"),
        (None, FEED | {"xx": X}, "no input 'xx'"),
        (None, FEED | {"x": X.astype(float)}, "float64"),
        (None, FEED | {"x": X[0]}, r"shape \(2,\)"),
        (None, FEED | {"x": [[1], [2, 3]]}, r"'x' is no tensor\(float\)"),
        (None, FEED | {"k": 2**70}, r"'k' is no tensor\(int64\)"),
    ],
)
def test_a_bad_call_is_caught_as_either_package_spells_it(session, names, feed, message):
    with pytest.raises(dnnl.InvalidArguments, match=message) as caught:
        session.run(names, feed)
    assert isinstance(caught.value, their_errors.InvalidArgument)
    assert type(pickle.loads(pickle.dumps(caught.value))) is dnnl.InvalidArguments


@both
def test_bad_models(Session, tmp_path):
    with pytest.raises(their_errors.NoSuchFile):
        Session(tmp_path / "absent.onnx")
    with pytest.raises(their_errors.InvalidProtobuf):
        Session(b"not a model")


def test_each_session_has_its_own_threads(monkeypatch):
    options, seen = onnxruntime.SessionOptions(), []
    options.intra_op_num_threads = 1
    sessions = [InferenceSession(MODEL, each) for each in (options, None, SessionOptions(10_000))]
    call, default = CompiledModel.__call__, dnnl.get_num_threads()

    def noting(model, inputs):
        other = threading.Thread(target=lambda: seen.append(dnnl.get_num_threads()))
        other.start(), other.join()
        seen.append(dnnl.get_num_threads())
        return call(model, inputs)

    monkeypatch.setattr(CompiledModel, "__call__", noting)
    for each in sessions:
        each.run(None, FEED)
    assert seen == [default, 1, default, default, default, available_cores()]
    assert dnnl.get_num_threads() == default and sessions[0].get_session_options() is options


def test_options_that_cannot_be_honoured(session):
    options, weights = onnxruntime.SessionOptions(), onnxruntime.OrtValue.ortvalue_from_numpy(X[0])
    options.optimized_model_filepath = "unwritten.onnx"
    with pytest.warns(UserWarning, match="optimized_model_filepath writes no file"):
        InferenceSession(MODEL, options, disabled_optimizers=["ConstantFolding"])
    options.add_initializer("w", weights)
    with pytest.raises(dnnl.Unimplemented, match="add_initializer"):
        InferenceSession(MODEL, options)
    (options := onnxruntime.SessionOptions()).add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(dnnl.InvalidArguments, match="no GPU is in use"):
        InferenceSession(MODEL, options)
    run_options = onnxruntime.RunOptions()
    assert session.run(["minus"], FEED, run_options) == [-4]
    run_options.terminate = True
    with pytest.raises(their_errors.Fail, match="terminate"):
        session.run(None, FEED, run_options)


def test_a_gpu_provider_means_the_gpu(any_engine, monkeypatch):
    def engine(kind, index=0):
        if kind == "gpu" and index != 1:
            raise dnnl.DeviceError("there is no such GPU")
        return dnnl.Engine.of(any_engine if kind == "gpu" else kind)

    monkeypatch.setattr(providers, "Engine", engine)
    session = InferenceSession(MODEL, providers=["AzureExecutionProvider", (CUDA, {"device_id": 1}), CPU])
    assert (session.get_providers(), session.compiled_model.engine) == ([CUDA, CPU], dnnl.Engine.of(any_engine))
    assert session.run(["minus"], FEED) == [-4]
    with pytest.warns(UserWarning, match="passed over: there is no such GPU"):
        session.set_providers([CUDA], [{}])
    assert session.get_providers() == [CPU] and session.compiled_model.engine.is_host
    session.set_providers([CPU, (CUDA, {"device_id": 1})])
    assert session.get_providers() == [CPU]


@pytest.mark.parametrize(
    "arguments", [(CPU,), ([7],), ([CPU], []), ([(CPU, {})], [{}]), ([(CUDA, {"device_id": "a"})],)]
)
def test_bad_providers(arguments):
    with pytest.raises(dnnl.InvalidArguments, match=r"provider|device_id"):
        InferenceSession(MODEL, None, *arguments)


@both
def test_io_binding(Session):
    session, x, y = Session(MODEL), X.copy(), np.zeros_like(X)
    binding, k = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy(np.array(4))
    binding.bind_input("x", "cpu", 0, onnx.TensorProto.FLOAT, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("k", k)
    binding.bind_output("minus")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    x += 1
    k.update_inplace(np.array(5))
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    assert [each.tolist() for each in binding.copy_outputs_to_cpu()] == [-5, y.tolist()]
    assert y.tolist() == (x * np.float32([2, 3])).tolist()

    kept, room = binding.get_outputs()[1], onnxruntime.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32)
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", kept)
    binding.bind_ortvalue_output("y", room)
    session.run_with_iobinding(binding)
    assert room.numpy().tolist() == (y * np.float32([2, 3])).tolist()
    (result,) = session.run_with_ort_values(["minus"], {"x": room, "k": k})
    assert isinstance(result, onnxruntime.OrtValue) and result.numpy() == -5


def test_bad_bindings(session):
    binding, small = session.io_binding(), np.zeros((1, 2), np.float32)
    with pytest.raises(dnnl.InvalidArguments, match="no output is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(dnnl.InvalidArguments, match="no input 'y'"):
        binding.bind_cpu_input("y", X)
    with pytest.raises(dnnl.InvalidArguments, match="the address 0"):
        binding.bind_input("x", "cpu", 0, np.float32, (1, 2), 0)
    with pytest.raises(dnnl.Unimplemented, match="only host memory"):
        binding.bind_input("x", "cuda", 0, np.float32, (1, 2), small.ctypes.data)
    for name, array in FEED.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(dnnl.InvalidArguments, match=r"room for float32 of shape \(1, 2\)"):
        session.run_with_iobinding(binding)
    assert not small.any()


def test_a_type_that_their_values_cannot_hold():
    session = InferenceSession(parse("(float[2] x) => (y) { y = Cast<to = 16>(x) }").SerializeToString())
    (y,) = session.run_with_ort_values(None, {"x": [1, 2]})
    assert (y.data_type(), y.shape(), y.numpy().dtype) == ("tensor(bfloat16)", [2], ml_dtypes.bfloat16)


def test_run_async(session):
    calls = queue.Queue()
    for feed in (FEED, FEED | {"x": X[0]}):
        session.run_async(["minus"], feed, lambda *arguments: calls.put(arguments), "mine")
        outputs, data, complaint = calls.get(timeout=60)
        assert (outputs, data, bool(complaint)) == (([-4], "mine", False) if feed is FEED else ([], "mine", True))


class Reloading(InferenceSession):
    """As applications make ONNX Runtime's sessions pickle."""

    def __getstate__(self):
        return {"model": self._model_bytes}

    def __setstate__(self, state):
        self.__init__(state["model"], providers=[CPU])


@pytest.mark.parametrize("Session", [InferenceSession, Reloading])
def test_pickling(Session):
    copy = pickle.loads(pickle.dumps(Session(MODEL, onnxruntime.SessionOptions())))
    assert type(copy) is Session and copy.run(["minus"], FEED) == [-4]


def test_a_warm_start_imports_neither_onnx_nor_onnxruntime(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    time.sleep(0.05)  # A file that has only just changed is not cached.
    script = """if True:
        import sys
        from dnnl_runtime.onnx import InferenceSession, SessionOptions
        session = InferenceSession(sys.argv[1], SessionOptions(intra_op_num_threads=1))
        (y,) = session.run_with_ort_values([session.get_outputs()[0].name], {"x": [[1, 1]], "k": 1})
        print(y.numpy().tolist(), session.get_modelmeta().domain, sorted({"onnx", "onnxruntime"} & set(sys.modules)))"""
    printed = [
        subprocess.check_output([sys.executable, "-c", script, tmp_path / "model.onnx"], text=True) for _ in "12"
    ]
    assert printed == ["[[2.0, 3.0]] org ['onnx']\n", "[[2.0, 3.0]] org []\n"]
