"""ONNX Runtime's Python interface, on top of a compiled model. See `docs/onnxruntime.md` for the manual.

| Module | Job |
|---|---|
| `inference` | `InferenceSession` itself |
| `options`, `providers` | Translate ONNX Runtime's options and execution providers |
| `values`, `binding` | `OrtValue`, the conversion of inputs, and IO binding |
| `companion` | Works with the onnxruntime package if the application has imported it; it is never imported here |
"""
