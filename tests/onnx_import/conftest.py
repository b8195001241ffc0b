import pytest

from dnnl_runtime.onnx import tracing


@pytest.fixture
def traces(monkeypatch):
    """It grows by one each time that a model is traced."""
    seen, trace = [], tracing.trace
    monkeypatch.setattr(tracing, "trace", lambda *arguments: seen.append(None) or trace(*arguments))
    return seen
