"""Eager mode as the oracle."""

import torch
from torch.utils._pytree import tree_flatten_with_path, tree_leaves

from dnnl_runtime.torch import recording


def compiled(function, *, dynamic=None, **options):
    return torch.compile(function, backend="dnnl", options=options, dynamic=dynamic, fullgraph=True)


def agrees(fast, function, *args):
    """The report on a call whose results are those of `function`: values, types and strides."""
    with recording() as report:
        got = fast(*args)
    wanted, _ = tree_flatten_with_path(function(*args))
    for ours, (path, theirs) in zip(tree_leaves(got), wanted, strict=True):
        torch.testing.assert_close(ours, theirs, equal_nan=True, msg=lambda text, path=path: f"{path}: {text}")
        if isinstance(theirs, torch.Tensor):
            assert _strides(ours) == _strides(theirs), path
    return report


def runs_here(function, *args, **options):
    """It agrees with eager mode, and PyTorch computes nothing."""
    report = agrees(compiled(function, fallback=False, **options), function, *args)
    assert report.steps
    return report


def _strides(tensor):
    return [stride for dim, stride in zip(tensor.shape, tensor.stride(), strict=True) if dim > 1]
