"""Running a whole graph as one callable: compiling it, calling it, keeping its state, and saving it."""
