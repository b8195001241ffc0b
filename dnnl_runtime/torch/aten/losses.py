"""Cross-entropy losses. The multi-class one arrives as a log-softmax followed by `nll_loss`."""

from __future__ import annotations

from dnnl_runtime.graph.building.algebra import narrow, positions, reduce, where
from dnnl_runtime.graph.building.indexing import take_along
from dnnl_runtime.graph.building.traced import Traced, op
from dnnl_runtime.graph.sizes.layouts import replaced
from dnnl_runtime.layout import DataType
from dnnl_runtime.torch.aten.functions import log_sigmoid
from dnnl_runtime.torch.aten.table import AtenCall, converts, require

_NONE, _MEAN = 0, 1
_LEAST_LOG = -100


@converts("binary_cross_entropy")
def _of_probabilities(call: AtenCall, x: Traced, target: Traced, weights: Traced | None, reduction: int) -> Traced:
    require(x.dtype == target.dtype and x.shape == target.shape, "the targets have another type or other dims")
    x, target = x.widened(), target.widened()
    call.checks.require((x >= 0) & (x <= 1) & (target >= 0) & (target <= 1), "a probability lies outside 0 to 1")
    of_no, of_yes = (each.apply("Maximum", _LEAST_LOG) for each in ((-x).apply("Log1p"), x.apply("Log")))
    return _reduced(call, (target - 1) * of_no - target * of_yes, weights, reduction)


@converts("binary_cross_entropy_with_logits")
def _of_logits(
    call: AtenCall, x: Traced, target: Traced, weights: Traced | None, positive_weights: Traced | None, reduction: int
) -> Traced:
    require(x.dtype.is_float and target.dtype.is_float, "it takes integers")
    x, target = x.widened(), target.widened()
    logs = log_sigmoid(x)
    if positive_weights:
        logs = logs * ((positive_weights.to(DataType.f32) - 1) * target + 1)
    return _reduced(call, (1 - target) * x - logs, weights, reduction)


def _reduced(call: AtenCall, losses: Traced, weights: Traced | None, reduction: int) -> Traced:
    losses = losses * weights.to(DataType.f32) if weights else losses
    return (losses if reduction == _NONE else reduce("Mean" if reduction == _MEAN else "Sum", losses)).to(call.dtype)


@converts("nll_loss_forward", "nll_loss2d_forward")
def _loss(
    call: AtenCall, x: Traced, target: Traced, weights: Traced | None, reduction: int, ignored: int
) -> list[Traced]:
    counts, classes, gains = _targets(call, x, target, weights, ignored)
    losses = where(counts, -take_along(x, classes, _axis(x)).widened() * gains, 0)
    total = reduce("Sum", where(counts, gains, 0))
    if reduction == _NONE:
        return [losses.reshape(call.dims).to(call.dtype), (total if x.rank == 1 else total.like(0)).to(call.dtype)]
    loss = reduce("Sum", losses)
    return [(loss / total if reduction == _MEAN else loss).to(call.dtype), total.to(call.dtype)]


@converts("nll_loss_backward", "nll_loss2d_backward")
def _gradient(
    call: AtenCall,
    gradient: Traced,
    x: Traced,
    target: Traced,
    weights: Traced | None,
    reduction: int,
    ignored: int,
    total: Traced,
) -> Traced:
    """Compute the gradient by a comparison instead of a scatter, so that it fuses into the softmax's gradient."""
    counts, classes, gains = _targets(call, x, target, weights, ignored)
    gradient = gradient.widened().reshape(classes.shape if reduction == _NONE else ())
    slopes = -(gradient / total.widened() if reduction == _MEAN else gradient) * gains
    chosen = where(counts, classes, -1).to(DataType.s32)
    return where(positions(x.shape, _axis(x)).equals(chosen), slopes.to(call.dtype), 0).expand(call.dims)


def _targets(
    call: AtenCall, x: Traced, target: Traced, weights: Traced | None, ignored: int
) -> tuple[Traced, Traced, Traced]:
    """Return which targets are not ignored, their classes and their weights, all with a class axis of extent 1."""
    require(target.dtype in ("s64", "u8"), f"the targets are {target.dtype}")
    require(weights is None or weights.dtype == x.dtype, "the weights have another type")
    require(weights is None or weights.shape == (x.shape[_axis(x)],), "there is not one weight for each class")
    # Both are often flattened, and the graph cannot solve a * b = c * d. A full slice makes the two sizes one.
    if x.rank == 2:
        target = narrow(target, 0, 0, x.shape[0])
    target = target.to(DataType.s64).reshape(replaced(x.shape, _axis(x), 1))
    classes = where(counts := target.differs(ignored), target, 0)
    call.checks.indices(classes, x.shape[_axis(x)], from_end=False)
    gains = op("Gather", weights, classes, axis=0).widened() if weights else x.widened().like(1)
    return counts, classes, gains


def _axis(x: Traced) -> int:
    """Return the axis of the classes."""
    return min(1, x.rank - 1)
