"""The code that calls the driver: devices, queues, memory and programs. Only it and `interop` import pyopencl."""
