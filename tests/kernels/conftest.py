import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture(
    scope="session", params=["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])]
)
def device(request):
    """On "cpu" the ops run their references, or Triton when test_interpreter.py runs the test."""
    return torch.device(request.param)
