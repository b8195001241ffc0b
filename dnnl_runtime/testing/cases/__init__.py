"""Randomly generated test problems of every kind. A case depends only on its kind, its number and the seed."""

from dnnl_runtime.testing.cases.generator import KINDS, Case, generate

__all__ = ["KINDS", "Case", "generate"]
