"""A shortcut through PoCL's compiler, which spends half its time on the 14,000 declarations of `opencl-c.h`.

A program gets only those of the functions that it names, each with all its overloads, so its machine code is the same.
"""

import contextlib
import copy
import functools
import re
import string
from pathlib import Path

import dnnl_runtime as dnnl

HEADER = Path("/usr/share/pocl/include/opencl-c.h")
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_DECLARATION = re.compile(r"^([^#;(\n]*\b__ovld\b[^#;(]*?\b(\w+) *\([^#;]*;\n)", re.MULTILINE)


def shorten_header():
    """For the rest of this process. A program that does not build this way is built as it is, errors and all."""
    from dnnl_ocl.runtime.programs import Compiler

    def compile(self, name, source, as_it_is=Compiler.compile):
        if self._device.handle.platform.name == "Portable Computing Language":
            headless = copy.copy(self)
            headless._options = [*self._options, "-D_OPENCL_H_"]
            with contextlib.suppress(dnnl.DeviceError):
                return as_it_is(headless, name, _header_for(source) + source)
        return as_it_is(self, name, source)

    if HEADER.exists():
        Compiler.compile = compile


def _header_for(source):
    words = set(re.findall(r"\w+", source))
    return "".join(text for text, names in _pieces() if not names or not names.isdisjoint(words))


@functools.cache
def _pieces():
    """The header in order: declarations with the words that call for them, and the directives between."""
    text = _COMMENT.sub("", HEADER.read_text()).replace("#ifndef _OPENCL_H_", "#if 1")
    text = text.replace('"opencl-c-base.h"', f'"{HEADER.with_name("opencl-c-base.h")}"')
    *parts, rest = _DECLARATION.split(text)
    pieces = []
    for between, declaration, name in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        pieces += [(between, None)] * bool(between.strip())
        pieces.append((declaration, {name, name.rstrip(string.digits)}))  # A macro may append the vector's width.
    return [*pieces, (rest, None)]
