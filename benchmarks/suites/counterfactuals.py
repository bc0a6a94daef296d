"""Counterfactuals against dice-ml's default method: time, distance and validity."""

from __future__ import annotations

import contextlib
import importlib.util
import io
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, timed
from examples.credit_data import make_credit

PEER = "dice-ml, random"


def ours(model: Any, X: pd.DataFrame, asked: pd.DataFrame, k: int) -> list[Any]:
    return cuexplain.CounterfactualExplainer(model, X, device="cpu", n_jobs=1)(asked, 0, k)


def theirs(model: Any, X: pd.DataFrame, y: np.ndarray, asked: pd.DataFrame, k: int) -> list[Any]:
    import dice_ml

    table = dice_ml.Data(dataframe=X.assign(y=y), continuous_features=list(X), outcome_name="y")
    dice = dice_ml.Dice(table, dice_ml.Model(model=model, backend="sklearn"))
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        found = dice.generate_counterfactuals(asked, total_CFs=k, desired_class=0, random_seed=0)
    tables = [
        e.final_cfs_df if e.final_cfs_df_sparse is None else e.final_cfs_df_sparse
        for e in found.cf_examples_list
    ]
    return [X[:0] if rows is None else rows[list(X)].astype(float) for rows in tables]


def quality(model: Any, X: pd.DataFrame, asked: pd.DataFrame, answers: list[Any]) -> tuple:
    """The mean distance of the answers, and how many of them the model accepts."""
    rows = pd.concat(answers)
    origins = np.repeat(asked.to_numpy(), list(map(len, answers)), axis=0)
    distances = (np.abs(rows.to_numpy() - origins) / X.std(ddof=0).to_numpy()).sum(axis=1)
    return float(distances.mean()), int((model.predict(rows) == 0).sum())


def cases(quick: bool) -> Iterator[tuple[str, Any, pd.DataFrame, np.ndarray]]:
    tables = {"credit": make_credit(500 if quick else 5000)}
    if not quick:
        values, score = data.synthetic(3000, 20)
        frame = pd.DataFrame(values.astype(np.float64)).add_prefix("x")
        tables["20 columns"] = frame, (score > 0).astype(np.int64)
    for name, (X, y) in tables.items():
        models = {
            "logistic regression": make_pipeline(StandardScaler(), LogisticRegression()),
            "forest of 100": RandomForestClassifier(100, random_state=0),
        }
        if importlib.util.find_spec("xgboost"):
            from xgboost import XGBClassifier

            models["XGBoost 100 x depth 6"] = XGBClassifier(n_estimators=100, max_depth=6, n_jobs=1)
        for kind, model in models.items():
            yield f"{kind}, {name}", model.fit(X, y), X, y


def run(quick: bool = False) -> Iterator[Result]:
    if not importlib.util.find_spec("dice_ml"):
        return
    for name, model, X, y in cases(quick):
        for k, n_rows in [(1, 2)] if quick else [(1, 5), (4, 2)]:
            asked = X[model.predict(X) == 1][:n_rows]
            ours(model, X, asked, k)  # compiles every search that these rows need
            our_time, results = timed(partial(ours, model, X, asked, k), budget=0.5)
            their_time, answers = timed(partial(theirs, model, X, y, asked, k), budget=0.5)
            our_distance, our_valid = quality(model, X, asked, [r.rows for r in results])
            their_distance, their_valid = quality(model, X, asked, answers)
            assert our_valid == k * n_rows, our_valid
            case = f"counterfactuals, {name}, {n_rows} rows, k = {k}"
            proved = sum(result.optimal for result in results)
            note = f"valid: {our_valid} against {their_valid}; {proved} of {n_rows} proved nearest"
            yield Result(case, PEER, our_time, their_time, target=5)
            yield Result(
                f"{case}: distance", PEER, our_distance, their_distance, 1, "deviations", note
            )
