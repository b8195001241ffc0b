"""ONNX Runtime's contrib ops, in terms of the standard's. Their schemas are in `onnx/microsoft_schemas.py`."""

from dnnl_runtime.onnx.ops.microsoft import attention, decoding, embeddings, layers, narrow, quantized  # noqa: F401
