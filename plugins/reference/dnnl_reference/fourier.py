"""The discrete Fourier transform, computed by `numpy.fft`."""

from __future__ import annotations

import numpy as np

from dnnl_reference.base import Reference, Results, Tensors, whole
from dnnl_reference.boxes import widen
from dnnl_runtime.plugin import Dft


class ReferenceDft(Reference[Dft]):
    family = Dft

    def compute(self, problem: Dft, tensors: Tensors) -> Results:
        src, axis, length = widen(tensors["src"]), problem.axis, problem.signal_length
        if not src.size:
            return whole(np.zeros(tensors["dst"].shape))
        x = src.view(np.complex128)[..., 0] if src.shape[-1] == 2 else src[..., 0]
        if problem.inverse and problem.onesided:
            return whole(np.fft.irfft(x, length, axis)[..., np.newaxis])
        y = (np.fft.ifft if problem.inverse else np.fft.fft)(x, length, axis)
        return whole(np.stack([y.real, y.imag], -1).take(np.arange(tensors["dst"].shape[axis]), axis))
