"""A whole network on the GPU: ours from its ONNX file, and PyTorch's compiled in f16 and replayed as a CUDA graph."""

from __future__ import annotations

import abc
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.models import networks, runtimes
from benchmarks.models.networks import FILE_TYPES, Case

_TURN_SECONDS = 0.03
_LEAST_CALLS = 3


def write_files(case: Case, dtype: str) -> None:
    """The ONNX file, and the result of eager PyTorch in f32 on the input that both sides get."""
    case.onnx_file(FILE_TYPES[dtype])
    if (path := _expected_file(case)).exists():
        return
    import torch

    torch.set_num_threads(1)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network, x = networks.module(case.name).to(device), torch.from_numpy(case.input("f16")).to(device)
    with torch.no_grad():
        parts = [network(part).cpu() for part in (x.float() if x.is_floating_point() else x).split(8)]
    np.save(partial := path.with_suffix(".part.npy"), torch.cat(parts).numpy())
    partial.replace(path)


def _expected_file(case: Case) -> Path:
    return networks.EXPORTS / f"{case}-expected.npy"


def _input(case: Case, dtype: str) -> np.ndarray:
    """The same values for every type of file."""
    x = case.input("f16")
    return x.astype(np.float32) if x.dtype == np.float16 and dtype != "f16" else x


def _worst_distance(case: Case, *results: np.ndarray) -> float:
    want = np.load(_expected_file(case))
    return float(np.max([runtimes.distance(*pair) for got in results for pair in zip(got, want, strict=True)]))


def distance_of_onnxruntime(case: Case, dtype: str) -> float:
    """How far the file's result on the CPU lies from that of f32, measured as `Side.distance` is."""
    run = runtimes.onnxruntime(case.onnx_file(FILE_TYPES[dtype]), os.cpu_count() or 1)
    return _worst_distance(case, run({"x": _input(case, dtype)}))


class Side(abc.ABC):
    def __init__(self, case: Case) -> None:
        self.case = case

    @abc.abstractmethod
    def submit(self) -> None:
        """Start a call whose input and result are on the device."""

    @abc.abstractmethod
    def wait(self) -> None: ...

    @abc.abstractmethod
    def result(self) -> np.ndarray:
        """Of the calls that were submitted."""

    @abc.abstractmethod
    def call_on_arrays(self) -> np.ndarray: ...

    def distance(self) -> float:
        """From the f32 result in relative norm, for the worst sample of the batch and the worst way to call."""
        self.submit()
        self.wait()
        return _worst_distance(self.case, self.result(), self.call_on_arrays(), self.call_on_ordinary_arrays())

    def call_on_ordinary_arrays(self) -> np.ndarray:
        """PyTorch keeps its pinned ones."""
        return self.call_on_arrays()

    def seconds(self) -> tuple[float, ...]:
        """Of a call on the device's memory, on pinned arrays and on ordinary ones, all by the host's clock."""
        return tuple(map(self._mean_seconds, (self.submit, self.call_on_arrays, self.call_on_ordinary_arrays)))

    def _mean_seconds(self, call: Callable[[], object]) -> float:
        def burst(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls):
                call()
            self.wait()
            return (time.perf_counter() - start) / calls

        burst(1)  # The device has been running the other side's process.
        return burst(max(round(_TURN_SECONDS / burst(1)), _LEAST_CALLS))


class OurSide(Side):
    def __init__(self, case: Case, dtype: str, engine: str) -> None:
        import dnnl_runtime as dnnl
        import dnnl_runtime.onnx
        from dnnl_ocl import interop

        super().__init__(case)
        path, precision = case.onnx_file(FILE_TYPES[dtype]), "bf16" if dtype == "bf16" else None
        self._model = model = dnnl_runtime.onnx.compile(path, engine, precision=precision, fallback=False)
        self._inputs, self._engine, self._stream = {"x": _input(case, dtype)}, engine, dnnl.Stream(model.engine)
        self._pinned = {"x": interop.pinned_array(model.engine, case.dims, self._inputs["x"].dtype)}
        self._pinned["x"][...] = self._inputs["x"]
        self._y = dnnl.asmemory(np.zeros_like(self.call_on_arrays()), model.engine)
        self._launches = model.bind({"x": dnnl.asmemory(self._inputs["x"], model.engine)}, {"y": self._y})
        self.submit()
        self.wait()

    def submit(self) -> None:
        self._stream.submit(self._launches)

    def wait(self) -> None:
        self._stream.wait()

    def result(self) -> np.ndarray:
        return self._y.numpy()

    def call_on_arrays(self) -> np.ndarray:
        return self._model(self._pinned)["y"]

    def call_on_ordinary_arrays(self) -> np.ndarray:
        return self._model(self._inputs)["y"]

    def steps(self, most: int) -> str:
        from benchmarks import steps
        from benchmarks.ocl_open_dims import seconds_of_a_call

        queued = min(seconds_of_a_call(self._launches, self._engine, 1) for _ in range(3))
        tables = steps.report(self.call_on_arrays, most)
        return f"A call that is enqueued beforehand takes {queued * 1e3:.3f} ms. {tables}"


class PeerSide(Side):
    """Its weights are frozen, its images have their channels last, and its arrays lie in pinned memory."""

    def __init__(self, case: Case) -> None:
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # The other sides keep all cores busy.
        import torch
        import torch._inductor.config

        super().__init__(case)
        torch.set_num_threads(1)
        torch.set_grad_enabled(False)
        torch._inductor.config.freezing = torch.backends.cudnn.benchmark = True
        network, x = networks.module(case.name).half().cuda(), torch.from_numpy(case.input("f16"))
        if x.ndim == 4:
            network, x = network.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
        self._given = torch.empty_like(x, pin_memory=True).copy_(x)
        self._x = self._given.cuda()
        # The graph reads the compiled function's frozen weights, so that must stay alive.
        self._forward = torch.compile(network, backend=_inductor_tuning_alone, fullgraph=True, dynamic=False)
        for _ in range(3):
            self._forward(self._x)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            self._y = self._forward(self._x)
        self._graph, self._stream = graph, torch.cuda.current_stream()
        self._taken = torch.empty_like(self._y, device="cpu", pin_memory=True)
        self._array = self._taken.numpy()

    def submit(self) -> None:
        self._graph.replay()

    def wait(self) -> None:
        self._stream.synchronize()

    def result(self) -> np.ndarray:
        return self._y.cpu().numpy()

    def call_on_arrays(self) -> np.ndarray:
        self._x.copy_(self._given, non_blocking=True)
        self._graph.replay()
        self._taken.copy_(self._y, non_blocking=True)
        self._stream.synchronize()
        return self._array


def _inductor_tuning_alone(graph: Any, examples: list[Any]) -> Callable[..., Any]:
    """Inductor. cuDNN and Triton time their kernels in the first call, so the processes take turns for that."""
    import filelock
    import torch
    from torch._inductor.compile_fx import compile_fx

    compiled, is_tuned = compile_fx(graph, examples), False

    def run(*arguments: Any) -> Any:
        nonlocal is_tuned
        if is_tuned:
            return compiled(*arguments)
        networks.EXPORTS.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(networks.EXPORTS / "tuning.lock"):
            results, is_tuned = compiled(*arguments), True
            torch.cuda.synchronize()
        torch.cuda.empty_cache()  # cuDNN's trials take gigabytes of workspace.
        return results

    return run
