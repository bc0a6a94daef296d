import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor

from tests.emulator import fake_cupy


@pytest.fixture
def emulator(cupy):
    """For tests that break the GPU on purpose."""
    if cupy.RawModule is not fake_cupy.RawModule:
        pytest.skip("needs the emulator")
    return fake_cupy


@pytest.fixture(scope="session")
def X():
    return np.random.default_rng(0).normal(size=(600, 4))


@pytest.fixture(scope="session")
def forest(X):
    return RandomForestRegressor(2, max_depth=4, random_state=0).fit(X, X[:, 0] * X[:, 1] + X[:, 2])
