"""Whole networks. They are downloaded, or exported to build/models, on first use.

agreement     on every engine and through both importers, beside ONNX Runtime and PyTorch; exits 1 on a fault
applications  three packages give the same results with our InferenceSession as with ONNX Runtime's; exits 1 if not
speed         beside ONNX Runtime and OpenVINO; the ratio is the faster one's time over ours
sizes         the same over up to 50 sizes that are new to all three, and our speed with open dims over fixed ones
footprint     the time to a new process's first result, and its memory
"""

from __future__ import annotations

import argparse

import dnnl_runtime as dnnl
from benchmarks.models import agreement, applications, footprint, shipped, speed, zoo


def main() -> None:
    known = [*zoo.FROM_TORCH, *zoo.FROM_ONNX]
    names = list(dict.fromkeys([*known, *zoo.OF_ANY_SIZE]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=("agreement", "applications", "speed", "sizes", "footprint"))
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"of {', '.join(names)}")
    parser.add_argument("--engines", nargs="+", default=["cpu", "ocl"])
    parser.add_argument("--threads", type=int, default=dnnl.get_num_threads())
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.networks) - set(names):
        parser.error(f"no such network: {', '.join(unknown)}")

    if options.task == "agreement":
        raise SystemExit(not agreement.report(options.networks or [*known, *shipped.MODELS], options.engines))
    if options.task == "applications":
        raise SystemExit(not applications.report())
    if options.task == "speed":
        speed.report(options.networks or known, options.threads, options.rounds)
    elif options.task == "sizes":
        speed.report_sizes(options.networks or zoo.OF_ANY_SIZE, options.threads, options.rounds)
    else:
        for name in options.networks or ["resnet50", "minilm", "ocr-detector"]:
            footprint.report(name, options.threads, options.rounds)


main()
