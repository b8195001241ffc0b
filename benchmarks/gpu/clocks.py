"""Timing both sides by the device's clock, with the host's launching kept out of it."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Callable, Sequence

import torch

import dnnl_runtime as dnnl
from dnnl_runtime.plugin import Launch

_BURST_SECONDS = 0.002
_MOST_CALLS = 20
_HEAD_START_FLOATS = 2**28

Clock = Callable[[int], float]
"""From a number of calls to the seconds of one."""


def ours(launches: Sequence[Launch]) -> Clock:
    """A long kernel goes first, and the calls queue up behind it."""

    def clock(calls: int) -> float:
        stream, head_start = _stream()
        stream.submit(head_start)
        return stream.submit([*launches] * calls).seconds / calls

    return clock


def pytorch(function: Callable[[], object]) -> Clock:
    """The calls are replayed as one CUDA graph."""

    @functools.cache
    def captured(calls: int) -> torch.cuda.CUDAGraph:
        function()  # cuDNN tunes itself here.
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(calls):
                function()
        return graph

    return lambda calls: _seconds_of_second_run(captured(calls).replay) / calls


def enqueued_pytorch(function: Callable[[], object]) -> Clock:
    """For calls that take the device far longer than the host."""
    return lambda calls: _seconds_of_second_run(lambda: [function() for _ in range(calls)]) / calls


def _seconds_of_second_run(run: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    run()
    start.record()
    run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def interleaved(clocks: Sequence[Clock], rounds: int) -> list[float]:
    """Each clock's median over rounds in which they take turns."""
    calls = max(1, min(round(_BURST_SECONDS / clocks[0](1)), _MOST_CALLS))
    _warm_up, *bursts = ([clock(calls) for clock in clocks] for _ in range(rounds + 1))
    return [statistics.median(times) for times in zip(*bursts, strict=True)]


@functools.cache
def _stream() -> tuple[dnnl.Stream, list[Launch]]:
    pd = dnnl.eltwise_forward("gpu", dnnl.MemoryDesc((_HEAD_START_FLOATS,)), algorithm="abs")
    memory = dnnl.Memory(pd.desc("src"), pd.engine)
    return dnnl.Stream(pd.engine, profiling=True), dnnl.Primitive(pd).bind({"src": memory, "dst": memory})
