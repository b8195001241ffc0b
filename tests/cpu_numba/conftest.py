"""Other machines, played by the host: LLVM lowers vectors and masks of any width to what the host has."""

import pytest
from support import Target

from dnnl_cpu_numba import isa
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
