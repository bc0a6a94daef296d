import pytest


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    """Where a torch module lives. The emulator cannot stand in for torch's CUDA."""
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch sees no GPU")
    return request.param
