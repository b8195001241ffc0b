"""Rewrites GELU, swish and hard swish from their formulas into single ops."""

from __future__ import annotations

import math

from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.rewriting.editor import Editor, Pattern


def _times(x: Pattern, factor: float) -> Pattern:
    return [("Multiply", x, factor), ("Divide", x, 1 / factor)]


def _gated(curve: Pattern) -> Pattern:
    """x * (1 + curve) / 2, multiplied in any order."""
    gate = ("Add", curve, 1.0)
    return [
        _times(("Multiply", "x", gate), 0.5),
        ("Multiply", _times("x", 0.5), gate),
        ("Multiply", "x", _times(gate, 0.5)),
    ]


_SQUARE = [("Multiply", "x", "x"), ("Square", "x")]
_CUBE = [("Pow", "x"), ("Power", "x", 3.0), ("Multiply", _SQUARE, "x")]
_CUBIC = ("Add", "x", _times(_CUBE, 0.044715))
_GELUS = {
    "gelu_erf": _gated(("Erf", _times("x", math.sqrt(0.5)))),
    "gelu_tanh": _gated(("Tanh", _times(_CUBIC, math.sqrt(2 / math.pi)))),
}
_SWISH = ("Multiply", "x", ("Sigmoid", ["x", ("Multiply", "x", "alpha")]))
_HARD_SWISH = ("Multiply", "x", ("HardSigmoid", "x"))
_BEFORE_THE_LAST = ("Add", "Multiply", "Divide", "Sigmoid", "HardSigmoid")
"""Every pattern has one of these just before its last op."""


def activation(editor: Editor, root: Op) -> bool:
    (result,) = root.outputs
    if not any(op.kind in _BEFORE_THE_LAST for op in editor.dag.predecessors(root)):
        return False
    for mode, pattern in _GELUS.items():
        for match in editor.matches(pattern, result):
            if match.keeps(x := match.tensors["x"]) and all(op.attrs["beta"] == 3 for op in match.of_kind("Pow")):
                return editor.replace(root, match.ops, "GELU", x, mode=mode)
    for match in editor.matches(_SWISH, result):
        alpha = editor.scalar(match.tensors["alpha"]) if "alpha" in match.tensors else 1.0
        if match.keeps(x := match.tensors["x"]) and alpha and math.isfinite(alpha):
            return editor.replace(root, match.ops, "Swish", x, alpha=alpha)
    for match in editor.matches(_HARD_SWISH, result):
        gate = match.ops[0].attrs
        if (
            match.keeps(x := match.tensors["x"])
            and math.isclose(gate["alpha"], 1 / 6, rel_tol=1e-6)
            and gate["beta"] == 0.5
        ):
            return editor.replace(root, match.ops, "HardSwish", x)
    return False
