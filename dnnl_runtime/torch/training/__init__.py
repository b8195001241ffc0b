"""Splits a graph that needs gradients into a forward and a backward graph that suit this backend."""

from dnnl_runtime.torch.training.halves import forward_and_backward

__all__ = ["forward_and_backward"]
