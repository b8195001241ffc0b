"""Whether a result is eager mode's.

Errors must come where eager mode has them. Types, dims, integers and booleans must be equal. A float passes if

1. it is within PyTorch's own relative tolerance of eager's, give or take the least normal number of f32 or the least
   subnormal one of f16. Infinities and NaN must match.

For arithmetic and movement that is all. Functions and sums have no single order of rounding, so there it also passes

2. if it is no further from the truth, which is the same call in f64, than eager's is, plus the tolerance of rule 1,
   plus what the truth moves by when the inputs move by a rounding error (4 steps of f32, or 1 of a 16-bit type).

A gradient is often a difference of larger terms, such as p - 1 for a cross-entropy, and no nudge shows their rounding.
So it may also be off by 4 steps of the largest element that flows into the backward pass or out of it.

Where eager mode overflows on the way, so that its element is not finite though the truth is, only the truth passes.
If a sum or a norm of ours overflows there too, the call is counted apart, as neither right nor wrong. Eager's layer
norm of numbers near 1e20, for example, is NaN in some rows and 0 in others.
"""

import functools

import torch
from torch.utils._pytree import tree_leaves

_RELATIVE = {torch.float64: 1e-7, torch.float32: 1.3e-6, torch.float16: 1e-3, torch.bfloat16: 1.6e-2}
_NUDGES = 16
OVERFLOWED = "it overflows, as eager mode does"


def outcome_of(function, sample):
    """The results in a list, or the error."""
    sample = sample.map_tensors(_copy)
    try:
        return tree_leaves(function(*sample.args, **sample.kwargs))
    except Exception as error:
        return error


def fault(ours, theirs, sample, truth, cotangents=()):
    """What is wrong with our outcome, or None. `truth` is the function to run in f64, or None for rule 1 alone."""
    if isinstance(theirs, Exception):
        return None if isinstance(ours, Exception) else f"no error, but eager raises {_brief(theirs)}"
    if isinstance(ours, Exception):
        return f"raises {_brief(ours)}"
    if list(map(_kind, ours)) != list(map(_kind, theirs)):
        return f"gives {list(map(_kind, ours))}, but eager {list(map(_kind, theirs))}"
    truths = functools.cache(lambda: [_in_f64(truth, sample, seed) for seed in range(_NUDGES + 1)])
    found = None
    for at, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        if not isinstance(wanted, torch.Tensor):
            continue
        passes = _is_close(got, wanted)
        if cotangents and wanted.numel():
            largest = max(each.nan_to_num(0, 0, 0).abs().max() for each in (wanted, *cotangents) if each.numel())
            passes |= (got.double() - wanted.double()).abs() <= 4 * torch.finfo(wanted.dtype).eps * largest
        if not passes.all() and truth and wanted.is_floating_point() and isinstance(truths()[0], list):
            passes |= _is_as_true(got, wanted, *(each[at].double() for each in truths()))
            has_overflowed = ~passes & ~wanted.isfinite() & truths()[0][at].isfinite()
            found = OVERFLOWED if has_overflowed.any() else found
            passes |= has_overflowed
        if not passes.all():
            wrong = ~passes
            return f"{int(wrong.sum())} of {wrong.numel()}: {got[wrong][:4].tolist()}, not {wanted[wrong][:4].tolist()}"
    return found


def strides_differ(ours, theirs):
    def strides(x):
        return [stride for dim, stride in zip(x.shape, x.stride(), strict=True) if dim > 1]

    pairs = zip(ours, theirs, strict=True) if isinstance(theirs, list) else ()
    return any(strides(a) != strides(b) for a, b in pairs if isinstance(a, torch.Tensor) and a.numel())


def _is_close(got, wanted):
    if not wanted.is_floating_point():
        return (got == wanted) | ((got != got) & (wanted != wanted))
    return torch.isclose(got.double(), wanted.double(), _RELATIVE[wanted.dtype], _least(wanted.dtype), equal_nan=True)


def _is_as_true(got, wanted, truth, *nudged):
    moved = torch.stack([(each - truth).abs().nan_to_num(0, 0) for each in nudged]).amax(0)
    allowed = (wanted - truth).abs().nan_to_num(0, 0) + _RELATIVE[got.dtype] * truth.abs() + _least(got.dtype) + moved
    is_near = truth.isfinite() & ((got - truth).abs() <= allowed)
    return is_near | _is_close(got, truth.to(got.dtype))


def _in_f64(function, sample, seed):
    """A seed other than 0 nudges the inputs."""
    generator = torch.Generator().manual_seed(seed)

    def widened(x):
        if not x.is_floating_point():
            return x
        step = max(torch.finfo(x.dtype).eps, 4 * torch.finfo(torch.float32).eps) * bool(seed)
        return x.double() * (1 + step * (torch.randint(2, x.shape, generator=generator).double() * 2 - 1))

    sample = sample.map_tensors(widened)
    if getattr(sample.kwargs.get("dtype"), "is_floating_point", False):
        sample = sample._replace(kwargs=sample.kwargs | {"dtype": torch.float64})
    return outcome_of(function, sample)


def _least(dtype):
    return 2.0**-24 if dtype == torch.float16 else torch.finfo(torch.float32).tiny


def _copy(x):
    """Some ops write to their arguments. Unlike `clone`, this keeps gaps and repeats."""
    if x.layout != torch.strided:
        return x
    return x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())


def _kind(value):
    return (value.dtype, tuple(value.shape)) if isinstance(value, torch.Tensor) else value


def _brief(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
