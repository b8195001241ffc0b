"""Instruction sets as data, and the machine that this process runs on."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import dnnl_runtime as dnnl
from dnnl_runtime.plugin import Declined, require

CACHE_LINE = 64
"""The size of a cache line in bytes, as the kernels assume it on every CPU."""
CACHE_LINE_FLOATS = CACHE_LINE // 4


class Isa(NamedTuple):
    name: str
    arch: str
    features: tuple[str, ...]
    """The CPU features, by LLVM's names."""
    lanes: int
    """f32 elements per vector."""
    registers: int
    tile_vectors: int
    """The width of the best GEMM register tile, in vectors."""
    tile_unroll: int = 4
    has_masks: bool = False
    has_f16: bool = True
    has_vnni: bool = False
    has_bf16_dots: bool = False
    has_amx: bool = False
    has_signed_dots: bool = False

    def __str__(self) -> str:
        return self.name

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or self.arch == "aarch64"

    def tile_rows(self, vectors: int, spare: int = 1) -> int:
        """Count the rows of accumulators, `vectors` wide, that fit beside a row of weights and `spare` registers."""
        return (self.registers - vectors - spare) // vectors

    def extended(self, name: str, *features: str, **abilities: Any) -> Isa:
        return self._replace(name=name, features=(*self.features, *features), **abilities)


SSE41 = Isa("sse41", "x86_64", ("sse4.1",), lanes=4, registers=16, tile_vectors=2, has_f16=False)
AVX2 = Isa("avx2", "x86_64", ("avx2", "fma", "f16c", "bmi2"), lanes=8, registers=16, tile_vectors=2)
AVX512 = Isa(
    "avx512",
    "x86_64",
    (*AVX2.features, "avx512f", "avx512vl", "avx512bw", "avx512dq"),
    lanes=16,
    registers=32,
    tile_vectors=4,
    has_masks=True,
)
AVX2_VNNI = AVX2.extended("avx2_vnni", "avxvnni", has_vnni=True)
AVX512_VNNI = AVX512.extended("avx512_vnni", "avx512vnni", has_vnni=True)
AVX512_BF16 = AVX512_VNNI.extended("avx512_bf16", "avx512bf16", has_bf16_dots=True)
AMX = AVX512_BF16.extended("avx512_amx", "amx-tile", "amx-int8", "amx-bf16", has_amx=True)
# NEON tiles are not unrolled: LLVM would pair the loads of neighbouring steps, and spill accumulators to hold them.
NEON = Isa("neon", "aarch64", ("neon",), lanes=4, registers=32, tile_vectors=4, tile_unroll=1)
NEON_DOTS = NEON.extended("neon_dotprod", "dotprod", has_signed_dots=True)

_X86_WIDEST_FIRST = (AMX, AVX512_BF16, AVX512_VNNI, AVX512, AVX2_VNNI, AVX2, SSE41)
_CAP_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")
# Each value of ONEDNN_MAX_CPU_ISA maps to the widest of our instruction sets that it allows.
_CAPS = {
    **dict.fromkeys(("SSE41", "AVX"), SSE41),
    "AVX2": AVX2,
    **dict.fromkeys(("AVX2_VNNI", "AVX2_VNNI_2"), AVX2_VNNI),
    **dict.fromkeys(("AVX512", "AVX512_CORE"), AVX512),
    "AVX512_CORE_VNNI": AVX512_VNNI,
    **dict.fromkeys(("AVX512_CORE_BF16", "AVX512_CORE_FP16", "AVX10_1_512", "AVX10_2", "AVX10_2_512"), AVX512_BF16),
    **dict.fromkeys(("AVX512_CORE_AMX", "AVX512_CORE_AMX_FP16", "AVX10_1_512_AMX", "AVX10_1_512_AMX_FP16"), AMX),
    **dict.fromkeys(("AVX10_2_AMX_2", "AVX10_2_512_AMX_2", "DEFAULT", "ALL"), AMX),
}


class Machine(NamedTuple):
    """Everything about the host that a plan depends on."""

    isa: Isa
    threads: int
    l2_bytes: int


def current_machine() -> Machine:
    cap = next(((name, os.environ[name]) for name in _CAP_VARIABLES if os.environ.get(name)), ("", "ALL"))
    return Machine(_host_isa(*cap), dnnl.get_num_threads(), _l2_bytes())


@cache
def _host_isa(variable: str, cap: str) -> Isa:
    from llvmlite import binding  # Listing the plugin's implementations should not load LLVM.

    triple = binding.get_process_triple()  # Under emulation, `platform.machine` may name the real processor.
    arch = triple.partition("-")[0]
    if arch in ("aarch64", "arm64"):
        require("windows" not in triple, "cannot link code for Windows on Arm; use a Python for x86-64 there")
        return NEON_DOTS if _has_arm_dots() else NEON
    widest = _CAPS.get(cap.strip().upper())
    if widest is None:
        raise dnnl.InvalidArguments(f"{variable} is {cap!r}, expected one of {', '.join(_CAPS)}")
    if arch == "x86_64":
        present = binding.get_host_cpu_features()
        for isa in _X86_WIDEST_FIRST[_X86_WIDEST_FIRST.index(widest) :]:
            if all(present.get(feature) for feature in isa.features) and (not isa.has_amx or _may_use_amx()):
                return isa
    raise Declined(f"needs x86-64 with SSE4.1, or 64-bit Arm, and this is {arch}")


def _has_arm_dots() -> bool:
    """Detect Arm's dot product instructions. Every Mac has them, and Linux reports them in the auxiliary vector."""
    capabilities, dot_products = 16, 1 << 20
    if sys.platform == "linux":
        return bool(ctypes.CDLL(None).getauxval(capabilities) & dot_products)
    return sys.platform == "darwin"


def _may_use_amx() -> bool:
    """Ask Linux for permission to use AMX. It saves the tile registers only for a process that has asked."""
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    return sys.platform == "linux" and not ctypes.CDLL(None).syscall(arch_prctl, request_permission, tile_data)


@cache
def _l2_bytes() -> int:
    try:
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return 1 << 20
