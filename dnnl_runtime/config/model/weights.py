"""Where a model's parameters come from: a safetensors file, or a seeded generator."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from dnnl_runtime.config.files import fetch, needing_extra, reading
from dnnl_runtime.config.notation import Dims
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.errors import suggest
from dnnl_runtime.testing.data import Array, seeded

RANDOM = "random"
_FLOATS = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}
"""The float types by their safetensors names. The library's NumPy loader knows only NumPy's built-in types."""

Weights: TypeAlias = Callable[[str, Dims, ConfigValue], Array]
"""Returns the f32 tensor with a given name and dims. The third argument is the op at which errors are reported."""


def random_weights(name: str, dims: Dims, op: ConfigValue) -> Array:
    """Return seeded weights, scaled so that activations keep their magnitude from layer to layer."""
    rng = seeded(name)
    if len(dims) > 1:
        return rng.standard_normal(dims, np.float32) / np.float32(math.sqrt(math.prod(dims[1:])))
    is_factor = name.endswith((".weight", ".running_var"))
    return (rng.uniform(0.5, 1.5, dims) if is_factor else rng.normal(0, 0.1, dims)).astype(np.float32)


class StoredWeights:
    """A safetensors file, which is fetched when its first tensor is requested."""

    def __init__(self, source: ConfigValue) -> None:
        self._source = source
        self._tensors: dict[str, dict[str, Any]] | None = None

    def __call__(self, name: str, dims: Dims, op: ConfigValue) -> Array:
        if self._tensors is None:
            self._tensors = self._load()
        if name not in self._tensors:
            raise op.error(f"{self._source.raw} has no tensor {name!r}{suggest(name, self._tensors)}")
        tensor = self._tensors[name]
        shape, dtype = tuple(tensor["shape"]), tensor["dtype"]
        if shape != dims:
            raise op.error(f"expected {name!r} with dims {dims}, but {self._source.raw} has {shape}")
        if dtype not in _FLOATS:
            raise op.error(f"expected {name!r} to hold floats of 8 bits or more, but {self._source.raw} has {dtype}")
        scale = next((name + end for end in ("_scale", "_scale_inv") if name + end in self._tensors), None)
        if scale and dtype.startswith("F8"):  # Without its scale, such a tensor would silently give wrong results.
            raise op.error(f"{self._source.raw} quantizes {name!r} with {scale!r}, which configs do not apply")
        return np.frombuffer(tensor["data"], _FLOATS[dtype]).reshape(shape).astype(np.float32, copy=False)

    def _load(self) -> dict[str, dict[str, Any]]:
        if not self._source.is_given:
            raise self._source.expected(f"a safetensors file, 'hf://owner/repo/file' or {RANDOM!r}")
        with needing_extra(self._source):
            from safetensors import SafetensorError, deserialize
        path = fetch(self._source, "without the hub, give --weights a local file, or 'random'")
        try:
            with reading(path, self._source):
                return dict(deserialize(path.read_bytes()))  # type: ignore[no-untyped-call]
        except SafetensorError as error:
            raise self._source.error(f"cannot read {path} as safetensors: {error}") from None
