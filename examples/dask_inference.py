"""Batch inference on Dask workers. The model travels as a pickle, and each worker compiles it for its own CPU.

python examples/dask_inference.py model.onnx inputs.npy outputs.npy [--scheduler ADDRESS]

The model has one input and one output, with an open first axis. Without a scheduler, two local workers start.
"""

from __future__ import annotations

import argparse

import numpy as np
from distributed import Client

import dnnl_runtime.onnx


def infer(model: dnnl_runtime.onnx.CompiledModel, batch: np.ndarray) -> np.ndarray:
    (name,) = model.inputs
    (result,) = model({name: batch}).values()
    return result


def infer_on_workers(client: Client, model: dnnl_runtime.onnx.CompiledModel, rows: np.ndarray, size: int) -> np.ndarray:
    # Send the model once. As an argument of each task, it would be unpickled and compiled for every batch.
    on_workers = client.scatter(model, broadcast=True, hash=False)
    batches = client.scatter([rows[start : start + size] for start in range(0, len(rows), size)], hash=False)
    return np.concatenate(client.gather([client.submit(infer, on_workers, batch) for batch in batches]))


def local_client() -> Client:
    """Dask gives each worker one thread for kernels, unless `OMP_NUM_THREADS` says otherwise."""
    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for file in ("model", "inputs", "outputs"):
        parser.add_argument(file)
    parser.add_argument("--scheduler")
    parser.add_argument("--batch", type=int, default=32)
    options = parser.parse_args()
    model, rows = dnnl_runtime.onnx.compile(options.model), np.load(options.inputs)
    with Client(options.scheduler) if options.scheduler else local_client() as client:
        np.save(options.outputs, infer_on_workers(client, model, rows, options.batch))
