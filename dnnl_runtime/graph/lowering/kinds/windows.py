"""Lowering of pooling, resampling and LRN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnnl_runtime import api
from dnnl_runtime.errors import Unimplemented
from dnnl_runtime.graph.definition.schemas.windows import padded_axes, sliding_axes
from dnnl_runtime.graph.lowering.site import Lowering, Site
from dnnl_runtime.graph.program.values import BufferView
from dnnl_runtime.graph.sizes.layouts import Dims, dense, unplaced
from dnnl_runtime.graph.sizes.symbols import fixed, is_symbolic, same
from dnnl_runtime.layout import DataType
from dnnl_runtime.problems import WindowAxis
from dnnl_runtime.problems.window import SAME_PADDINGS


def geometry(site: Site, axes: Sequence[WindowAxis]) -> dict[str, Any]:
    """Return the window's keywords. Padding that depends on a symbolic size is given by its rule, as "same_upper"."""
    pairs = [(axis.before, axis.after) for axis in axes]
    return {
        "strides": [axis.stride for axis in axes],
        "dilations": [axis.dilation for axis in axes],
        "padding": site.attrs["auto_pad"].lower() if any(is_symbolic(*pair) for pair in pairs) else pairs,
    }


def fix_if_padded_by_rule(site: Site, src: Dims) -> None:
    """Fix the spatial dims if the padding depends on them, since backward primitives need explicit padding."""
    if site.attrs["auto_pad"].lower() in SAME_PADDINGS:
        fixed(src[2:])


def _pooling_keywords(site: Site, src: Dims) -> tuple[dict[str, Any], list[tuple[int, int]]]:
    """Return the pooling keywords, and any zero padding that must be applied to src first.

    That padding is needed when the stated pads count in an average but the overhang of ceil mode does not.
    """
    window = site.attrs, src[2:], site.attrs["kernel"]
    fixed(src[1:2])
    stated, axes, zeros = padded_axes(*window), sliding_axes(*window), []
    algorithm = "max" if site.op.kind.startswith("Max") else "avg_exclude_padding"
    if not site.attrs.get("exclude_pad", True) and not all(same((axis.before, axis.after), (0, 0)) for axis in stated):
        if stated == axes:
            algorithm = "avg_include_padding"
        else:
            zeros = [(0, 0), (0, 0), *((axis.before, axis.after) for axis in stated)]
            axes = tuple(a._replace(before=0, after=a.after - b.after) for a, b in zip(axes, stated, strict=True))
    return {"algorithm": algorithm, "kernel": [axis.kernel for axis in axes], **geometry(site, axes)}, zeros


def _pooling(site: Site) -> BufferView:
    src = site.as_ncx(site.inputs[0])
    keywords, zeros = _pooling_keywords(site, src.dims)
    if zeros:
        dims = [dim + sum(pair) for dim, pair in zip(src.dims, zeros, strict=True)]
        (src,) = site.call(api.pad, {"src": src}, {"dst": unplaced(dims, src.dtype)}, padding=zeros)
    return site.run_ncx(api.pooling_forward, {"src": src}, **keywords)


def _pooling_gradient(site: Site) -> BufferView:
    *src, diff_dst = map(site.as_ncx, site.inputs)
    fix_if_padded_by_rule(site, site.ncx_dims)
    inputs, (keywords, zeros) = {"diff_dst": diff_dst}, _pooling_keywords(site, site.ncx_dims)
    if zeros:
        raise Unimplemented("rounding_type 'ceil' adds a window that reaches past the padding, which needs exclude_pad")
    if src:  # Max pooling needs the forward pass to find where the maxima were.
        outputs = {"dst": unplaced(diff_dst.dims, src[0].dtype), "workspace": dense(diff_dst.dims, DataType.u8)}
        _, inputs["workspace"] = site.call(
            api.pooling_forward, {"src": src[0]}, outputs, prop_kind="forward_training", **keywords
        )
    outputs = {"diff_src": unplaced(site.ncx_dims, site.dtype)}
    return site.from_ncx(site.call(api.pooling_backward, inputs, outputs, **keywords)[0])


def _resampling(site: Site) -> BufferView:
    *src, last = map(site.as_ncx, site.inputs)
    algorithm = "nearest" if site.attrs["mode"] == "nearest" else "linear"
    if not src:
        return site.run_ncx(api.resampling_forward, {"src": last}, algorithm=algorithm)
    outputs = {"diff_src": unplaced(site.ncx_dims, site.dtype)}
    return site.from_ncx(site.call(api.resampling_backward, {"diff_dst": last}, outputs, algorithm=algorithm)[0])


def _lrn(site: Site) -> BufferView:
    keywords = {name: site.attrs[name] for name in ("alpha", "beta", "k")}
    return site.run_ncx(
        api.lrn_forward, {"src": site.as_ncx(site.inputs[0])}, local_size=site.attrs["size"], **keywords
    )


LOWERINGS: dict[str, Lowering] = {
    **dict.fromkeys(("AvgPool", "MaxPool"), _pooling),
    **dict.fromkeys(("AvgPoolBackward", "MaxPoolBackward"), _pooling_gradient),
    **dict.fromkeys(("Interpolate", "InterpolateBackward"), _resampling),
    "LRN": _lrn,
}
