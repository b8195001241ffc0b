import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def fresh_inference():
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield
