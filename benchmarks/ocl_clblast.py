"""The OpenCL plugin's f32 matmul beside CLBlast's, on one device and one queue. Above 1 we are faster.

python -m benchmarks.ocl_clblast [--engine ocl:1] [--rounds N]

Both sides read the same row-major buffers, so whatever either packs is part of its time. It needs `libclblast.so.1`.
"""

from __future__ import annotations

import argparse
import ctypes
import statistics
from ctypes import byref, c_float, c_size_t, c_void_p

import numpy as np

import dnnl_runtime as dnnl
from benchmarks import layers
from benchmarks.timing import interleaved
from dnnl_ocl import interop

_ROW_MAJOR, _AS_IT_IS = 101, 111  # From clblast_c.h.
_TOLERANCE = 1e-5
SHAPES = [*(layers.Product(1, size, size, size) for size in (256, 512, 1024)), *layers.bert_dense(128)]


def measure(library: ctypes.CDLL, stream: dnnl.Stream, shape: layers.Product, rounds: int) -> list[float]:
    """Our seconds, and CLBlast's."""
    engine, rng, (_, m, k, n) = stream.engine, np.random.default_rng(0), shape
    src, weights, ours, theirs = (
        dnnl.asmemory(rng.standard_normal(dims, np.float32), engine) for dims in ((m, k), (k, n), (m, n), (m, n))
    )
    matmul = dnnl.Primitive(dnnl.matmul(engine, src.desc, weights.desc, ours.desc))
    queue = c_void_p(interop.cl_queue(stream).int_ptr)

    def matrix(memory: dnnl.Memory) -> tuple[c_void_p, c_size_t, c_size_t]:
        return c_void_p(interop.cl_buffer(memory).int_ptr), c_size_t(0), c_size_t(memory.desc.dims[1])

    head = (_ROW_MAJOR, _AS_IT_IS, _AS_IT_IS, c_size_t(m), c_size_t(n), c_size_t(k))
    arguments = (*head, c_float(1), *matrix(src), *matrix(weights), c_float(0), *matrix(theirs), byref(queue), None)

    def run_ours() -> None:
        matmul.execute(stream, src=src, weights=weights, dst=ours).wait()

    def run_theirs() -> None:
        if status := library.CLBlastSgemm(*arguments):
            raise SystemExit(f"CLBlastSgemm returned status {status}")
        stream.wait()

    run_ours()
    run_theirs()
    error = np.linalg.norm(ours.numpy() - theirs.numpy()) / np.linalg.norm(theirs.numpy())
    if not error <= _TOLERANCE:
        raise SystemExit(f"{shape}: the results differ by {error:.1e} in relative norm")
    return interleaved([run_ours, run_theirs], rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--engine", default="ocl")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    library, stream = ctypes.CDLL("libclblast.so.1"), dnnl.Stream(options.engine)
    print(f"{stream.engine.name}, driver {stream.engine.capabilities['driver']}")
    print(f"{'':24}{'GFLOP/s':>9}{'CLBlast':>9}{'ratio':>7}")
    ratios = []
    for shape in SHAPES:
        ours, theirs = measure(library, stream, shape, options.rounds)
        gigaflops = 2e-9 * shape.m * shape.k * shape.n
        ratios.append(theirs / ours)
        print(f"{shape!s:24}{gigaflops / ours:9.1f}{gigaflops / theirs:9.1f}{ratios[-1]:7.2f}", flush=True)
    print(f"{'geometric mean':42}{statistics.geometric_mean(ratios):7.2f}")


if __name__ == "__main__":
    main()
