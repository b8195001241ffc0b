"""The built-in backend. It lowers each group of ops to primitives, so it serves every engine that has those."""
