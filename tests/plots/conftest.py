import numpy as np
import pandas as pd
import pytest

from cuexplain import Explanation


@pytest.fixture(autouse=True)
def pyplot():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    yield pyplot
    pyplot.close("all")


@pytest.fixture
def small():
    """Mean absolute values are 1, 3 and 0.5; totals are 13.5 and 5.5."""
    X = pd.DataFrame({"age": [30, 50], "income": [1500.5, np.nan], "home": ["own", "rent"]})
    values = np.array([[1.0, 2.0, 0.5], [-1.0, -4.0, 0.5]])
    return Explanation(values, 10.0, X, scale="log-odds")


@pytest.fixture
def binary():
    """Shaped like a binary forest's result, on every kind of column."""
    rng, n = np.random.default_rng(0), 120
    X = pd.DataFrame(
        {
            "income": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "home": rng.choice(["own", "rent", None], n),
            "late": rng.integers(0, 4, n),
            "insured": rng.random(n) < 0.5,
            "opened": pd.date_range("2020", periods=n, unit="ns").where(rng.random(n) < 0.9),
            "waited": pd.to_timedelta(rng.integers(0, 90, n), unit="D"),
            "constant": 1.0,
            "empty": np.nan,
        }
    )
    positive = rng.normal(size=X.shape) * 0.1 * 0.5 ** np.arange(8) * (np.arange(8) < 7)
    values = np.stack([-positive, positive], axis=-1)
    return Explanation(values, [0.7, 0.3], X, output_names=["paid", "lost"], scale="probability")
