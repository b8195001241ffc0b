"""One sample through `torch.compile`, with its own values and with extreme ones."""

import warnings
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from unittest import mock

import torch
from torch_backend.opinfo.catalogue import DEFINITIONS, REMAINDERS, STRICT, SUMMING, WITHOUT_GRADIENT
from torch_backend.opinfo.gradients import differentiated, with_cotangents
from torch_backend.opinfo.judging import OVERFLOWED, fault, outcome_of, strides_differ
from torch_backend.opinfo.operands import WITH_ALPHA
from torch_backend.opinfo.samples import FILLS, filled

from dnnl_runtime.torch import recording


class Trial(NamedTuple):
    status: str
    """One of "agreed", "raised", "in PyTorch", "no work" (views and empty tensors), "overflowed" and "wrong"."""
    description: str
    has_other_strides: bool = False


def trials(name, sample, engine):
    with _quick_compilation():
        fast = torch.compile(_call, backend="dnnl", options={"engine": engine}, dynamic=False)
        truth = _truth(name, sample)
        first = _try(name, sample, "its own", fast, truth)
        is_repeated = first.status in ("agreed", "wrong") and sample.args
        return [first, *(_try(name, filled(name, sample, fill), fill, fast, truth) for fill in FILLS if is_repeated)]


def gradient_trials(name, sample, engine):
    """Of the gradients of its float arguments, if it has any."""
    fixed = WITHOUT_GRADIENT.get(name, ())
    with _quick_compilation():
        if not (sample := with_cotangents(sample, fixed)):
            return [Trial("no work", "it has no gradient")]
        fast = torch.compile(_call, backend="dnnl", options={"engine": engine}, dynamic=False)
        truth = DEFINITIONS.get(name, sample.function)
        return [_try(name, sample, "its own", fast, truth, partial(differentiated, fixed=fixed), sample.args[-1])]


def _try(name, sample, fill, fast, truth, changed=lambda function: function, cotangents=()):
    theirs = outcome_of(changed(sample.function), sample.map_tensors(_with_gaps) if name in REMAINDERS else sample)
    with recording() as report:
        ours = outcome_of(changed(lambda *args, **kwargs: fast(sample.function, args, kwargs)), sample)
    description = f"{sample.label}, {fill} values, {sample.signature()}"
    if found := fault(ours, theirs, sample, truth and changed(truth), cotangents):
        return Trial("overflowed" if found == OVERFLOWED and name in SUMMING else "wrong", f"{description}: {found}")
    if isinstance(theirs, Exception):
        return Trial("raised", description)
    if report.fallbacks:
        return Trial("in PyTorch", f"{description}: {report.fallbacks[0]}")
    return Trial("agreed" if report.steps else "no work", description, strides_differ(ours, theirs))


def _with_gaps(x):
    """PyTorch takes its scalar loop for such a tensor."""
    return torch.stack([x, x], -1)[..., 0]


def _truth(name, sample):
    """In f32, `x + alpha * y` is a sum like any other: eager mode rounds it once or twice, by the processor."""
    has_alpha = "alpha" in sample.kwargs or sample.function in WITH_ALPHA.values()
    is_strict = name in STRICT and not (has_alpha and getattr(sample.args[0], "dtype", None) == torch.float32)
    return None if is_strict else DEFINITIONS.get(name, sample.function)


def _call(function, args, kwargs):
    return function(*args, **kwargs)


@contextmanager
def _quick_compilation():
    """Dynamo would spend more than half of the time on timing its guards for a log."""
    with (
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),
        mock.patch("torch._dynamo.guards.profile_guard_manager", return_value=0.0),
        torch._dynamo.config.patch(run_gc_after_compile=False),
    ):
        try:
            yield
        finally:
            torch._dynamo.reset()
