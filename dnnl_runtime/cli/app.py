"""The commands. Each imports its implementation only when called, so that `dnnl --help` starts quickly."""

import io
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from dnnl_runtime import __version__
from dnnl_runtime.cli import options, speed, terminal
from dnnl_runtime.dispatch.overrides import read_environment
from dnnl_runtime.errors import Error

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main(args: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A non-ASCII name must not stop a report in an ASCII locale.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *origin, **more: terminal.complain("warning", str(message))
            app(args, prog_name="dnnl")
    except (Error, MemoryError) as error:
        terminal.complain("error", str(error) or "out of memory")
        sys.exit(EXIT_BAD_INPUT)


def _show_version(wanted: bool) -> None:
    if wanted:
        terminal.show(f"dnnl {__version__}")
        raise typer.Exit


@app.callback()
def dnnl(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    """Run networks, and check and time kernels, on any installed engine.

    Exit status: 0 if all passed, 1 if a problem failed or is unimplemented, 2 for bad input.
    """
    read_environment()


@app.command()
def run(
    config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A TOML config, or an .onnx or .dnnl model.")],
    files: Annotated[list[str] | None, typer.Argument(metavar="INPUT", help="The same as --input.")] = None,
    engine: options.Engine = None,
    order: options.Order = None,
    skip: options.Skip = None,
    strict: options.Strict = None,
    threads: options.Threads = None,
    mb: options.Mb = None,
    changes: options.Set = None,
    weights: options.Weights = None,
    input: options.Input = None,
    output: options.Output = None,
    seconds: options.Seconds = 0.25,
    json: options.Json = False,
) -> None:
    """Run a config's model; check and time its problems."""
    steering = {"engine": engine, "order": order, "skip": skip, "strict": strict, "threads": threads, "mb": mb}
    model = {"weights": weights, "input": [*(files or ()), *(input or ())], "output": output}
    _carry_out("run", [config], json, **steering, set=changes, **model, seconds=seconds)


@app.command()
def check(
    files: options.Files,
    op: options.Op = None,
    engine: options.Engine = None,
    order: options.Order = None,
    skip: options.Skip = None,
    strict: options.Strict = None,
    threads: options.Threads = None,
    mb: options.Mb = None,
    changes: options.Set = None,
    weights: options.Weights = None,
    input: options.Input = None,
    shape: options.Shape = None,
    json: options.Json = False,
) -> None:
    """Compare each problem and model with the reference."""
    steering = {"engine": engine, "order": order, "skip": skip, "strict": strict, "threads": threads, "mb": mb}
    _carry_out("check", files, json, op=op, **steering, set=changes, weights=weights, input=input, shape=shape)


app.command()(speed.bench)
app.command()(speed.tune)


@app.command()
def explain(
    files: options.Files,
    op: options.Op = None,
    engine: options.Engine = None,
    order: options.Order = None,
    skip: options.Skip = None,
    strict: options.Strict = None,
    threads: options.Threads = None,
    mb: options.Mb = None,
    changes: options.Set = None,
    weights: options.Weights = None,
    input: options.Input = None,
    shape: options.Shape = None,
    json: options.Json = False,
    dot: options.Dot = False,
) -> None:
    """Show what would run, and why.

    For a problem, each implementation's answer; for a model, its partitions and steps.
    """
    steering = {"engine": engine, "order": order, "skip": skip, "strict": strict, "threads": threads, "mb": mb}
    model = {"weights": weights, "input": input, "shape": shape}
    _carry_out("explain", files, json, op=op, **steering, set=changes, **model, dot=dot or None)


@app.command()
def compile(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or .dnnl model, or a TOML config.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The .dnnl file to write.")],
    engine: options.Engine = None,
    order: options.Order = None,
    skip: options.Skip = None,
    strict: options.Strict = None,
    threads: options.Threads = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="precision, fpmath or deterministic.")
    ] = None,
    shape: options.Shape = None,
    weights: options.Weights = None,
) -> None:
    """Compile a model into one file that loads at once."""
    from dnnl_runtime import config
    from dnnl_runtime.cli.compiling import compile_and_save

    steering = {"engine": engine, "order": order, "skip": skip, "strict": strict, "threads": threads}
    if not compile_and_save(model, output, config.flags(**steering, set=changes, shape=shape, weights=weights)):
        raise typer.Exit(EXIT_FAILED)


