from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cuexplain.cli.main import run


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs ``cuexplain explain`` in an empty folder, and checks how it ends."""
    pytest.importorskip("pyarrow")
    monkeypatch.chdir(tmp_path)

    def explain(model, data, *options, output="out.parquet", fails=None):
        capsys.readouterr()
        before = sorted(Path().iterdir())
        status = run(["explain", str(model), str(data), "-o", output, *options])
        explain.messages = messages = capsys.readouterr().err
        if fails is None:
            assert status == 0, messages
            return pd.read_parquet(output) if output.endswith("parquet") else None
        assert status != 0
        assert messages.startswith("error: ") and messages.count("\n") == 1
        assert fails in messages
        assert sorted(Path().iterdir()) == before

    return explain


@pytest.fixture(scope="session")
def loans():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "income": rng.uniform(500, 5000, 400).round(2),
            "debt ratio": np.where(rng.random(400) < 0.1, np.nan, rng.random(400).round(4)),
            "region": pd.Categorical(rng.choice(["007", "7", "NA", "süd"], 400)),
            "term": pd.Categorical(rng.choice([12, 36, 60], 400)),
        }
    )
    y = X.income / 2000 + X["debt ratio"].fillna(2) + X.region.cat.codes % 2 + (X.term == 36)
    return X, y


@pytest.fixture(scope="session")
def booster(loans, tmp_path_factory):
    """A LightGBM model file, and LightGBM's own values and base value for every row."""
    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMRegressor(n_estimators=8, min_data_per_group=5, verbose=-1, n_jobs=1)
    path = tmp_path_factory.mktemp("model") / "model.txt"
    model.fit(*loans).booster_.save_model(path)
    return path, model.predict(loans[0], pred_contrib=True)
