import os

import pytest
import torch


@pytest.fixture(autouse=True)
def gpu():
    """DIRECTCOPY_TEST_DEVICE names another device. With `cpu` it tries these tests themselves."""
    found = "cuda:0" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
    return os.environ.get("DIRECTCOPY_TEST_DEVICE", found) or pytest.skip("there is no CUDA or MPS device")


@pytest.fixture
def cuda(gpu):
    return gpu if gpu.startswith("cuda") else pytest.skip("there is no CUDA device")
