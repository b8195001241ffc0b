"""The emitters. Each states loops and maths on strided tensors; none knows an instruction set."""
