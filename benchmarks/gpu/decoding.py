"""Tokens and prompts of Llama-shaped models on a GPU, beside torch.compile with a static cache in a CUDA graph.

    python -m benchmarks.gpu.decoding [NAME...] [--rounds 5]

Each side takes its tokens from the host, and brings all their logits back there. Every side is compiled in a process
of its own, all at once; then they are timed in turns. Our logits must agree with ONNX Runtime's on the CPU.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.decoding import decoders
from benchmarks.decoding.llama import MOST_TOKENS, ROTARY_BASE, SHAPES, LlamaShape, write_llama
from benchmarks.processes import SideProcess

_TOLERANCE = 1e-2
"""In relative norm. Both runtimes round every activation to f16, through up to 32 layers."""


class Work(NamedTuple):
    """So many calls of so many tokens, after a context."""

    title: str
    context: int
    tokens: int
    calls: int


WORKS = (Work("Token after 128", 128, 1, 64), Work("Token after 2,048", 2048, 1, 64), Work("Prompt of 512", 0, 512, 1))


class OurSide:
    def __init__(self, folder: Path, shape: LlamaShape, is_4_bit: bool, engine: str = "gpu") -> None:
        import dnnl_runtime.onnx

        self._path, self._shape = write_llama(folder, shape, is_4_bit=is_4_bit, dtype=np.float16), shape
        self._model = dnnl_runtime.onnx.compile(self._path, engine, fallback=False)
        self._state, self._length = self._model.new_state(), 0
        self._ids, self._mask = _ids(), np.ones((1, MOST_TOKENS), np.int64)

    def seconds(self, work: Work) -> float:
        def once() -> float:
            self._go_to(work.context)
            return _mean_seconds(lambda: self._feed(work.tokens), work.calls)

        return statistics.median(once() for _ in range(3 if work.calls > 1 else 7))

    def distance(self, prompt: int = 508, tokens: int = 8) -> float:
        """From ONNX Runtime's logits: the larger of that for a prompt's end and that for the tokens after it."""
        self._go_to(0)
        ours = self._feed(prompt)[0, -tokens:], np.concatenate([self._feed(1)[0] for _ in range(tokens)])
        session, length = decoders.onnxruntime_session(self._path, 2), prompt + tokens
        empty = np.zeros((1, self._shape.kv_heads, 0, self._shape.depth), np.float16)
        inputs = {"input_ids": self._ids[:, :length], "attention_mask": self._mask[:, :length]}
        (logits,) = session.run(["logits"], inputs | {each.name: empty for each in session.get_inputs()[2:]})
        theirs = np.split(logits[0, -2 * tokens :].astype(float), 2)
        return max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in zip(ours, theirs, strict=True))

    def _go_to(self, length: int) -> None:
        if self._length > length:
            self._state.trim(length)
            self._length = length
        while self._length < length:
            self._feed(min(length - self._length, 512))

    def _feed(self, tokens: int) -> np.ndarray:
        start, self._length = self._length, self._length + tokens
        inputs = {"input_ids": self._ids[:, start : self._length], "attention_mask": self._mask[:, : self._length]}
        return self._model(inputs, state=self._state)["logits"]


class PeerSide:
    """Its cache is just long enough for the work, and its copies go from and to pinned memory that it reuses."""

    def __init__(self, name: str, work: Work) -> None:
        import torch
        import transformers

        layers, width, mlp, heads, kv_heads, vocabulary = SHAPES[name]
        sizes = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": mlp, "vocab_size": vocabulary}
        sizes |= {"num_attention_heads": heads, "num_key_value_heads": kv_heads, "rope_theta": ROTARY_BASE}
        config = transformers.LlamaConfig(**sizes, tie_word_embeddings=True, max_position_embeddings=MOST_TOKENS)
        torch.set_grad_enabled(False)
        with torch.device("cuda"):
            self._model = model = transformers.LlamaForCausalLM(config).half().eval()
        self._cache = transformers.StaticCache(config, max_cache_len=work.context + work.tokens * work.calls)
        given = torch.from_numpy(_ids())
        model(given[:, : max(work.context, 1)].cuda(), past_key_values=self._cache)

        self._given = given[:, : work.tokens].clone().pin_memory()
        self._ids = self._given.cuda()
        forward = torch.compile(lambda ids: model(ids, past_key_values=self._cache).logits, fullgraph=True)
        for _ in range(3):
            self._go_to(work.context)
            forward(self._ids)
        self._go_to(work.context)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            self._logits = forward(self._ids)
        self._graph, self._taken = graph, torch.empty_like(self._logits, device="cpu", pin_memory=True)
        self._wait = torch.cuda.current_stream().synchronize

    def seconds(self, work: Work) -> float:
        def call() -> None:
            self._ids.copy_(self._given, non_blocking=True)
            self._graph.replay()
            self._taken.copy_(self._logits, non_blocking=True)
            self._wait()

        def once() -> float:
            self._go_to(work.context)
            return _mean_seconds(call, work.calls)

        return statistics.median(once() for _ in range(3 if work.calls > 1 else 7))

    def replay_seconds(self, work: Work) -> float:
        """Of the graph alone, by the device's clock."""
        import torch

        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._go_to(work.context)
        start.record()
        for _ in range(work.calls):
            self._graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / work.calls

    def _go_to(self, length: int) -> None:
        import torch

        for layer in self._cache.layers:
            layer.cumulative_length.fill_(length)
        torch.cuda.synchronize()


def _ours(folder: Path, name: str, is_4_bit: bool) -> OurSide:
    side = OurSide(folder, SHAPES[name], is_4_bit)
    for work in WORKS:
        side.seconds(work)
    return side


def _ids() -> np.ndarray:
    return np.random.default_rng(0).integers(0, min(each.vocabulary for each in SHAPES.values()), (1, MOST_TOKENS))


def _mean_seconds(call: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        peers = {(name, work): SideProcess(PeerSide, name, work) for name in args.names for work in WORKS}
        ours = {
            (name, bits): SideProcess(_ours, Path(folder, f"{name}-{bits}"), name, bits == 4)
            for name in args.names
            for bits in (16, 4)
        }
        for side in (*ours.values(), *peers.values()):
            side.ready.result()
        with ThreadPoolExecutor(len(ours)) as pool:
            distances = dict(zip(ours, pool.map(lambda side: side.ask("distance"), ours.values()), strict=True))
        print("| Model | Work | PyTorch, ms | Its replay alone | Ours in f16 | Ratio | In 4 bits | f16 over 4 bits |")
        print("|---" * 8 + "|")
        for (name, work), peer in peers.items():
            asked = [(peer, "seconds"), (peer, "replay_seconds"), *((ours[name, bits], "seconds") for bits in (16, 4))]
            rounds = ([side.ask(method, work) * 1e3 for side, method in asked] for _ in range(args.rounds))
            theirs, replay, wide, narrow = map(statistics.median, zip(*rounds, strict=True))
            figures = (theirs, replay, wide, theirs / wide, narrow, wide / narrow)
            print(f"| {name} | {work.title} | {' | '.join(f'{each:.2f}' for each in figures)} |", flush=True)
    for (name, bits), distance in distances.items():
        print(f"{name}, {bits} bits: logits are {distance:.1e} from ONNX Runtime's")
    if not all(distance <= _TOLERANCE for distance in distances.values()):
        raise SystemExit(f"some logits differ by more than {_TOLERANCE}")


if __name__ == "__main__":
    main()
