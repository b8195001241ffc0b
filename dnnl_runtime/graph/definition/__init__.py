"""The parts of a graph: logical tensors, ops, and the schema of each op kind."""
