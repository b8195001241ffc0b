"""The OpenCL plugin beside PyTorch on one NVIDIA GPU."""
