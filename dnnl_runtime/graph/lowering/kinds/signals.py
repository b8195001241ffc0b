"""Lowering of Fourier transforms, random numbers and non-maximum suppression. Each becomes one primitive."""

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
    # Short lengths and powers of two are few, and run ten times faster when known.
    if length <= LARGEST_RADIX or hint(length).bit_count() == 1:
        attrs["length"] = int(length)
    elif same(length, dft_length(attrs | {"length": 0}, src.dims)):
        attrs["length"] = None
    elif is_symbolic(length):  # A one-sided spectrum has the same size for an even length and the next odd one.
        attrs["length"] = int(length) if attrs["onesided"] and not attrs["inverse"] else RUNTIME_DIM
    return site.call(api.dft, {"src": src}, {"dst": dense(site.dims, site.dtype)}, **attrs)[0]


def _random(site: Site) -> BufferView:
    """Generate the numbers as a flat vector, so that the kernel needs no divisions to find its position."""
    inputs, dst = {"key": site.cast(site.inputs[0], DataType.s64)}, dense((math.prod(site.dims),), site.own_dtype)
    return site.call(api.random, inputs, {"dst": dst}, algorithm=site.attrs["algorithm"])[0]


def _non_max_suppression(site: Site) -> list[BufferView]:
    inputs = dict(zip(SCHEMAS[site.op.kind].inputs or (), site.inputs, strict=False))
    inputs |= {name: site.reshape(value, (1,)) for name, value in inputs.items() if name not in ("boxes", "scores")}
    outputs = {"dst": dense(site.dims, DataType.s64), "count": dense((1,), DataType.s64)}
    return site.call(api.non_max_suppression, inputs, outputs, **site.attrs)


LOWERINGS: dict[str, Lowering] = {"DFT": _dft, "NonMaxSuppression": _non_max_suppression, "Random": _random}
