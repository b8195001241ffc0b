"""Fourier transforms."""

from __future__ import annotations

import numpy as np

from dnnl_runtime.errors import check
from dnnl_runtime.graph.building.algebra import along, narrow, positions
from dnnl_runtime.graph.building.folding import Array
from dnnl_runtime.graph.building.traced import Traced, constant, op
from dnnl_runtime.graph.sizes.symbols import same
from dnnl_runtime.layout import DataType
from dnnl_runtime.onnx.call import Call, converts

_LONGEST_LEVELLED_FRAME = 64  # `_levelled` can raise a frame's rounding error by the root of its length.


@converts("DFT")
def _dft(call: Call, x: Traced, length: Traced | None = None, axis: Traced | None = None) -> Traced:
    inverse, onesided = bool(call["inverse"]), bool(call["onesided"])
    check(not length or length.number() > 0, f"dft_length is {length and length.number()}, expected 1 or more")
    check(inverse or not onesided or x.shape[-1:] == (1,), f"onesided needs a real input, but it has dims {x.shape}")
    place = int(axis.number()) if axis else -2 if call["axis"] is None else call["axis"]
    return op("DFT", x, axis=place, length=length.number() if length else 0, inverse=inverse, onesided=onesided)


@converts("STFT")
def _stft(call: Call, signal: Traced, step: Traced, window: Traced | None = None, size: Traced | None = None) -> Traced:
    # ONNX Runtime also accepts a real signal without the last axis, and PyTorch's exporter writes those.
    signal = signal.reshape((*signal.shape, 1)) if signal.rank == 2 else signal
    check(signal.rank == 3, f"the signal has dims {signal.shape}, expected a batch, a length and 1 or 2")
    (batch, samples, parts), hop = signal.shape, step.number()
    # Specialize on the frame length: a model does not vary it, and a static length is several times faster.
    length = int(size.number()) if size else int(window.size) if window else samples
    check(hop > 0, f"frame_step is {hop}, expected 1 or more")
    check(0 < length <= samples, f"a frame has {length} samples, expected 1 to the {samples} of the signal")
    check(not window or window.shape == (length,), f"the window has dims {window and window.shape}, not {(length,)}")
    frames, dtype = ((samples - length) // hop + 1, length), DataType.s32 if samples < 2**31 else DataType.s64
    if same(length, samples):
        framed = signal.reshape((batch, 1, length, parts))
    else:
        framed = op("Gather", signal, positions(frames, 0, dtype) * hop + positions(frames, 1, dtype), axis=1)
    onesided = bool(call["onesided"])
    if window and window.array is not None and parts == 1 and length <= _LONGEST_LEVELLED_FRAME:
        return _levelled(framed.widened(), window.array.astype(float), onesided).to(signal.dtype)
    if window:
        framed = framed.widened() * along(window.widened(), 2, 4)
    return op("DFT", framed, dtype=signal.dtype, axis=2, onesided=onesided)


def _levelled(frames: Traced, window: Array, onesided: bool) -> Traced:
    """Compute the spectra of real frames, after taking out each frame's level: its sample at the window's peak.

    The level times the window's own spectrum is added back, so a constant frame gets its exact spectrum. In a plain
    DFT, nearly empty bins can cancel to exactly 0. Vocoders such as Kokoro then divide the imaginary part by the real
    one, and all their audio becomes NaN.
    """
    levels = narrow(frames, 2, int(np.abs(window).argmax()), 1)
    rest = op("DFT", (frames - levels) * along(constant(window, frames.dtype), 2, 4), axis=2, onesided=onesided)
    spectrum = np.fft.fft(window)[: rest.shape[2]]
    return rest + levels * constant(np.stack([spectrum.real, spectrum.imag], -1), frames.dtype)
