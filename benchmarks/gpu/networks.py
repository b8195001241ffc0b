"""Twelve networks in f16 on a GPU, beside torch.compile with frozen weights in a CUDA graph.

    python -m benchmarks.gpu.networks [NAME...] [--batches 1 large] [--steps 12] [--no-peer] [--type bf16|int8]

Every side is compiled in a process of its own; when all are ready, they are timed in turns. A ratio is PyTorch's time
over ours. Both results must agree with eager PyTorch's in f32. A network that fails is reported and left out.
In bf16 and int8, our side is checked and timed alone.
"""

from __future__ import annotations

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from benchmarks.gpu.network_sides import OurSide, PeerSide, distance_of_onnxruntime, write_files
from benchmarks.models import speed
from benchmarks.models.networks import SIZES, Case
from benchmarks.processes import SideProcess

_TOLERANCES = {"f16": 1e-2, "bf16": speed.TOLERANCES["bf16"]}
"""In relative norm. Rounding to f16 moves a result by up to 3e-3, and another input by 8e-2 or more."""
_ANSWER_SECONDS = 120
_TARGETS = {"1": "1; none below 0.8", "large": "1.2; none below 1"}
_ARRAYS_TARGET = "0.9"
_WAYS = "On the device", "Pinned arrays", "Our arrays are ordinary ones"


def _case(name: str, batch: str) -> Case:
    single, large = SIZES[name]
    return Case(name, large if batch == "large" else (int(batch), *single[1:]))


def _ready(deadline: float, make: Callable[..., object], case: Case, *arguments: object) -> SideProcess:
    if (start := time.monotonic()) >= deadline:
        print(f"{case}: no time was left for {make.__name__}", flush=True)
        raise TimeoutError
    side = SideProcess(make, case, *arguments)
    try:
        side.ready.result(deadline - start)
    except Exception as error:
        side.close()
        _print_failure(f"{case}: {make.__name__}", error)
        raise
    print(f"{case}: {make.__name__} took {time.monotonic() - start:.0f} s", flush=True)
    return side


def _ours(deadline: float, case: Case, dtype: str, engine: str) -> SideProcess:
    _ready(deadline, write_files, case, dtype).close()
    return _ready(deadline, OurSide, case, dtype, engine)


def _measure(case: Case, pending: Sequence[Future[SideProcess]], options: argparse.Namespace) -> list[float] | None:
    """Print the case's line. Return the ratio for each way to call, or None if something failed."""
    if pending[0].exception():
        return None
    sides = [each.result() for each in pending if not each.exception()]
    distances = [side.ask("distance", timeout=_ANSWER_SECONDS) for side in sides]
    rounds = [[side.ask("seconds", timeout=_ANSWER_SECONDS) for side in sides] for _ in range(options.rounds)]
    ours, *peer = ([*map(statistics.median, zip(*turns, strict=True))] for turns in zip(*rounds, strict=True))
    ways = list(zip(ours, peer[0] if peer else [math.nan] * len(_WAYS), strict=True))
    times = " | ".join(f"{own * 1e3:.3f} | {theirs * 1e3:.3f} | {theirs / own:.2f}" for own, theirs in ways)
    limit = _TOLERANCES.get(options.type) or distance_of_onnxruntime(case, options.type) * speed.INT8_SLACK
    agrees = all(distance <= limit for distance in distances)
    shown = ", ".join(f"{distance:.1e}" for distance in distances) + f" **over {limit:.1e}**" * (not agrees)
    print(f"| {case} | {times.replace('nan', '')} | {shown} |", flush=True)
    if options.steps:
        print(f"\n{sides[0].ask('steps', options.steps, timeout=_ANSWER_SECONDS)}\n", flush=True)
    return [theirs / own for own, theirs in ways] if agrees and len(sides) == len(pending) else None


def _print_failure(what: object, error: Exception) -> None:
    print(f"{what} failed: {type(error).__name__}: {str(error)[-1500:]}", flush=True)


def _print_summary(ratios: Mapping[tuple[str, str], Sequence[float]], batches: Sequence[str]) -> None:
    print("\n| Work | Networks | Target | Ratio | Worst |\n|---|---|---|---|---|")
    for way, title in enumerate(_WAYS):
        for batch in batches:
            if found := {name: each[way] for (name, own), each in ratios.items() if own == batch}:
                target, worst = _ARRAYS_TARGET if way else _TARGETS.get(batch, ""), min(found, key=found.__getitem__)
                figures = f"{statistics.geometric_mean(found.values()):.2f} | {found[worst]:.2f}, {worst}"
                print(f"| {title}, batch {batch} | {len(found)} | {target} | {figures} |")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(SIZES), help=f"of {', '.join(SIZES)}")
    parser.add_argument("--batches", nargs="+", default=list(_TARGETS), help='numbers, or "large"')
    parser.add_argument("--steps", type=int, default=0, metavar="N", help="show our time by kind, and N steps")
    parser.add_argument("--no-peer", action="store_true", help="check and time our side alone")
    parser.add_argument("--type", choices=("f16", "bf16", "int8"), default="f16")
    parser.add_argument("--engine", default="gpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=os.cpu_count() * 3 // 2, help="sides that compile at once")
    parser.add_argument("--patience", type=float, default=420, help="seconds until unready sides are given up")
    options = parser.parse_args()
    if unknown := set(options.names) - SIZES.keys():
        parser.error(f"no such network: {', '.join(unknown)}")
    if not all(batch == "large" or (batch.isdecimal() and int(batch)) for batch in options.batches):
        parser.error('a batch is a positive number, or "large"')
    options.no_peer |= options.type != "f16"
    return options


def main() -> None:
    options = _options()
    cases = {(name, batch): _case(name, batch) for batch in options.batches for name in options.names}
    deadline = time.monotonic() + options.patience
    with ThreadPoolExecutor(options.jobs) as pool:  # The peers take longest, so they start first.
        peers = {case: pool.submit(_ready, deadline, PeerSide, case) for case in cases.values() if not options.no_peer}
        ours = {case: pool.submit(_ours, deadline, case, options.type, options.engine) for case in cases.values()}

    print(f"\n| Network | {''.join(f'{way}, ms | PyTorch | Ratio | ' for way in _WAYS)}Distances from f32 |")
    print("|---" * (2 + 3 * len(_WAYS)) + "|", flush=True)
    ratios = {}
    for key, case in cases.items():
        pending = [sides[case] for sides in (ours, peers) if sides]
        try:
            if measured := _measure(case, pending, options):
                ratios[key] = measured
        except Exception as error:
            _print_failure(case, error)
        for each in pending:
            if not each.exception():
                each.result().close()
    if peers:
        _print_summary(ratios, options.batches)
    if failed := [str(case) for key, case in cases.items() if key not in ratios]:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
