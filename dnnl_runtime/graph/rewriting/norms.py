"""Rewrites layer norm and RMS norm into single ops. Gamma and beta remain, and fuse like any multiply and add."""

from __future__ import annotations

import math

from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.statistics import reduced_axes
from dnnl_runtime.graph.rewriting.editor import Editor, Match

_SQUARE = [("Square", "x"), ("Pow", "x"), ("Power", "x", 2.0), ("Multiply", "x", "x")]
_SPREAD = ("Add", ("ReduceMean", _SQUARE), "epsilon")
_ROOT = ("Sqrt", _SPREAD)
_INVERSE_ROOT = [("Reciprocal", _ROOT), ("Divide", 1.0, _ROOT), ("Pow", _SPREAD), ("Power", _SPREAD, -0.5)]
_NORMALIZED = [("Divide", "x", _ROOT), ("Multiply", "x", _INVERSE_ROOT)]
_CENTRED = ("Subtract", "x", ("ReduceMean", "x"))


def norm(editor: Editor, root: Op) -> bool:
    for match in editor.matches(_NORMALIZED, root.outputs[0]):
        x, epsilon, axis = match.tensors["x"], editor.scalar(match.tensors["epsilon"]), _first_axis(match)
        powers = (op.attrs["beta"] == (2 if op.inputs[0].id == x.id else -0.5) for op in match.of_kind("Pow"))
        if axis is None or epsilon is None or not (0 <= epsilon < math.inf and match.keeps(x) and all(powers)):
            continue
        for centred in editor.matches(_CENTRED, x):
            if centred.keeps(src := centred.tensors["x"]) and _first_axis(centred) == axis:
                ops = (*centred.ops, *match.ops)
                return editor.replace(
                    root, ops, "LayerNorm", src, begin_norm_axis=axis, epsilon=epsilon, keep_stats=False
                )
        return editor.replace(root, match.ops, "RMSNorm", x, begin_norm_axis=axis, epsilon=epsilon)
    return False


def _first_axis(match: Match) -> int | None:
    """Return the first axis of the matched mean if it reduces the trailing axes and keeps them, and else None."""
    (mean,) = match.of_kind("ReduceMean")
    rank = len(mean.inputs[0].shape)
    axes = reduced_axes(mean.attrs, rank)
    is_trailing = axes and axes == tuple(range(axes[0], rank)) and rank == len(match.tensors["x"].shape)
    return axes[0] if is_trailing and mean.attrs["keep_dims"] else None
