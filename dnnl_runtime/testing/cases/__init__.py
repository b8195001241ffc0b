"""Generated problems of every kind. A case depends on nothing but its kind, its number and the seed."""

from dnnl_runtime.testing.cases.generator import KINDS, Case, generate

__all__ = ["KINDS", "Case", "generate"]
