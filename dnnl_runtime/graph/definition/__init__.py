"""What a graph is made of: logical tensors, ops and the rules of each kind of op."""
