import numpy as np
import pandas as pd
import pytest

from examples import credit, methods
from examples.credit_data import make_credit


def test_every_method_finds_the_known_mechanism(capsys):
    methods.main()  # it asserts each finding
    assert "== Counterfactuals" in capsys.readouterr().out


def test_the_lenders_story(tmp_path):
    pytest.importorskip("matplotlib")
    credit.main(tmp_path, n_rows=1500)
    declined = pd.read_csv(tmp_path / "declined.csv")
    assert declined["reason_1"].str.startswith("R0").all() and (declined["score"] < 0.65).all()
    assert declined["id"][0] in (tmp_path / "report.html").read_text("utf-8")
    assert len(list(tmp_path.glob("*.png"))) == 6


def test_spending_follows_income():
    X = make_credit()[0]
    assert abs(np.corrcoef(X["income"], X["spending"])[0, 1] - 0.95) < 0.005
