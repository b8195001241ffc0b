"""Where a model's parameters come from: a safetensors file, or a seeded generator."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from dnnl_runtime.config.files import fetch, needing_extra, reading
from dnnl_runtime.config.notation import Dims
from dnnl_runtime.config.values import ConfigValue
from dnnl_runtime.errors import suggest
from dnnl_runtime.testing.data import Array, seeded

RANDOM = "random"

Weights: TypeAlias = Callable[[str, Dims, ConfigValue], Array]
"""The f32 tensor of a name and dims. The value is the op that wants it."""


def random_weights(name: str, dims: Dims, op: ConfigValue) -> Array:
    """Scaled so that activations keep their size from layer to layer."""
    rng = seeded(name)
    if len(dims) > 1:
        return rng.standard_normal(dims, np.float32) / np.float32(math.sqrt(math.prod(dims[1:])))
    is_factor = name.endswith((".weight", ".running_var"))
    return (rng.uniform(0.5, 1.5, dims) if is_factor else rng.normal(0, 0.1, dims)).astype(np.float32)


class StoredWeights:
    """A safetensors file, which is fetched when its first tensor is wanted."""

    def __init__(self, source: ConfigValue) -> None:
        self._source = source
        self._tensors: dict[str, Array] | None = None

    def __call__(self, name: str, dims: Dims, op: ConfigValue) -> Array:
        if self._tensors is None:
            self._tensors = self._load()
        if name not in self._tensors:
            raise op.error(f"{self._source.raw} has no tensor {name!r}{suggest(name, self._tensors)}")
        tensor = self._tensors[name]
        if tensor.shape != dims:
            raise op.error(f"expected {name!r} with dims {dims}, but {self._source.raw} has {tensor.shape}")
        if tensor.dtype.kind in "biuc":
            raise op.error(f"expected {name!r} to hold floats, but {self._source.raw} has {tensor.dtype}")
        return tensor.astype(np.float32, copy=False)

    def _load(self) -> dict[str, Array]:
        if not self._source.is_given:
            raise self._source.expected(f"a safetensors file, 'hf://owner/repo/file' or {RANDOM!r}")
        with needing_extra(self._source):
            from safetensors import SafetensorError
            from safetensors.numpy import load_file
        path = fetch(self._source, "without the hub, give --weights a local file, or 'random'")
        try:
            with reading(path, self._source):
                return load_file(path)
        except (SafetensorError, TypeError, AttributeError) as error:  # The last two: types that NumPy lacks.
            raise self._source.error(f"cannot read {path} as safetensors: {error}") from None