@app.command()
def conformance(
    patterns: Annotated[
        list[str] | None, typer.Argument(metavar="GLOB", help="Implementations; all if left out.")
    ] = None,
    engine: options.Engine = None,
    op: Annotated[list[str] | None, typer.Option("--op", metavar="KIND", help="Only this kind of problem.")] = None,
    cases: Annotated[int, typer.Option("--cases", metavar="N", help="How many cases of each kind.")] = 20,
    case: Annotated[int | None, typer.Option("--case", metavar="N", help="Only the case with this number.")] = None,
    seed: Annotated[int, typer.Option("--seed", metavar="N", help="Another seed gives other cases.")] = 0,
    support: Annotated[bool, typer.Option("--support", help="Print which plugin accepts what, instead.")] = False,
    json: options.Json = False,
) -> None:
    """Check implementations on generated problems."""
    from dnnl_runtime.cli.conformance import run_conformance, show_support

    numbers = range(cases) if case is None else range(case, case + 1)
    if support:
        if patterns or engine or op or json:
            raise typer.BadParameter(
                "it prints one table, and takes no glob, --engine, --op or --json", param_hint="--support"
            )
        show_support()
    elif not run_conformance(patterns or ["*"], engine or "cpu", op or (), numbers, seed, as_json=json):
        raise typer.Exit(EXIT_FAILED)


@app.command()
def devices(json: options.Json = False) -> None:
    """List the engines and their capabilities."""
    from dnnl_runtime.cli.inventory import show_devices

    show_devices(as_json=json)


@app.command()
def plugins(json: options.Json = False) -> None:
    """List the plugins, what they provide and their faults."""
    from dnnl_runtime.cli.inventory import show_plugins

    show_plugins(as_json=json)


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete the compiled code first.")] = False,
    json: options.Json = False,
) -> None:
    """Show or clear the compiled code on disk."""
    from dnnl_runtime.cli.cache import clear_cache, show_cache

    if clear:
        clear_cache()
    show_cache(as_json=json)


@app.command()
def layout(
    dims: Annotated[str, typer.Argument(metavar="DIMS", help="Such as 2x17x5x4.")],
    tag: Annotated[str, typer.Argument(metavar="TAG", help="Such as aBcd8b or nhwc; row-major if left out.")] = "abx",
    dtype: Annotated[str, typer.Option("--dtype", metavar="TYPE", help="The element type.")] = "f32",
    index: Annotated[str | None, typer.Option("--index", metavar="I,J,...", help="Locate this element.")] = None,
    json: options.Json = False,
) -> None:
    """Show how a tag lays a tensor out."""
    from dnnl_runtime.cli.layout import show_layout

    show_layout(dims, tag, dtype, index, as_json=json)


@app.command(context_settings={"ignore_unknown_options": True})
def benchdnn(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="ARGUMENT", help="Options and problems.")] = None,
) -> None:
    """Take benchdnn's command lines and files.

    For example: dnnl benchdnn --mode=P --conv --dt=f32,bf16 --batch=shapes_resnet_50
    """
    from dnnl_runtime.cli.benchdnn import run_benchdnn

    if not run_benchdnn(arguments or []):
        raise typer.Exit(EXIT_FAILED)


@app.command()
def schema(markdown: Annotated[bool, typer.Option("--markdown", help="As the manual's page.")] = False) -> None:
    """Print the JSON Schema of configs, for editors."""
    from dnnl_runtime.config.json_schema import json_schema
    from dnnl_runtime.config.manual import reference_page

    if markdown:
        print(reference_page(), end="")
    else:
        terminal.show_json(json_schema())


def _carry_out(verb: str, files: list[Path], as_json: bool, **flags: Any) -> None:
    from dnnl_runtime import config
    from dnnl_runtime.cli.session import carry_out

    if not carry_out(verb, files, config.flags(**flags), as_json=as_json):
        raise typer.Exit(EXIT_FAILED)
