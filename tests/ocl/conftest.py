import os

import pytest

import dnnl_runtime as dnnl


@pytest.fixture(scope="session")
def engine():
    try:
        return dnnl.Engine("ocl")
    except dnnl.Error as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture
def stream(engine):
    return dnnl.Stream(engine)
