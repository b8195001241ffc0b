"""ONNX Runtime's Python interface over a compiled model. `docs/onnxruntime.md` is the manual.

| Module | Job |
|---|---|
| `inference` | `InferenceSession` itself |
| `options`, `providers` | What ONNX Runtime's options and providers mean here |
| `values`, `binding` | The forms in which tensors come and go, and IO binding |
| `companion` | What is done only if the application has imported onnxruntime, which nothing here does |
"""
