"""A sample as one that gives the gradients of its float arguments. Its last argument holds those of its results."""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch_backend.opinfo.judging import outcome_of


def with_cotangents(sample, fixed):
    """None if eager mode has no gradient for it."""
    results = outcome_of(sample.function, sample)
    if isinstance(results, Exception):
        return None
    generator = torch.Generator().manual_seed(0)
    cotangents = [torch.randn(each.shape, generator=generator).to(each.dtype) for each in filter(_is_real, results)]
    sample = sample._replace(args=(*sample.args, cotangents))
    gradients = outcome_of(differentiated(sample.function, fixed), sample)
    return sample if isinstance(gradients, list) and any(map(_is_real, gradients)) else None


def differentiated(function, fixed):
    """`fixed` are the positions of the arguments that have no gradient."""

    def gradients(*args, **kwargs):
        *args, cotangents = args
        leaves = []

        def leaf(x):
            if _is_real(x):
                leaves.append(x := x.detach().requires_grad_())
            return x

        args = [each if at in fixed else tree_map_only(torch.Tensor, leaf, each) for at, each in enumerate(args)]
        with torch.enable_grad():
            results = filter(_is_real, tree_leaves(function(*args, **kwargs)))
            pairs = [pair for pair in zip(results, cotangents, strict=True) if pair[0].requires_grad]
            results, cotangents = zip(*pairs, strict=True)
            found = torch.autograd.grad(results, leaves, cotangents, allow_unused=True, materialize_grads=True)
        return [each.to_dense() for each in found]

    return gradients


def _is_real(value):
    return isinstance(value, torch.Tensor) and value.is_floating_point()
