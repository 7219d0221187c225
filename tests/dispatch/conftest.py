import pytest
import torch


@pytest.fixture
def library():
    """The namespace `scratch`, with one operator that has no kernels yet."""
    with torch.library._scoped_library("scratch", "FRAGMENT") as library:
        library.define("op(Tensor x) -> Tensor")
        yield library
