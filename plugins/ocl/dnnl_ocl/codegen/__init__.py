"""Generating OpenCL C: the addressing, work sizes and epilogues of hand-written kernels, and kernels from formulas."""
