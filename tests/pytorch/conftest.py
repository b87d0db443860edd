"""These tests say what a GPU does. Where there is a real one they run on it, which checks their answers."""

import pytest


@pytest.fixture(scope="module")
def gpu():
    import torch

    if torch.cuda.is_available():
        yield
    else:
        import ptxemu

        with ptxemu.triton.enable(cuda=True):
            yield
