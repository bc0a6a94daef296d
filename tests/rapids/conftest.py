import pytest

from cuexplain.core.device import gpu_problem


def _on_a_gpu(library):
    if problem := gpu_problem():
        pytest.skip(f"{library} needs a GPU. {problem}")
    return pytest.importorskip(library)


@pytest.fixture
def cudf():
    return _on_a_gpu("cudf")


@pytest.fixture
def cuml():
    return _on_a_gpu("cuml")
