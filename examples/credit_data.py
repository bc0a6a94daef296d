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
