import pytest

import dnnl_runtime as dnnl


@pytest.fixture
def engine(target):
    """The target's engine, with its implementations asked first."""
    with dnnl.implementations(order=[target.pattern]):
        yield target.engine
