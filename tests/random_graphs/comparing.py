"""Random graphs through each importer, beside ONNX Runtime and eager PyTorch.

python -m random_graphs.comparing [onnx] [stages] [torch] [--engine KIND] [--first SEED] [--graphs N] [--workers N]
"""

import argparse
import functools
import multiprocessing
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnxruntime
import torch
from random_graphs.detours import with_detours
from random_graphs.programs import Program, scale_of

import dnnl_runtime.onnx

_TOLERANCE = 5e-5


def _assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=_TOLERANCE * scale_of(theirs), strict=True)


def through_onnx(seed, engine, *, has_detours=False):
    program, options = Program(seed), onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = program.as_onnx()
    peer = onnxruntime.InferenceSession(model.SerializeToString(), options)
    compiled = dnnl_runtime.onnx.compile(with_detours(model, seed) if has_detours else model, engine, fallback=False)
    for call in program.calls:
        inputs = {f"x{number}": tensor.numpy() for number, tensor in enumerate(call)}
        for ours, theirs in zip(compiled(inputs).values(), peer.run(None, inputs), strict=True):
            _assert_close(ours, theirs)


@torch.no_grad()
def through_torch(seed, engine):
    torch.compiler.reset()
    program = Program(seed)
    module, options = program.as_module(), {"engine": engine, "frozen": seed % 3 == 0}
    compiled = torch.compile(module, backend="dnnl", options=options, dynamic=program.is_open, fullgraph=True)
    for call in program.calls:
        for ours, theirs in zip(compiled(*call), module(*call), strict=True):
            _assert_close(ours.numpy(), theirs.numpy())
            strides = zip(ours.stride(), theirs.stride(), theirs.shape, strict=True)
            assert all(own == eager for own, eager, dim in strides if dim > 1), (ours.stride(), theirs.stride())


IMPORTERS = {"onnx": through_onnx, "stages": functools.partial(through_onnx, has_detours=True), "torch": through_torch}


def _fault(importer, engine, seed):
    try:
        IMPORTERS[importer](seed, engine)
    except Exception:
        return f"{importer} graph {seed} on {engine}: {traceback.format_exc(limit=-3)}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("importers", nargs="*", metavar="IMPORTER", help="onnx, stages or torch; all by default")
    parser.add_argument("--engine", default="cpu")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--graphs", type=int, default=2500, help="for each importer")
    parser.add_argument("--workers", type=int)
    options, faults = parser.parse_args(), 0
    if unknown := set(options.importers) - IMPORTERS.keys():
        parser.error(f"no such importer: {', '.join(unknown)}")
    seeds = range(options.first, options.first + options.graphs)
    with ProcessPoolExecutor(options.workers, multiprocessing.get_context("spawn")) as pool:
        for importer in options.importers or IMPORTERS:
            before = faults
            for fault in filter(None, pool.map(functools.partial(_fault, importer, options.engine), seeds)):
                print(fault, flush=True)
                faults += 1
            print(f"{importer} on {options.engine}: {len(seeds)} graphs, {faults - before} wrong", flush=True)
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
