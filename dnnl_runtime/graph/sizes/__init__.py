"""Sizes that are known only at execution, and layouts that are written in them."""
