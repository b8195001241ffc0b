"""Whole networks. They are downloaded, or exported to build/models, on first use.

agreement     on every engine and through both importers, beside ONNX Runtime and PyTorch; exits 1 on a fault
applications  three packages give the same results with our InferenceSession as with ONNX Runtime's; exits 1 if not
speed         twelve seeded networks beside ONNX Runtime and OpenVINO; the ratio is the faster one's time over ours
steps         where our time goes in those networks, by kind of step and by step
sizes         as speed, for other networks at up to 50 new sizes, and our speed with open dims over fixed ones
footprint     the time to a new process's first result, and its memory
"""

from __future__ import annotations

import argparse

import dnnl_runtime as dnnl
from benchmarks.models import agreement, applications, footprint, networks, shipped, sizes, speed, zoo


def main() -> None:
    known = [*zoo.FROM_TORCH, *zoo.FROM_ONNX]
    names = list(dict.fromkeys([*known, *zoo.OF_ANY_SIZE]))
    choices = f"for speed and steps, of {', '.join(networks.SIZES)}; else of {', '.join(names)}"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=("agreement", "applications", "speed", "steps", "sizes", "footprint"))
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=choices)
    parser.add_argument("--types", nargs="+", choices=speed.TYPES, default=["f32"], help="for speed and steps")
    parser.add_argument("--most", type=int, default=15, help="the lines of steps to show")
    parser.add_argument("--engines", nargs="+", default=["cpu", "ocl"])
    parser.add_argument("--threads", type=int, default=dnnl.get_num_threads())
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    is_seeded = options.task in ("speed", "steps")
    if unknown := set(options.networks) - set(networks.SIZES if is_seeded else names):
        parser.error(f"no such network: {', '.join(unknown)}")

    if options.task == "agreement":
        raise SystemExit(not agreement.report(options.networks or [*known, *shipped.MODELS], options.engines))
    if options.task == "applications":
        raise SystemExit(not applications.report())
    if is_seeded:
        seeded = options.networks or list(networks.SIZES)
        speed.export(seeded, options.types, options.threads)
        if options.task == "speed":
            are_sound = [speed.report(seeded, dtype, options.threads, options.rounds) for dtype in options.types]
            raise SystemExit(not all(are_sound))
        for dtype in options.types:
            speed.report_steps(seeded, dtype, options.threads, options.most)
    elif options.task == "sizes":
        sizes.report(options.networks or zoo.OF_ANY_SIZE, options.threads, options.rounds)
    else:
        for name in options.networks or ["resnet50", "minilm", "ocr-detector"]:
            footprint.report(name, options.threads, options.rounds)


if __name__ == "__main__":
    main()
