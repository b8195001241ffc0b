"""`dnnl compile`."""

from __future__ import annotations

import os
from pathlib import Path

from dnnl_runtime import config
from dnnl_runtime.cli import terminal
from dnnl_runtime.config import ConfigValue
from dnnl_runtime.config.compiling import compile_file
from dnnl_runtime.config.model.saved import SUFFIX
from dnnl_runtime.dispatch.background import reporting_progress
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.files import check_writable
from dnnl_runtime.loading import summary_of


def compile_and_save(source: Path, target: Path, flags: ConfigValue) -> bool:
    """Compile a model and save it to `target`. Return False if the model is not supported."""
    named = config.flags(output=str(target))["output"]
    if target.suffix.lower() != SUFFIX:
        raise named.expected(f"a file name that ends in {SUFFIX}")
    with named.blamed():
        check_writable(target)
    try:
        with terminal.progress(1) as advance:
            advance(0, f"reading {source}")
            with reporting_progress(lambda done, known: advance(done / known, f"compiling {source}")):
                model = compile_file(source, flags)
            advance(1, f"writing {target}")
            model.save(target)
    except Unimplemented as refusal:
        terminal.complain("error", str(refusal))
        return False
    terminal.show(f"saved {target}: {os.stat(target).st_size / 1e6:,.1f} MB for {model.engine}")
    if not summary_of(target).has_programs:
        cause = "some of its kernels cannot be stored" if model.steps else "it compiles once a call gives its inputs"
        terminal.complain("warning", f"the file holds no program, because {cause}; it will compile when it is used")
    return True
