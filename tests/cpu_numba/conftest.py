"""Other machines, played by the host: LLVM lowers vectors and masks of any width to what the host has."""

import pytest
from cpu_numba.played import PlayedAmx, bf16_dots
from support import Target

from dnnl_cpu_numba import isa
from dnnl_cpu_numba.ir import dots
from dnnl_cpu_numba.ir.conversions import from_f32
from dnnl_cpu_numba.primitives import composed, recipe


def _shaped_like(other):
    host = isa.current_machine().isa
    return other._replace(arch=host.arch, features=host.features, has_f16=host.has_f16)


MACHINES = {
    "avx512-many-threads": lambda: isa.Machine(_shaped_like(isa.AVX512), threads=48, l2_bytes=2 << 20),
    "avx512-tiny-cache": lambda: isa.Machine(_shaped_like(isa.AVX512), threads=1, l2_bytes=16 << 10),
    "avx2": lambda: isa.Machine(_shaped_like(isa.AVX2), threads=4, l2_bytes=64 << 10),
    "neon": lambda: isa.Machine(_shaped_like(isa.NEON), threads=8, l2_bytes=1 << 20),
}


@pytest.fixture(params=MACHINES)
def machine(request, monkeypatch):
    played = MACHINES[request.param]()
    monkeypatch.setattr(recipe, "current_machine", lambda: played)
    monkeypatch.setattr(composed, "current_machine", lambda: played)
    return played


@pytest.fixture
def cpu():
    return Target("cpu", "cpu_numba:*")


@pytest.fixture(params=[isa.AVX512_BF16, isa.AMX], ids=str)
def bf16_products(request, monkeypatch):
    wanted, host = request.param, isa.current_machine().isa
    if not host.has_amx:
        PlayedAmx(monkeypatch)
    if not host.has_bf16_dots:
        monkeypatch.setattr(dots, "of_bf16", bf16_dots)
        monkeypatch.setattr(dots, "to_bf16", lambda x: from_f32(x, "bf16"))
    played = wanted._replace(arch=host.arch, features=host.features, has_f16=host.has_f16)
    monkeypatch.setattr(recipe, "current_machine", lambda: isa.Machine(played, threads=4, l2_bytes=64 << 10))
    return "AMX" if wanted.has_amx else "bf16 dot"
