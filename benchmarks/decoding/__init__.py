"""Language models: decoding and prompts, beside llama.cpp, ONNX Runtime GenAI and PyTorch."""
