"""Training and inference through `torch.compile(backend="dnnl")`, beside eager PyTorch and Inductor.

Each side has a process of its own, so that its peak memory is its own, and they take turns. The models have seeded
weights, and kernels are compiled from empty disk caches. Run it as `python -m benchmarks.torch_models training`.
"""

from __future__ import annotations

import argparse
import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.resident import resident_bytes

MODELS = ("ResNet-50", "MobileNetV2", "BERT-base", "GPT-2")
SIDES = ("dnnl", "eager", "inductor")
_REST_SECONDS = 0.2  # The threads of the last process spin for a while before they sleep.
_TURN_SECONDS = 1.0


class Turn(NamedTuple):
    seconds: float
    """Of a step."""
    peak_bytes: int


def model_and_batch(name: str, batch: int) -> tuple[Any, dict[str, Any]]:
    """With their default dropout. GPT-2 has six layers, as DistilGPT-2 has."""
    import torch
    import transformers as hub

    torch.manual_seed(0)
    if name == "GPT-2":
        tokens = torch.randint(50257, (batch, 128))
        gpt = hub.GPT2Config(n_layer=6, use_cache=False)
        return hub.AutoModelForCausalLM.from_config(gpt), {"input_ids": tokens, "labels": tokens}
    if name == "BERT-base":
        tokens, labels = torch.randint(30522, (batch, 128)), torch.randint(2, (batch,))
        inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": labels}
        return hub.AutoModelForSequenceClassification.from_config(hub.BertConfig()), inputs
    config = (hub.ResNetConfig if name == "ResNet-50" else hub.MobileNetV2Config)(num_labels=1000)
    inputs = {"pixel_values": torch.randn(batch, 3, 224, 224), "labels": torch.randint(1000, (batch,))}
    return hub.AutoModelForImageClassification.from_config(config), inputs


def step_of(options: argparse.Namespace, name: str, side: str) -> Callable[[], None]:
    """A training step is the forward pass, the backward pass and PyTorch's fused optimizer."""
    import torch

    model, inputs = model_and_batch(name, options.batch)
    is_training, run = options.work == "training", model
    model.train(is_training)
    if side != "eager":
        settings = {"freezing": options.work == "frozen"} | ({"fallback": False} if side == "dnnl" else {})
        run = torch.compile(model, backend=side, options=settings)
    if "pixel_values" in inputs:
        optimizer: Any = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    if not is_training:
        del inputs["labels"]

    def step() -> None:
        with torch.set_grad_enabled(is_training), torch.autocast("cpu", enabled=options.bf16):
            loss = run(**inputs).loss
        if is_training:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    return step


def serve(pipe: Connection, options: argparse.Namespace, name: str, side: str) -> None:
    """Answer each request, a number of seconds, with the median of the steps that fill it."""
    import torch
    from torch._inductor import config

    torch.set_num_threads(options.threads)
    config.freezing = options.work == "frozen"  # Dynamo reads the flag, and not the option.
    if side == "dnnl":
        import dnnl_runtime

        dnnl_runtime.set_num_threads(options.threads)
    step = step_of(options, name, side)
    pipe.send(None)
    while (seconds := pipe.recv()) is not None:
        times: list[float] = []
        while not times or sum(times) < seconds:
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        peak = resident_bytes()
        pipe.send(Turn(statistics.median(times), peak))


def measured(options: argparse.Namespace, name: str) -> dict[str, list[Turn]]:
    """The first turn of each side is a single step, which compiles or warms up."""
    context, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    for side in options.sides:
        pipes[side], their_end = context.Pipe()
        processes.append(context.Process(target=serve, args=(their_end, options, name, side)))
        processes[-1].start()
        their_end.close()
    turns: dict[str, list[Turn]] = {side: [] for side in pipes}
    try:
        for pipe in pipes.values():
            pipe.recv()
        for seconds in (0, *[_TURN_SECONDS] * options.rounds):
            for side, pipe in pipes.items():
                time.sleep(_REST_SECONDS)
                pipe.send(seconds)
                turns[side].append(pipe.recv())
    finally:
        for pipe, process in zip(pipes.values(), processes, strict=True):
            with contextlib.suppress(BrokenPipeError):
                pipe.send(None)
            process.join()
    return turns


def report(name: str, turns: dict[str, list[Turn]]) -> float:
    """Print the figures, and give our speed beside that of the fastest peer."""
    seconds = {side: statistics.median(each.seconds for each in own[1:]) for side, own in turns.items()}
    ratio = min(each for side, each in seconds.items() if side != "dnnl") / seconds["dnnl"]
    print(f"{name}: {ratio:.2f}")
    for side, own in turns.items():
        first, peak = own[0].seconds, own[-1].peak_bytes / 2**20
        print(
            f"  {side:9}{seconds[side] * 1e3:8.1f} ms a step, {first:6.1f} s for the first, {peak:5.0f} MiB", flush=True
        )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=("training", "inference", "frozen"))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--peers", nargs="+", choices=SIDES[1:], default=SIDES[1:])
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--bf16", action="store_true", help="run under autocast")
    parser.add_argument("--caches", type=Path, help="a folder in which compiled kernels stay for the next run")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    if min(options.batch, options.rounds, options.threads) < 1:
        parser.error("--batch, --rounds and --threads must be 1 or more")
    options.sides = ["dnnl", *options.peers]
    print(f"{options.work} in {'bf16' if options.bf16 else 'f32'}, batch {options.batch}, {options.threads} threads")
    ratios = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as empty:
            folder = options.caches or Path(empty)
            os.environ.update(DNNL_CACHE_DIR=str(folder / "dnnl"), TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"))
            ratios.append(report(name, measured(options, name)))
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
