"""Fourier transforms, random numbers and non-maximum suppression. Each is one primitive."""

from __future__ import annotations

import math

from dnnl_runtime import api
from dnnl_runtime.compose.fourier import LARGEST_RADIX
from dnnl_runtime.graph.definition.schemas import SCHEMAS
from dnnl_runtime.graph.definition.schemas.signals import dft_length
from dnnl_runtime.graph.lowering.site import Lowering, Site
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import dense
from dnnl_runtime.graph.sizes.symbols import fixed, hint, is_symbolic, same
from dnnl_runtime.layout import RUNTIME_DIM, DataType


def _dft(site: Site) -> BufferView:
    (src,), attrs = site.inputs, dict(site.attrs)
    fixed(src.dims[-1:])
    length = dft_length(attrs, src.dims)
    if length <= LARGEST_RADIX or hint(length).bit_count() == 1:  # These are few, and ten times faster if known.
        attrs["length"] = int(length)
    elif same(length, dft_length(attrs | {"length": 0}, src.dims)):
        attrs["length"] = None
    elif is_symbolic(length):  # Half a spectrum does not tell an even length from the odd one after it.
        attrs["length"] = int(length) if attrs["onesided"] and not attrs["inverse"] else RUNTIME_DIM
    return site.call(api.dft, {"src": src}, {"dst": dense(site.dims, site.dtype)}, **attrs)[0]


def _random(site: Site) -> BufferView:
    """As a vector, so that no position need be divided by the dims."""
    inputs, dst = {"key": site.cast(site.inputs[0], DataType.s64)}, dense((math.prod(site.dims),), site.own_dtype)
    return site.call(api.random, inputs, {"dst": dst}, algorithm=site.attrs["algorithm"])[0]


def _non_max_suppression(site: Site) -> list[BufferView]:
    inputs = dict(zip(SCHEMAS[site.op.kind].inputs or (), site.inputs, strict=False))
    inputs |= {name: site.reshape(value, (1,)) for name, value in inputs.items() if name not in ("boxes", "scores")}
    outputs = {"dst": dense(site.dims, DataType.s64), "count": dense((1,), DataType.s64)}
    return site.call(api.non_max_suppression, inputs, outputs, **site.attrs)


LOWERINGS: dict[str, Lowering] = {"DFT": _dft, "NonMaxSuppression": _non_max_suppression, "Random": _random}
