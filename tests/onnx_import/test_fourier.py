"""DFT and STFT beside NumPy in f64, which is more exact than ONNX Runtime."""

import numpy as np
import pytest
from onnx_import.models import assert_as_onnxruntime, floats, node_model, parse, run_node

import dnnl_runtime as dnnl
import dnnl_runtime.onnx


@pytest.fixture(autouse=True)
def without_the_reference():
    with dnnl.implementations(skip=["reference:*"]):
        yield


def as_complex(x):
    return x.astype(np.float64) @ [1, 1j][: x.shape[-1]]


def assert_near(got, want, error=1e-6):
    """Relative to the largest element, since each is a sum of all inputs."""
    assert got.shape[:-1] == want.shape
    np.testing.assert_allclose(as_complex(got), want, rtol=0, atol=error * np.abs(want).max(initial=0))


def test_any_length(any_engine):
    for length in [1, 19, 20, 97, 400, 8192] if any_engine.is_host else [24]:  # OpenCL compiles slowly.
        x = floats(3, length, 2)
        assert_near(run_node("DFT", x, engine=any_engine), np.fft.fft(as_complex(x)))
        assert_near(run_node("DFT", x, inverse=1, engine=any_engine), np.fft.ifft(as_complex(x)))


@pytest.mark.parametrize("length", [7, 24, 53])
def test_half_spectra_of_cut_and_filled_signals(length):
    x, keywords = floats(24, 3, 1), {"constant": (1, 2), "onesided": 1, "engine": "cpu"}
    half = run_node("DFT", x, np.int64(length), np.int64(0), **keywords)
    assert_near(half, np.fft.rfft(x[..., 0].astype(float), length, 0))
    assert not half[0, :, 1].any()
    for size in (length, length + 6, length - 3):
        back = run_node("DFT", half, np.int64(size), np.int64(-3), inverse=1, **keywords)
        assert_near(back, np.fft.irfft(as_complex(half), size, 0))


def test_the_axis_of_opset_17_is_1_by_default():
    x = floats(2, 6, 5, 1)
    assert_near(run_node("DFT", x, opset=17, engine="cpu"), np.fft.fft(as_complex(x), axis=1))


@pytest.mark.parametrize(("dtype", "error"), [("float64", 1e-14), ("float16", 1e-3)])
@pytest.mark.parametrize("length", [60, 61])
def test_other_types(dtype, error, length):
    x = floats(2, length, 2).astype(dtype)
    got = run_node("DFT", x, engine="cpu")
    assert got.dtype == dtype
    assert_near(got, np.fft.fft(as_complex(x)), error)


def test_one_compilation_serves_all_long_signals():
    model = parse("(float[batch, n, 1] x) => (y) { y = DFT<onesided = 1>(x) }")
    compiled, listings = dnnl_runtime.onnx.compile(model), set()
    for dims in [(2, 21), (3, 64), (2, 100), (5, 129), (2, 1000), (2, 2049), (2, 70001)]:
        x = floats(*dims, 1)
        got = compiled({"x": x})["y"]
        listings.add(compiled.listing())
        assert_near(got, np.fft.rfft(x[..., 0].astype(float)))
        assert not got[:, [0, -1][: 2 - dims[1] % 2], 1].any()
    assert len(listings) == 1


def test_nan_stays_in_its_line():
    x = floats(3, 53, 2)
    x[1, 5, 0] = np.nan
    assert np.isnan(run_node("DFT", x, engine="cpu")).any((1, 2)).tolist() == [False, True, False]


def test_empty_tensors():
    assert run_node("DFT", floats(0, 30, 1), engine="cpu").shape == (0, 30, 2)
    assert run_node("DFT", floats(2, 0, 1), np.int64(3), constant=(1,), engine="cpu").tolist() == [[[0, 0]] * 3] * 2


@pytest.mark.parametrize(("size", "step"), [(20, 5), (400, 160)])
def test_stft_of_an_open_signal(size, step):
    window = np.hanning(size).astype(np.float32)
    text = "(float[batch, n, 1] x) => (y) { y = STFT(x, step, window) }"
    compiled = dnnl_runtime.onnx.compile(parse(text, step=np.int64(step), window=window))
    for dims in [(2, 3001), (3, 1777), (2, size)]:
        x = floats(*dims, 1)
        frames = np.lib.stride_tricks.sliding_window_view(x[..., 0].astype(float), size, 1)[:, ::step]
        assert_near(compiled({"x": x})["y"], np.fft.rfft(frames * window))


@pytest.mark.parametrize(("dims", "onesided"), [((2, 50), 1), ((2, 50, 1), 0), ((1, 50, 2), 0)])
def test_stft_as_onnxruntime(dims, onesided):
    arrays = floats(*dims), np.int64(3), None, np.int64(8)
    assert_as_onnxruntime(*node_model("STFT", *arrays, constant=(3,), onesided=onesided))


@pytest.mark.parametrize(
    ("op", "arrays", "attrs", "message"),
    [
        ("DFT", [floats(2, 4, 3)], {}, "last must be 1 or 2"),
        ("DFT", [floats(2, 4, 2)], {"onesided": 1}, "needs a real input"),
        ("DFT", [floats(2, 4, 2), np.int64(0)], {}, "dft_length is 0"),
        ("DFT", [floats(2, 4, 2), None, np.int64(-1)], {}, "the last axis holds the parts"),
        ("STFT", [floats(1, 9, 1), np.int64(0), floats(4)], {}, "frame_step is 0"),
        ("STFT", [floats(1, 3, 1), np.int64(1), floats(4)], {}, "a frame has 4 samples"),
        ("STFT", [floats(1, 9, 1), np.int64(1), floats(4), np.int64(5)], {}, "the window has dims"),
    ],
)
def test_bad_input_is_named(op, arrays, attrs, message):
    with pytest.raises(dnnl.InvalidArguments, match=message):
        run_node(op, *arrays, constant=(1, 2, 3), engine="cpu", **attrs)


def test_flat_frames_have_no_bin_that_is_exactly_zero(any_engine):
    """Vocoders divide the parts of a bin by each other."""
    window = (np.sin(np.arange(20) * np.pi / 20) ** 2).astype(np.float32)
    levels = np.linspace(0.01, 1, 50, dtype=np.float32).reshape(50, 1, 1)
    got = run_node("STFT", levels.repeat(20, 1), 5, window, constant=[1, 2], engine=any_engine) @ [1, 1j]
    np.testing.assert_allclose(got, levels * np.fft.rfft(window.astype(float)), rtol=1e-6)
