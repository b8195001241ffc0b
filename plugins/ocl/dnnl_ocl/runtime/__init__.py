"""The driver's side: devices, queues, memory and programs. Only this package and `interop` import pyopencl."""
