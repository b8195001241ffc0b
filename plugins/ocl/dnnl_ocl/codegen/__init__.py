"""From layouts to OpenCL C: the addressing, the work sizes and the epilogue that every kernel is built with."""
