"""LLVM IR to callable machine code, through the disk cache."""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from llvmlite import binding

from dnnl_cpu_numba.ir.function import Function
from dnnl_cpu_numba.isa import Isa
from dnnl_runtime import DeviceError
from dnnl_runtime.plugin import DiskCache

# Emitters unroll and vectorise themselves, so a few clean-ups do what -O2 would, in a fraction of the time.
_PASSES = ("sroa", "simplify_cfg", "aggressive_dce")
_OPTIMIZATION = 2
_LIBRARIES_PER_JIT = 64

disk = DiskCache("cpu_numba")
_lock = threading.RLock()
_library_numbers = itertools.count()


class Library:
    """Loaded functions. Their code is unloaded with this object."""

    def __init__(self, key: bytes, code: bytes, names: Sequence[str]) -> None:
        """`key` is that of the code in the disk cache."""
        self.key, self.names, self._code = key, names, code
        linker = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in names:
            linker.export_symbol(name)
        with _lock:
            number = next(_library_numbers)
            try:
                self._loaded = linker.link(_jit(number // _LIBRARIES_PER_JIT), f"kernel{number}")
            except RuntimeError as error:
                raise DeviceError(f"cannot load a compiled kernel: {error}") from None
        self.addresses: list[int] = [self._loaded[name] for name in names]

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self.key, self._code, self.names)

    @staticmethod
    def of(functions: Sequence[Function]) -> Library:
        isa, source = functions[0].isa, module_text(functions)
        # The IR reflects the problem, the plan and the generator, so no entry can be stale.
        key = hashlib.sha256(repr((toolchain(), isa.features, source)).encode()).hexdigest().encode()
        with _lock:
            if (code := disk.get(key)) is None:
                module, machine = optimize(source, binding.get_process_triple(), isa)
                disk.put(key, code := machine.emit_object(module))
        return Library(key, code, [function.name for function in functions])

    @staticmethod
    def stored(key: bytes, names: Sequence[str]) -> Library | None:
        code = disk.get(key)
        return None if code is None else Library(key, code, names)


def toolchain() -> tuple[object, ...]:
    return binding.llvm_version_info, binding.get_process_triple(), _PASSES, _OPTIMIZATION


def module_text(functions: Sequence[Function]) -> str:
    declarations = dict.fromkeys(line for function in functions for line in function.declarations)
    return "\n".join([*declarations, *(function.text() for function in functions)])


def optimize(source: str, triple: str, isa: Isa) -> tuple[Any, Any]:
    """The cleaned-up module, and the target machine that turns it into an object file or assembly."""
    machine = _target_machine(triple, isa)
    module = binding.parse_assembly(source, binding.create_context())
    module.triple, module.data_layout = triple, str(machine.target_data)
    module.verify()
    # llvmlite leaks 1.5 kB with each builder, but one that has run holds pointers into a finished call.
    _passes().run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return module, machine


@cache
def _passes() -> Any:
    """One for all modules, since llvmlite never frees it."""
    passes = binding.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    return passes


@cache
def _target_machine(triple: str, isa: Isa) -> Any:
    """The baseline CPU plus the ISA's features: a cap then holds for every instruction."""
    cpu = "x86-64" if isa.arch == "x86_64" else "generic"
    features = ",".join(f"+{feature}" for feature in isa.features)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=_OPTIMIZATION, reloc="pic", codemodel="small")


@lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    """A JIT keeps a record of each library for good, so it is replaced. It lives as long as any of them does."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def _before_fork() -> None:
    """A child would find LLVM half way through another thread's work. llvmlite's lock also covers Numba's."""
    _lock.acquire()
    binding.ffi.lib._lock.__enter__()


def _after_fork() -> None:
    binding.ffi.lib._lock.__exit__()
    _lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
