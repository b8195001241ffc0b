"""Which ops run as one kernel, and in which types the tensors between the kernels are stored."""
