import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor

from cuexplain import accumulated_local_effects, partial_dependence


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_weights_count_as_repeated_rows(loss):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.integers(0, 6, 700), "b": rng.random(700)})
    X["c"] = pd.Categorical(rng.choice(list("xyz"), 700), ordered=True)
    y = X["a"] * X["b"] * (1 + X["c"].cat.codes)
    model = HistGradientBoostingRegressor(loss=loss, max_iter=8).fit(X, y)
    weights = (4 * X["b"]).astype(int)
    repeated = X.loc[X.index.repeat(weights)]
    for method in (partial_dependence, accumulated_local_effects):
        for given in (model, lambda rows: model.predict(rows)):
            for feature in "ac":
                weighted = method(given, X, feature, sample_weight=weights).average
                assert_allclose(weighted, method(given, repeated, feature).average)
