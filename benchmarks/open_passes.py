"""Pooling, resampling, pad and the norms with an open batch and open extents, in turns with the same at fixed ones.

    python -m benchmarks.open_passes [PATTERN] [--engine ocl]

Images are f32 and channels-last. Both kernels run on the same memories, already bound. The ratio is the time with fixed
dims over the time with open ones.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

import dnnl_runtime as dnnl
from benchmarks.timing import interleaved
from dnnl_runtime import RUNTIME_DIM, MemoryDesc
from dnnl_runtime.plugin import Launch
from dnnl_runtime.testing.execution import bind

IMAGES = ((1, 24, 160, 160), (1, 64, 112, 112), (8, 96, 6, 80), (1, 256, 28, 28))


class Case(NamedTuple):
    name: str
    describe: Callable[..., dnnl.PrimitiveDesc]
    """From an engine and src."""
    is_sequence: bool = False
    """Whether src is [batch, positions, channels] instead of an image."""


def cases() -> Iterator[Case]:
    pooling, affine = dnnl.pooling_forward, {"use_scale": True, "use_shift": True}
    yield Case("Max pooling, 3x3, stride 2", partial(pooling, kernel=3, strides=2, padding=1))
    yield Case("Average pooling, 2x2", partial(pooling, kernel=2, strides=2, algorithm="avg_exclude_padding"))
    yield Case("Global average", _global_average)
    for algorithm in ("nearest", "linear"):
        yield Case(f"Resampling by 2, {algorithm}", partial(dnnl.resampling_forward, factors=2, algorithm=algorithm))
    for mode in ("constant", "reflect"):
        yield Case(f"Pad, {mode}", partial(dnnl.pad, padding=[0, 0, 1, 1], mode=mode))
    batch_norm, group_norm = map(_like_src, (dnnl.batch_normalization_forward, dnnl.group_normalization_forward))
    yield Case("Batch norm", partial(batch_norm, use_global_stats=True, **affine))
    yield Case("Batch norm, own statistics", partial(batch_norm, **affine))
    yield Case("Group norm, 8 groups", partial(group_norm, groups=8, **affine))
    yield Case("Instance norm", lambda engine, src: group_norm(engine, src, groups=src.dims[1]))
    yield Case("Layer norm", partial(dnnl.layer_normalization_forward, **affine), is_sequence=True)
    yield Case("LRN", partial(dnnl.lrn_forward, local_size=5))


def _like_src(describe: Callable[..., dnnl.PrimitiveDesc]) -> Callable[..., dnnl.PrimitiveDesc]:
    return lambda engine, src, **keywords: describe(engine, src, src, **keywords)


def _global_average(engine: str, src: MemoryDesc) -> dnnl.PrimitiveDesc:
    return dnnl.reduction(engine, src, MemoryDesc((*src.dims[:2], 1, 1), "f32", "axb"), algorithm="mean")


def _runs(engine: str, case: Case, dims: tuple[int, ...]) -> list[Callable[[], object]]:
    """With fixed dims, and with open ones. Their results must agree."""
    batch, channels, height, width = dims
    if case.is_sequence:
        srcs = MemoryDesc((batch, height * width, channels)), MemoryDesc((RUNTIME_DIM, RUNTIME_DIM, channels))
    else:
        srcs = MemoryDesc(dims, "f32", "axb"), MemoryDesc((RUNTIME_DIM, channels, *[RUNTIME_DIM] * 2), "f32", "axb")
    fixed, opened = (case.describe(engine, src) for src in srcs)
    (launches, memories), stream = bind(fixed), dnnl.Stream(engine)

    def run(work: list[Launch]) -> None:
        stream.submit(work).wait()

    runs, results = [partial(run, each) for each in (launches, dnnl.Primitive(opened).bind(memories))], []
    for each in runs:
        memories["dst"].write(np.full(memories["dst"].desc.dims, np.nan, np.float32))
        each()
        results.append(memories["dst"].numpy().copy())
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-5, equal_nan=False, err_msg=case.name)
    return list(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows whose name has this text")
    parser.add_argument("--engine", default="cpu")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print(f"| Ratio, and microseconds with open dims | {' | '.join('x'.join(map(str, dims)) for dims in IMAGES)} |")
    print("|---" * (len(IMAGES) + 1) + "|")
    for case in (case for case in cases() if args.pattern in case.name):
        times = [interleaved(_runs(args.engine, case, dims), args.rounds, rest=0) for dims in IMAGES]
        cells = (f"{fixed / opened:.2f}, {opened * 1e6:.0f}" for fixed, opened in times)
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
