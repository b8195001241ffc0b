"""Whole networks beside ONNX Runtime, OpenVINO and PyTorch."""
