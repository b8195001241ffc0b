"""oneDNN's way to run a graph: divide it among the backends, then compile and execute each partition."""
