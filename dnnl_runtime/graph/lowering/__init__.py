"""The built-in backend. It states each group of ops as primitives, so it serves every engine that has those."""
