"""Shortcuts through Debian's PoCL, whose compiler takes half of the tests' time. Kernels are still fully optimised."""

import atexit
import contextlib
import copy
import ctypes
import functools
import os
import re
import shutil
import string
import tempfile
from pathlib import Path

import dnnl_runtime as dnnl

HEADER = Path("/usr/share/pocl/include/opencl-c.h")
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_DECLARATION = re.compile(r"^([^#;(\n]*\b__ovld\b[^#;(]*?\b(\w+) *\([^#;]*;\n)", re.MULTILINE)


def take_shortcuts():
    """For the rest of this process, in which no kernel may be compiling yet."""
    if HEADER.exists():
        _shorten_header()
        _compile_one_copy()
        _link_with_gold()


def _shorten_header():
    """Of the 14,000 declarations in `opencl-c.h`, a program gets those of the functions that it names.

    A program that does not build this way is built as it is, errors and all.
    """
    from dnnl_ocl.runtime.programs import Compiler

    def compile(self, name, source, as_it_is=Compiler.compile):
        if self._device.handle.platform.name == "Portable Computing Language":
            headless = copy.copy(self)
            headless._options = [*self._options, "-D_OPENCL_H_"]
            with contextlib.suppress(dnnl.DeviceError):
                return as_it_is(headless, name, _header_for(source) + source)
        return as_it_is(self, name, source)

    Compiler.compile = compile


def _compile_one_copy():
    """PoCL inlines a kernel into two launchers, and then optimises all three copies. This has the launchers call it."""
    from dnnl_ocl.codegen.step import KERNELS

    dnnl.Engine.all()  # It loads PoCL's LLVM.
    names = ["formula", *(file.stem for file in KERNELS.glob("*.cl"))]
    options = [b"pocl"]
    for name in names:
        options += f"-force-remove-attribute={name}:alwaysinline -force-attribute={name}:noinline".encode().split()
    for library in set(re.findall(r"/usr/lib/\S*/libLLVM-\S+", Path("/proc/self/maps").read_text())):
        ctypes.CDLL(library).LLVMParseCommandLineOptions(len(options), (ctypes.c_char_p * len(options))(*options), None)


def _link_with_gold():
    """Each kernel is linked with the C library, whose symbols gold reads in half the time."""
    if (gold := shutil.which("ld.gold")) and "COMPILER_PATH" not in os.environ:
        folder = os.environ["COMPILER_PATH"] = tempfile.mkdtemp(prefix="dnnl-linker-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        Path(folder, "ld").symlink_to(gold)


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
