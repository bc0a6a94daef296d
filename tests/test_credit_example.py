import numpy as np

from examples import credit
from examples.credit_data import make_credit


def test_every_method_finds_the_known_mechanism(capsys):
    credit.main()  # it asserts each finding
    assert "== Counterfactuals" in capsys.readouterr().out


def test_spending_follows_income():
    X = make_credit()[0]
    assert abs(np.corrcoef(X["income"], X["spending"])[0, 1] - 0.95) < 0.005
