"""From emitted IR to running code: compiler, caches, threads and launches."""
