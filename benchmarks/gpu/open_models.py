"""Whole networks compiled for any size, beside the same compiled for one, on an OpenCL device.

    python -m benchmarks.gpu.open_models [NAME...] [--engine gpu] [--batches 1,64] [--types f32,f16]

A ratio is the time with fixed sizes over that with open ones, by the device's clock. Both come from one ONNX file with
seeded weights, and must give the same values.
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dnnl_runtime as dnnl
import dnnl_runtime.onnx
from benchmarks.ocl_open_dims import seconds_of_a_call
from dnnl_runtime.plugin import Launch

_TOLERANCES = {"f32": 1e-4, "f16": 5e-2}
"""The two add in different orders, and a network with seeded weights amplifies that."""
_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}


class Network(NamedTuple):
    family: str
    """What the names of its classes in `transformers` start with."""
    settings: dict[str, object]
    dims: tuple[int, ...]
    """Of the input, after the batch."""

    @property
    def takes_images(self) -> bool:
        return len(self.dims) > 1

    def input(self, batch: int) -> np.ndarray:
        generator, dims = np.random.default_rng(0), (batch, *self.dims)
        return generator.standard_normal(dims, np.float32) if self.takes_images else generator.integers(0, 30_000, dims)


NETWORKS = {
    "ResNet-50": Network("ResNet", {}, (3, 224, 224)),
    "MobileNetV2": Network("MobileNetV2", {"tf_padding": False}, (3, 224, 224)),
    "MiniLM": Network("Bert", _MINILM, (128,)),
}


class Case(NamedTuple):
    name: str
    dtype: str
    batch: int
    is_open: bool

    def bound(self, folder: str, engine: str) -> tuple[Sequence[Launch], dnnl.Memory]:
        x = NETWORKS[self.name].input(self.batch)
        options = {
            "precision": None if self.dtype == "f32" else self.dtype,
            "shapes": {} if self.is_open else {"x": x.shape},
        }
        model = dnnl_runtime.onnx.compile(Path(folder, self.name), engine, fallback=False, **options)
        y = dnnl.Memory(dnnl.MemoryDesc(model({"x": x})["y"].shape), model.engine)
        return model.bind({"x": dnnl.asmemory(x, model.engine)}, {"y": y}), y


def export(name: str, folder: str) -> None:
    import torch
    import transformers

    from benchmarks.models.architectures import settle_batch_norms

    class Pooled(torch.nn.Module):
        def __init__(self, network: torch.nn.Module) -> None:
            super().__init__()
            self.network = network

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.network(x).pooler_output

    torch.manual_seed(0)
    family, settings, _ = network = NETWORKS[name]
    module = Pooled(getattr(transformers, f"{family}Model")(getattr(transformers, f"{family}Config")(**settings)))
    example = torch.from_numpy(network.input(4))
    settle_batch_norms(module, example)
    axes = {0: "batch", 2: "height", 3: "width"} if network.takes_images else {0: "batch", 1: "tokens"}
    options = {"input_names": ["x"], "output_names": ["y"], "dynamic_shapes": (axes,), "verbose": False}
    torch.onnx.export(module.eval(), (example,), **options).save(Path(folder, name), external_data=False)


def build(case: Case, folder: str, engine: str) -> None:
    case.bound(folder, engine)


def measure(case: Case, folder: str, engine: str, rounds: int) -> tuple[float, float, float]:
    """The seconds with fixed sizes and with open ones, and the distance between the results in relative norm."""
    sides = [case._replace(is_open=is_open).bound(folder, engine) for is_open in (False, True)]
    times = zip(
        *([seconds_of_a_call(launches, engine, 2) for launches, _ in sides] for _ in range(rounds)), strict=True
    )
    with_fixed, with_open = map(statistics.median, times)
    want, got = (y.numpy() for _, y in sides)
    return with_fixed, with_open, float(np.linalg.norm(got - want) / np.linalg.norm(want))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(NETWORKS))
    parser.add_argument("--engine", default="gpu")
    parser.add_argument("--batches", default="1,64")
    parser.add_argument("--types", default="f32,f16")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    batches = [int(each) for each in args.batches.split(",")]
    cases = [Case(*each, is_open=False) for each in itertools.product(args.names, args.types.split(","), batches)]
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:  # It fills the disk cache.
            list(pool.map(export, args.names, itertools.repeat(folder)))
            opened = [case._replace(is_open=True) for case in cases if case.batch == batches[0]]
            list(pool.map(build, opened + cases, itertools.repeat(folder), itertools.repeat(args.engine)))
        print("| Network | Type | Batch | Fixed, ms | Open, ms | Ratio | Distance |\n|---|---|---|---|---|---|---|")
        for case in cases:
            fixed, open_, distance = measure(case, folder, args.engine, args.rounds)
            figures = f"{fixed * 1e3:.2f} | {open_ * 1e3:.2f} | {fixed / open_:.2f} | {distance:.0e}"
            print(f"| {case.name} | {case.dtype} | {case.batch} | {figures} |", flush=True)
            if not distance <= _TOLERANCES[case.dtype]:
                raise SystemExit(f"{case.name}: the results differ by more than {_TOLERANCES[case.dtype]}")


if __name__ == "__main__":
    main()
