"""Twelve networks of different families, with seeded weights: their inputs, modules and ONNX files.

Each takes `x` and gives `y`. PyTorch is imported only to make a module or a file.
"""

from __future__ import annotations

import logging
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from benchmarks.models.shipped import EXPORTS

if TYPE_CHECKING:
    import torch


class Sizes(NamedTuple):
    """The dims of the input."""

    single: tuple[int, ...]
    large: tuple[int, ...]


def _images(size: int) -> Sizes:
    return Sizes((1, 3, size, size), (64, 3, size, size))


SIZES = {
    "resnet-50": _images(224),
    "resnext-50": _images(224),
    "densenet-121": _images(224),
    "mobilenet-v2": _images(224),
    "efficientnet-b0": _images(224),
    "convnext-t": _images(224),
    "u-net": _images(256),
    "yolo-n": _images(640),
    "vit-b": _images(224),
    "swin-t": _images(224),
    "bert-base": Sizes((1, 128), (32, 512)),
    "whisper-tiny": Sizes((1, 80, 3000), (32, 80, 3000)),
}
FILE_TYPES = {"f32": "f32", "f16": "f16", "bf16": "f32", "int8": "int8"}
"""For each type of a run, that of the file."""
_CALIBRATION_SEEDS = range(100, 108)


class Case(NamedTuple):
    """A network, and the dims of its input."""

    name: str
    dims: tuple[int, ...]

    @classmethod
    def single(cls, name: str) -> Case:
        return cls(name, SIZES[name].single)

    def __str__(self) -> str:
        return f"{self.name}-{'x'.join(map(str, self.dims))}"

    def input(self, dtype: str = "f32", seed: int = 0) -> np.ndarray:
        """Tokens, or noise at several scales: the means that a classifier takes of white noise hardly vary."""
        generator = np.random.default_rng(seed)
        if len(self.dims) == 2:
            return generator.integers(1000, 30_000, self.dims)
        x = np.zeros(self.dims, np.float32)
        for scale in (1, 4, 16, 64):
            noise = generator.standard_normal((*self.dims[:2], *(-(-n // scale) for n in self.dims[2:])), np.float32)
            for axis in range(2, x.ndim):
                noise = noise.take(np.arange(self.dims[axis]) // scale, axis)
            x += noise / 2
        return x.astype(np.float16) if dtype == "f16" else x

    def onnx_file(self, dtype: str = "f32") -> Path:
        """In "f32", "f16" or "int8". It is written on first use, and appears only when it is complete."""
        if not (path := EXPORTS / f"{self}-{dtype}.onnx").exists():
            EXPORTS.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(".part.onnx")
            self._quantize(partial) if dtype == "int8" else self._export(partial, dtype)
            partial.replace(path)
        return path

    def _export(self, path: Path, dtype: str) -> None:
        import torch

        network, x = module(self.name), torch.from_numpy(self.input(dtype))
        options = {"input_names": ["x"], "output_names": ["y"], "verbose": False}
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists the ops of packages that are not installed.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(network.half() if dtype == "f16" else network, (x,), **options)
        program.save(path, external_data=False)

    def _quantize(self, path: Path) -> None:
        from benchmarks.models import recipes

        logging.getLogger().setLevel(logging.ERROR)  # The quantizer advises steps that the exporter has taken.
        recipes.quantized_as_qdq(self.onnx_file(), path, ({"x": self.input(seed=n)} for n in _CALIBRATION_SEEDS))


def module(name: str) -> torch.nn.Module:
    """In f32 and `eval` mode. Every process gets the same weights."""
    import torch

    from benchmarks.models import architectures

    network = architectures.BUILDERS[name]().requires_grad_(False)
    architectures.seed_weights(network)
    batch = Case(name, (4, *SIZES[name].single[1:])).input(seed=_CALIBRATION_SEEDS[0])
    architectures.settle_batch_norms(network, torch.from_numpy(batch))
    return network
