"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Files = Annotated[
    list[Path],
    Argument(metavar="FILE", help="A TOML config, an .onnx model, a verbose .log, or a problem: 'matmul 8x16:16x4'."),
]
Op = Annotated[
    str | None, Option("--op", metavar="OP", help="Read each FILE as shapes for this primitive, or as a 'verbose' log.")
]
Engine = Annotated[str | None, Option("--engine", metavar="KIND[:N]", help="The device: cpu, ocl, ocl:1, gpu.")]
Order = Annotated[list[str] | None, Option("--order", metavar="GLOB", help="Ask these implementations first.")]
Skip = Annotated[list[str] | None, Option("--skip", metavar="GLOB", help="Never ask these implementations.")]
Strict = Annotated[bool | None, Option("--strict/--no-strict", help="Ask only the implementations in the order.")]
Threads = Annotated[int | None, Option("--threads", metavar="N", help="Threads for CPU kernels.")]
Mb = Annotated[int | None, Option("--mb", metavar="N", help="Override the batch size.")]
Set = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Override a key of the problems, where commas make a sweep, or of a model."
    ),
]
Weights = Annotated[
    str | None,
    Option("--weights", metavar="FILE", help="A model's safetensors: a path, hf://owner/repo/file or random."),
]
Input = Annotated[
    list[str] | None, Option("--input", metavar="[NAME=]FILE", help="A model's input: a .npy file, a photo or random.")
]
Shape = Annotated[
    list[str] | None, Option("--shape", metavar="NAME=DIMS", help="The dims of a model's input: x=1x3x224x224.")
]
Output = Annotated[list[str] | None, Option("--output", metavar="[NAME=]FILE", help="Save a model's output as .npy.")]
Seconds = Annotated[float, Option("--seconds", metavar="S", help="How long to time each problem.")]
Dot = Annotated[bool, Option("--dot", help="Print a model's steps as a picture, in Graphviz's language.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]
