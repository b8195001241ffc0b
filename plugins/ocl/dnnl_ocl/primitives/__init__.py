"""The portable implementations, with a module for each family. They only plan, so none imports pyopencl."""
