"""The implementations, a module per family. They only plan, so none of them imports pyopencl."""
