"""`generate` of transformers through `torch.compile(backend="dnnl")`, beside eager PyTorch.

Each cache and each side has a process of its own, so that its peak memory is its own, and they take turns. Kernels are
compiled from an empty disk cache. Run it as `python -m benchmarks.torch_generate --model NAME`.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.resident import resident_bytes

PROMPT = "Write a long story about a lighthouse keeper who finds a map inside an old clock."
CACHES = ("dynamic", "static")
_REST_SECONDS = 0.5  # The threads of the last process spin for a while before they sleep.


class Answer(NamedTuple):
    tokens: list[int]
    seconds: float
    first_token_seconds: float
    dynamo_seconds: float
    """Spent in Dynamo itself so far, without the backend."""
    aot_autograd_seconds: float
    graphs: int
    peak_bytes: int
    """Since the model was loaded."""


class _Clock:
    """A streamer for `generate`, which hands it the prompt and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        """The last token has been noted."""


def serve(pipe: Connection, options: argparse.Namespace, cache: str, is_compiled: bool) -> None:
    """Load the model, and answer each request with a whole text."""
    import torch
    import transformers
    from torch._dynamo.utils import compilation_time_metrics as metrics

    torch.set_num_threads(options.threads)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    source = {"pretrained_model_name_or_path": options.model, "cache_dir": options.cache_dir}
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(**source, dtype=getattr(torch, options.dtype))
    prompt = transformers.AutoTokenizer.from_pretrained(**source)(PROMPT, return_tensors="pt")
    # Converting the file's weights has a peak of its own, which would hide ours.
    Path("/proc/self/clear_refs").write_text("5")
    if is_compiled:
        import dnnl_runtime

        dnnl_runtime.set_num_threads(options.threads)
        settings = {"fallback": False, "frozen": options.frozen}
        model.forward = torch.compile(model.forward, backend="dnnl", fullgraph=True, options=settings)
    lengths = {"min_new_tokens": options.tokens, "max_new_tokens": options.tokens}
    kind = None if cache == "dynamic" else cache
    while pipe.recv():
        clock, start = _Clock(), time.perf_counter()
        tokens = model.generate(**prompt, **lengths, do_sample=False, cache_implementation=kind, streamer=clock)
        seconds = time.perf_counter() - start
        whole, backend, aot = (
            metrics.get(name, [])
            for name in ("_compile.compile_inner", "OutputGraph.call_user_compiler", "create_aot_dispatcher_function")
        )
        peak = resident_bytes()
        compiling = sum(whole) - sum(backend), sum(aot), len(backend)
        pipe.send(Answer(tokens[0].tolist(), seconds, clock.times[1] - start, *compiling, peak))


def measured(options: argparse.Namespace, cache: str) -> list[list[Answer]]:
    """The answers of eager mode and ours. The first of each is the one that compiles or warms up."""
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DNNL_CACHE_DIR"] = folder
        for is_compiled in (False, True):
            pipe, their_end = context.Pipe()
            processes.append(context.Process(target=serve, args=(their_end, options, cache, is_compiled), daemon=True))
            processes[-1].start()
            their_end.close()
            pipes.append(pipe)
        answers: list[list[Answer]] = [[], []]
        for _ in range(1 + options.rounds):
            for pipe, own in zip(pipes, answers, strict=True):
                time.sleep(_REST_SECONDS)
                pipe.send(True)
                own.append(pipe.recv())
        for pipe, process in zip(pipes, processes, strict=True):
            pipe.send(False)
            process.join()
    return answers


def report(cache: str, eager: list[Answer], ours: list[Answer], count: int) -> bool:
    """Print the figures, and tell whether every answer has eager mode's tokens."""
    sides = eager, ours
    seconds = [statistics.median(each.seconds for each in side[1:]) for side in sides]
    prompts = [statistics.median(each.first_token_seconds for each in side[1:]) * 1e3 for side in sides]
    peaks, first = [side[-1].peak_bytes / 2**20 for side in sides], ours[0]
    dynamo, aot = first.dynamo_seconds, first.aot_autograd_seconds
    # Whatever else makes the first answer slower than a later one is put down to us.
    own = first.seconds - seconds[1] - dynamo - aot
    agree = all(each.tokens == eager[0].tokens for each in ours)
    print(f"{cache} cache")
    rates = [count / each for each in seconds]
    print(f"  tokens a second  {rates[1]:.1f}, eager {rates[0]:.1f}: {rates[1] / rates[0]:.2f} times")
    print(f"  first token      {prompts[1]:.0f} ms, eager {prompts[0]:.0f} ms")
    print(f"  peak memory      {peaks[1]:.0f} MiB, eager {peaks[0]:.0f} MiB: {peaks[1] / peaks[0]:.2f} times")
    print(f"  first answer     {first.seconds:.1f} s, with {first.graphs} graphs ({ours[-1].graphs} in the end)")
    print(f"  compiling        Dynamo {dynamo:.1f} s, AOTAutograd {aot:.1f} s, ours {own:.1f} s")
    print(f"  {count} greedy tokens {'agree' if agree else 'DIFFER'}", flush=True)
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    parser.add_argument("--cache-dir", help="where transformers keeps its downloads")
    parser.add_argument("--caches", nargs="+", choices=CACHES, default=CACHES)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--frozen", action="store_true")
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if min(options.tokens, options.rounds, options.threads) < 1:
        parser.error("--tokens, --rounds and --threads must be 1 or more")
    print(f"{options.model} in {options.dtype} on {options.threads} threads" + ", frozen" * options.frozen)
    agreements = []
    for cache in options.caches:
        eager, ours = measured(options, cache)
        agreements.append(report(cache, eager, ours, options.tokens))
    return options.dtype == "float32" and not all(agreements)  # In bf16, near ties fall either way.


if __name__ == "__main__":
    raise SystemExit(main())
