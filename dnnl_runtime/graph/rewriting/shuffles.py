"""Turns a chain of reshapes and transposes into one transpose between two reshapes.

Each reshape of such a chain may copy, as when an image is cut into patches. In the result only the last one can.
"""

from __future__ import annotations

from typing import NamedTuple

from dnnl_runtime.graph.definition.functions import REARRANGEMENTS
from dnnl_runtime.graph.definition.op import Op
from dnnl_runtime.graph.definition.schemas.structure import transposition
from dnnl_runtime.graph.rewriting.editor import Editor
from dnnl_runtime.graph.rewriting.transposes import views_before
from dnnl_runtime.graph.sizes.layouts import Dims
from dnnl_runtime.graph.sizes.symbols import is_symbolic, same
from dnnl_runtime.layout import MAX_RANK


class _Factor(NamedTuple):
    """A part of one of the source's axes that the chain moves as a whole."""

    place: tuple[int, ...]
    """The axis, and then 0 for the outer part or 1 for the inner part of each split. It sorts in the source's order."""
    extent: int


def one_shuffle(editor: Editor, root: Op) -> bool:
    result, readers = root.outputs[0], editor.dag.consumers(root.outputs[0])
    if editor.sole_source(result) and readers[0].kind in REARRANGEMENTS:  # The chain goes on.
        return False
    chain = [*views_before(editor, root.inputs[0]), root]
    source = chain[0].inputs[0]
    if sum(op.kind == "StaticTranspose" for op in chain) < 2 or any(same(dim, 0) for dim in source.shape):
        return False
    factors = _moved(source.shape, chain)
    if not factors or len(factors) > MAX_RANK or any(op.outputs[0].dtype != source.dtype for op in chain):
        return False
    at_source = sorted(factors, key=lambda factor: factor.place)
    places = [factor.place for factor in at_source]
    split = editor.add(chain[:-1], "StaticReshape", source, shape=tuple(factor.extent for factor in at_source))
    turned = editor.add(chain[:-1], "StaticTranspose", split, order=tuple(places.index(each.place) for each in factors))
    return editor.replace(root, [root], "StaticReshape", turned, shape=result.shape)


def _moved(dims: Dims, chain: list[Op]) -> list[_Factor] | None:
    """Return the factors in the order that the chain leaves them in, or None if a reshape cuts across them."""
    factors = [_Factor((axis,), dim) for axis, dim in enumerate(dims) if not same(dim, 1)]
    for op in chain:
        if op.kind == "StaticTranspose":
            if (axes := _by_axis(factors, op.inputs[0].shape)) is None:
                return None
            factors = [factor for axis in transposition(op.attrs, len(axes)) for factor in axes[axis]]
    return factors


def _by_axis(factors: list[_Factor], dims: Dims) -> list[list[_Factor]] | None:
    """Deal the factors out to the axes from the innermost on, splitting one that spans two axes."""
    left, axes = factors.copy(), [list[_Factor]() for _ in dims]
    for own, missing in zip(reversed(axes), reversed(dims), strict=True):
        while left and not same(missing, 1):
            place, extent = factor = left.pop()
            if same(extent, missing) or _divides(extent, missing):
                missing = 1 if same(extent, missing) else missing // extent
            elif _divides(missing, extent):
                left.append(_Factor((*place, 0), extent // missing))
                factor, missing = _Factor((*place, 1), missing), 1
            else:
                return None
            own.insert(0, factor)
        if not same(missing, 1):
            return None
    return None if left else axes


def _divides(divisor: int, extent: int) -> bool:
    """Whether it does in every call. An open divisor never counts, since it may be 0."""
    return not is_symbolic(divisor) and divisor > 0 and same(extent % divisor, 0)
