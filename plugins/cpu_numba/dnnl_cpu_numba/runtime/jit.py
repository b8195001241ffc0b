"""LLVM IR to callable machine code, through the disk cache."""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from llvmlite import binding

from dnnl_cpu_numba.ir.function import Function
from dnnl_cpu_numba.isa import Isa
from dnnl_cpu_numba.runtime.systems import addressing, for_system, has_jit_link, imported_symbols
from dnnl_runtime import DeviceError
from dnnl_runtime.plugin import DiskCache, in_background

# Emitters unroll and vectorise themselves, so a few clean-ups do what -O2 would, in a fraction of the time.
_PASSES = ("sroa", "simplify_cfg", "aggressive_dce")
_OPTIMIZATION = 2
_LIBRARIES_PER_JIT = 64

disk = DiskCache("cpu_numba")
_lock = threading.RLock()
_library_numbers = itertools.count()
_idle_machines: dict[Isa, list[Any]] = defaultdict(list)
_emitting: set[threading.Lock] = set()
"""Each thread that generates code outside `_lock` holds one of these locks meanwhile, so a fork can wait for it."""


class _Linked(NamedTuple):
    code: bytes
    addresses: list[int]
    tracker: object
    """The code is unloaded when this is freed."""


class Library:
    """Loaded functions, which another thread may still be compiling. Their code is unloaded with this object."""

    def __init__(self, key: bytes, code: bytes | Callable[[], bytes], names: Sequence[str]) -> None:
        """`key` is the code's key in the disk cache. A callable `code` is run in the background to compile it."""
        self.key, self.names = key, names
        if isinstance(code, bytes):
            linked = _linked(code, names)
            self._linked: Callable[[], _Linked] = lambda: linked
        else:
            self._linked = in_background(lambda: _linked(code(), names))

    @property
    def addresses(self) -> list[int]:
        return self._linked().addresses

    def __reduce__(self) -> tuple[Any, ...]:
        return Library, (self.key, self._linked().code, self.names)

    @staticmethod
    def of(functions: Sequence[Function]) -> Library:
        isa, source, names = functions[0].isa, module_text(functions), [function.name for function in functions]
        # The IR reflects the problem, the plan and the generator, so no entry can be stale.
        key = hashlib.sha256(repr((toolchain(), isa.features, source)).encode()).hexdigest().encode()
        if library := Library.stored(key, names):
            return library

        def compiled() -> bytes:
            disk.put(key, code := _object_code(source, isa))
            return code

        library = _compiled[key] = Library(key, compiled, names)
        return library

    @staticmethod
    def stored(key: bytes, names: Sequence[str]) -> Library | None:
        code = disk.get(key)
        return _compiled.get(key) if code is None else Library(key, code, names)


_compiled: weakref.WeakValueDictionary[bytes, Library] = weakref.WeakValueDictionary()
"""Lets layers with the same IR share a library whose code may not have reached the disk yet."""


def _linked(code: bytes, names: Sequence[str]) -> _Linked:
    linker = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in imported_symbols().items():
        linker.import_symbol(name, address)
    for name in names:
        linker.export_symbol(name)
    with _lock:
        number = next(_library_numbers)
        try:
            tracker = linker.link(_jit(number // _LIBRARIES_PER_JIT), f"kernel{number}")
        except RuntimeError as error:
            raise DeviceError(f"cannot load a compiled kernel: {error}") from None
    return _Linked(code, [tracker[name] for name in names], tracker)


def _object_code(source: str, isa: Isa) -> bytes:
    """Compile IR to an object file, in parallel with other threads.

    llvmlite holds one lock around all of LLVM. Code generation, the slow part, is safe without that lock as long as
    each thread has its own context and target machine.
    """
    source, triple = for_system(source, binding.get_process_triple())
    ffi, busy = binding.ffi, threading.Lock()
    locked = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    emit = getattr(locked, "_cfn", None)
    with ffi.OutputString() as complaint:
        with _lock:
            module, shared = optimize(source, triple, isa)
            if emit is None:
                return bytes(shared.emit_object(module))
            idle = _idle_machines[isa]
            machine = idle.pop() if idle else _target_machine.__wrapped__(triple, isa)
            busy.acquire()
            _emitting.add(busy)
        try:
            buffer = emit(machine, module, 1, complaint)
        finally:
            _emitting.discard(busy)
            busy.release()
        idle.append(machine)
        if not buffer:
            raise DeviceError(f"cannot compile a kernel: {complaint}")
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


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
    # llvmlite leaks 1.5 kB with each pass builder, but one cannot be reused: it keeps pointers into the finished call.
    _passes().run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return module, machine


@cache
def _passes() -> Any:
    """Return the pass manager. All modules share one, since llvmlite never frees it."""
    passes = binding.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    return passes


@cache
def _target_machine(triple: str, isa: Isa) -> Any:
    """Target the baseline CPU plus the ISA's features, so that ONEDNN_MAX_CPU_ISA limits every instruction."""
    cpu = "x86-64" if isa.arch == "x86_64" else "generic"
    features = ",".join(f"+{feature}" for feature in isa.features)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple(triple)
    return target.create_target_machine(cpu, features, opt=_OPTIMIZATION, **addressing(triple))


@lru_cache(maxsize=1)
def _jit(generation: int) -> Any:
    """Return the current JIT. It is replaced now and then, because it never forgets a library that it has linked.

    An old JIT lives as long as any of its libraries.
    """
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler(use_jit_link=has_jit_link(binding.get_process_triple()), suppress_errors=True)


def _before_fork() -> None:
    """Wait until no thread is inside LLVM, or the child would inherit half-done work. This covers Numba's use too."""
    _lock.acquire()
    for busy in list(_emitting):
        with busy:
            pass
    binding.ffi.lib._lock.__enter__()


def _after_fork() -> None:
    binding.ffi.lib._lock.__exit__()
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
