import socket

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import GradientBoostingRegressor

import cuexplain
from cuexplain.cli.main import run

dask = pytest.importorskip("dask")
pytest.importorskip("pyarrow")

X = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 3)), columns=list("abc"))
MODEL = GradientBoostingRegressor(n_estimators=5).fit(X, X.a * X.b + X.c)


@pytest.fixture
def explain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joblib.dump(MODEL, "model.pkl")
    (tmp_path / "rows").mkdir()
    for number in range(12):
        part = X.assign(id=X.index)[20 * number : 20 * number + 20]
        part.to_parquet(f"rows/part.{number}.parquet", row_group_size=10)
    command = "explain model.pkl rows -o out.parquet --allow-pickle --keep id --scheduler"
    return lambda *more: run([*command.split(), *more])


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_parts_hold_every_row_in_order(explain, cluster, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    reported = []
    monkeypatch.setattr(
        cuexplain, "report", lambda e, path, **_: (reported.append(e), path.write_text(""))
    )
    assert explain(cluster.scheduler_address, "--report", "report.html") == 0
    found, wanted = pd.read_parquet("out.parquet"), cuexplain.TreeExplainer(MODEL)(X)
    assert found.id.tolist() == list(range(240))
    assert_allclose(found[list("abc")], wanted.values, atol=1e-12)
    assert_allclose(found.base_value, wanted.base_values)
    assert_allclose(reported[0].values, wanted.values[reported[0].index.astype(int)], atol=1e-12)
    assert len(reported[0]) == 240
    assert names(tmp_path) == ["model.pkl", "out.parquet", "report.html", "rows"]


@pytest.mark.parametrize(
    ("part", "message"),
    [(X[["a", "b"]].assign(id=0), "only one has 'c'"), (X.assign(c="x", id=0), "needs a number")],
)
def test_a_bad_part_leaves_no_output(explain, cluster, tmp_path, capsys, part, message):
    part.to_parquet("rows/part.11.parquet")
    assert explain(cluster.scheduler_address) == 1
    assert message in capsys.readouterr().err
    assert names(tmp_path) == ["model.pkl", "rows"]


def test_unreachable_scheduler(explain, tmp_path, capsys):
    with socket.socket() as ours, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        ours.bind(("127.0.0.1", 0))  # held, and not listening
        assert explain(f"tcp://127.0.0.1:{ours.getsockname()[1]}") == 1
    assert "Cannot reach a Dask scheduler" in capsys.readouterr().err
    assert names(tmp_path) == ["model.pkl", "rows"]


def test_the_folder_is_as_private_as_the_input(explain, cluster, tmp_path):
    (tmp_path / "rows" / "part.3.parquet").chmod(0o600)
    assert explain(cluster.scheduler_address) == 0
    output = tmp_path / "out.parquet"
    assert not any(path.stat().st_mode & 0o077 for path in [output, *output.iterdir()])


def test_reasons_and_rejects(explain, cluster, tmp_path):
    for number in (3, 11):
        X.assign(id=X.index, b=X.b.mask(X.index % 20 == 5))[20 * number :][:20].to_parquet(
            f"rows/part.{number}.parquet"
        )
    options = "--rejects", "rejects.csv", "--top", "1", "--prediction"
    assert explain(cluster.scheduler_address, *options) == 0
    rejects, good = pd.read_csv("rejects.csv"), X.drop([65, 225])
    assert (rejects.id.tolist(), rejects.row.tolist()) == ([65, 225], [66, 226])
    loaded, found = cuexplain.Explanation.load("out.parquet"), pd.read_parquet("out.parquet")
    assert loaded.index.tolist() == good.index.tolist()
    assert_allclose(loaded.values, cuexplain.TreeExplainer(MODEL).shap_values(good), atol=1e-12)
    assert_allclose(found[["prediction", "score"]].T, [MODEL.predict(good)] * 2)
    assert found.reason_1.tolist() == cuexplain.reason_codes(loaded, 1).reason_1.tolist()
