"""Synthetic loans whose risk of default follows a known formula."""

from __future__ import annotations

import numpy as np
import pandas as pd


def make_credit(n_rows: int = 5000, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table of applicants and whether each one defaulted (1) or not (0).

    Risk rises with ``utilization`` and ``late_payments``, which amplify each other, and
    falls with ``income`` (in thousands) and ``account_age`` (in years). ``spending`` has a
    correlation of 0.95 with income but no effect, and the two noise columns have neither.
    """
    rng = np.random.default_rng(seed)
    utilization = rng.beta(2.0, 2.5, n_rows)
    late_payments = rng.poisson(0.9, n_rows)
    wealth = rng.standard_normal(n_rows)
    habit = 0.95 * wealth + np.sqrt(1 - 0.95**2) * rng.standard_normal(n_rows)
    account_age = rng.gamma(3.0, 2.5, n_rows)
    log_odds = (
        -2.4
        + 2.5 * utilization
        + 0.15 * late_payments
        + 1.8 * utilization * late_payments
        - 0.9 * wealth
        - 0.12 * (account_age - 2.5)
    )
    table = pd.DataFrame(
        {
            "utilization": utilization,
            "late_payments": late_payments,
            "income": np.maximum(60 + 15 * wealth, 5.0),
            "account_age": account_age,
            "spending": np.maximum(30 + 7 * habit, 1.0),
            "noise_continuous": rng.standard_normal(n_rows),
            "noise_binary": rng.integers(0, 2, n_rows),
        }
    )
    defaulted = rng.random(n_rows) < 1 / (1 + np.exp(-log_odds))
    return table, defaulted.astype(np.int64)


def make_applications(n_rows: int = 12_000, seed: int = 0) -> pd.DataFrame:
    """Return applications by id, with the kinds of column and the gaps that a lender's table has.

    ``outcome`` follows :func:`make_credit`, with more defaults among large loans and those
    who rent. ``region`` has no effect of its own, but incomes are lower in the south.
    """
    table, defaulted = make_credit(n_rows, seed)
    rng = np.random.default_rng([seed, 1])
    income = (table["income"] * 1000).round(-2)
    amount = np.clip(rng.lognormal(9.4, 0.55, n_rows), 2000, 40_000).round(-2)
    home = rng.choice(["mortgage", "own", "rent"], n_rows, p=[0.45, 0.15, 0.4])
    strain = 0.25 * np.clip(amount / income - 0.15, 0, 1) + 0.05 * (home == "rent")
    is_default = (defaulted == 1) & (rng.random(n_rows) < 0.55) | (rng.random(n_rows) < strain)
    tenures = ["under 1 year", "1 to 3 years", "4 to 9 years", "10 years or more"]
    tenure = np.digitize(table["account_age"] + rng.normal(0, 3, n_rows), [3, 6, 11])
    columns = {
        "income": income.where(rng.random(n_rows) > 0.06),
        "amount": amount,
        "utilization": table["utilization"].round(2),
        "late_payments": table["late_payments"],
        "account_age": table["account_age"].round(1),
        "employment": pd.Categorical.from_codes(tenure, tenures, ordered=True),
        "home": home,
        "region": np.where(income + rng.normal(0, 30_000, n_rows) > 58_000, "north", "south"),
        "outcome": np.where(is_default, "default", "repaid"),
    }
    return pd.DataFrame(columns).set_axis([f"A-{100_000 + row}" for row in range(n_rows)])
