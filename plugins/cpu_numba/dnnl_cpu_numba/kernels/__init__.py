"""The kernel emitters. Each states loops and arithmetic on strided tensors, and leaves the instructions to `ir`."""
