"""The `dnnl` command. `docs/cli.md` describes it."""

from dnnl_runtime.cli.app import main

__all__ = ["main"]
