"""Whole networks. They are downloaded, or exported to build/models, on first use.

agreement  on every engine and through both importers, beside ONNX Runtime and PyTorch; exits 1 on a fault
speed      beside ONNX Runtime and OpenVINO; the ratio is the faster one's time over ours
lengths    MiniLM over 50 lengths that it has not seen
footprint  the time to a new process's first result, and its memory
"""

from __future__ import annotations

import argparse

import dnnl_runtime as dnnl
from benchmarks.models import agreement, footprint, speed, zoo


def main() -> None:
    known = [*zoo.FROM_TORCH, *zoo.FROM_ONNX]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=("agreement", "speed", "lengths", "footprint"))
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"of {', '.join(known)}")
    parser.add_argument("--engines", nargs="+", default=["cpu", "ocl"])
    parser.add_argument("--threads", type=int, default=dnnl.get_num_threads())
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.networks) - set(known):
        parser.error(f"no such network: {', '.join(unknown)}")

    if options.task == "agreement":
        raise SystemExit(not agreement.report(options.networks or known, options.engines))
    if options.task == "speed":
        speed.report(options.networks or known, options.threads, options.rounds)
    elif options.task == "lengths":
        speed.report_lengths(options.threads)
    else:
        for name in options.networks or ["resnet50"]:
            footprint.report(name, options.threads, options.rounds)


main()
