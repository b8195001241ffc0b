"""Symbolic sizes, which are known only at execution, and layouts whose dims and strides may be symbolic."""
