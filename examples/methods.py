"""Every effect, importance and local method on loans whose mechanism is known.

Run it from the repository's root with ``python -m examples.methods``.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import cuexplain

if __package__:
    from examples.credit_data import make_credit
else:  # run as a file
    from credit_data import make_credit


def show(title: str, result: Any) -> Any:
    print(f"\n== {title}\n{result}")
    return result


def by_name(importance: Any) -> dict[str, float]:
    return dict(zip(importance.feature_names, importance.importances_mean, strict=True))


def effects(model: Any, X: pd.DataFrame) -> None:
    curves = cuexplain.partial_dependence(model, X, "utilization", kind="both", centered=True)
    show("Risk rises with utilization, but not equally for everyone", curves)
    rise = curves.individual[:, -1]
    assert curves.average[-1] > 0.25
    assert rise[X["late_payments"] == 2].mean() > rise[X["late_payments"] == 0].mean() + 0.15

    pair = cuexplain.partial_dependence(
        model, X, ("utilization", "late_payments"), grid=([0.15, 0.7], [0, 2]), response="raw"
    )
    show("Late payments weigh more at high utilization", pair.to_frame())
    (low_clean, low_late), (high_clean, high_late) = pair.average
    assert high_late - high_clean > low_late - low_clean + 0.5

    income, spending = (
        show(
            f"Accumulated local effects of {name}",
            cuexplain.accumulated_local_effects(model, X, name),
        )
        for name in ("income", "spending")
    )
    assert income.average[0] > 0 > income.average[-1]
    assert np.ptp(income.average) > 2 * np.ptp(spending.average)


def importance(train: tuple[Any, Any], test: tuple[Any, Any]) -> None:
    forest = RandomForestClassifier(40, random_state=0).fit(*train)
    impurity = by_name(show("Impurity overrates noise", cuexplain.impurity_importance(forest)))
    assert impurity["noise_continuous"] > max(0.08, 4 * impurity["noise_binary"])

    alone = cuexplain.permutation_importance(forest, *test, scoring="roc_auc")
    alone = by_name(show("Permutation on held-out rows does not", alone))
    assert abs(alone["noise_continuous"]) < 0.05 * alone["utilization"]

    groups = cuexplain.correlated_groups(train[0])
    assert groups == {"income + spending": ["income", "spending"]}
    together = cuexplain.permutation_importance(forest, *test, scoring="roc_auc", groups=groups)
    together = by_name(show("Correlated columns cover for each other", together))
    assert together["income + spending"] > max(alone["income"], alone["spending"])

    linear = make_pipeline(StandardScaler(), LogisticRegression())
    alone, together = (
        cuexplain.drop_column_importance(
            linear, *train, *test, scoring="roc_auc", groups=chosen, n_jobs=1
        )
        for chosen in (None, groups)
    )
    show("A refitted model makes do with spending when income is gone", alone)
    assert by_name(together)["income + spending"] > 3 * by_name(alone)["income"]

    odds = cuexplain.coefficients(linear.fit(*train), train[0]).to_frame().set_index("feature")
    odds = show("Odds ratios for one standard deviation", odds["odds_ratio"])
    assert odds["utilization"] > 1.5
    assert odds["income"] < 0.7
    assert 0.9 < odds["noise_continuous"] < 1.1


def surrogate(model: Any, X: pd.DataFrame) -> None:
    tree = show("A small tree that imitates the model", cuexplain.surrogate_tree(model, X, 3))
    assert tree.fidelity > max(0.8, tree.baseline_fidelity + 0.1)
    assert "noise" not in str(tree)


def local(model: Any, data: pd.DataFrame, X: pd.DataFrame) -> None:
    """Why one risky applicant is refused, and what would change that."""
    risk = model.predict_proba(X)[:, 1]
    applicant = X.iloc[[int(abs(risk - 0.8).argmin())]]
    show("One applicant", applicant.to_string())

    lime = cuexplain.LimeExplainer(model, data, nsamples=2000)(applicant)
    weights = np.reshape(lime.values[0], (X.shape[1], -1))[:, -1]
    weights = show(f"LIME, R² {np.ravel(lime.scores)[-1]:.2f}", pd.Series(weights, X.columns))
    assert weights.abs().idxmax() in ("utilization", "late_payments", "income")

    anchor = show("Anchor", cuexplain.AnchorExplainer(model, data, precision=0.9)(applicant)[0])
    assert anchor.covers(applicant).all()
    assert model.predict(X[anchor.covers(X)]).mean() > 0.85

    fixed = ["late_payments", "account_age", "noise_continuous", "noise_binary"]
    explainer = cuexplain.CounterfactualExplainer(
        model, data, immutable=fixed, directions={"income": "increase"}
    )
    changed = show("Counterfactuals", explainer(applicant, 0, k=2)[0]).rows
    assert len(changed) > 0
    assert not model.predict(changed).any()
    assert (changed[fixed].to_numpy() == applicant[fixed].to_numpy()).all()
    assert changed["income"].min() >= applicant["income"].item()


def main() -> None:
    X, y = make_credit(8000)
    train, test = (X[:5000], y[:5000]), (X[5000:], y[5000:])
    model = HistGradientBoostingClassifier(max_iter=60, max_depth=3, random_state=0).fit(*train)
    effects(model, test[0])
    importance(train, test)
    surrogate(model, test[0])
    local(model, train[0], test[0])


if __name__ == "__main__":
    main()
