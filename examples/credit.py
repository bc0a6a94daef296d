"""A lender's model, from training to the files that its review needs. The loans are synthetic.

Run it from the repository's root with ``python -m examples.credit [FOLDER]``. It writes six
pictures, the declined applicants' reason codes and a validation report.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import cuexplain
from cuexplain import plots

if __package__:
    from examples.credit_data import make_applications
else:  # run as a file
    from credit_data import make_applications

LEAST_CHANCE = 0.65  # of repayment, for a loan to be approved
CODES = {
    "income": ("R01", "Income is too low for the amount"),
    "amount": ("R01", "Income is too low for the amount"),
    "utilization": ("R02", "Too much of the available credit is in use"),
    "late_payments": ("R03", "Recent late payments"),
    "account_age": ("R04", "Credit history is too short"),
    "employment": ("R05", "Length of employment"),
    "home": ("R06", "Housing status"),
}


def train(estimator: Any, X: pd.DataFrame, y: pd.Series) -> Any:
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    encoder = OneHotEncoder(sparse_output=False), ["employment", "home"]
    columns = make_column_transformer(encoder, remainder=numbers)
    return make_pipeline(columns, estimator).fit(X, y)


def main(folder: Path = Path("credit-review"), n_rows: int = 12_000) -> None:
    folder.mkdir(exist_ok=True)

    def save(name: str, ax: Any) -> None:
        ax.figure.savefig(folder / f"{name}.png", dpi=120)
        plt.close(ax.figure)

    # The region is no input of the model. It is kept to compare groups.
    X = make_applications(n_rows)
    y, region = X.pop("outcome"), X.pop("region")
    old, new = X[: n_rows * 2 // 3], X[n_rows * 2 // 3 :]
    boosted = GradientBoostingClassifier(n_estimators=80, min_samples_leaf=30, random_state=0)
    model = train(boosted, old, y[old.index])

    # 1. What drives the model? The values are of the table's own columns, not the encoded ones.
    background = cuexplain.sample(old, 100)
    explainer = cuexplain.TreeExplainer(model, background)
    e = explainer(new)
    print(e.summary(), end="\n\n")
    save("1-drivers", plots.beeswarm(e, show=False))
    save("2-interaction", plots.scatter(e[:, "utilization"], color=e, show=False))

    # 2. Whom does it decline, and for which reasons?
    pipeline = cuexplain.ExplanationPipeline(
        explainer, labels=["decline", "approve"], threshold=LEAST_CHANCE, codes=CODES
    )
    decisions = pipeline.reason_codes(new, top=3)
    declined = decisions[decisions["decision"] == "decline"]
    declined.to_csv(folder / "declined.csv", index_label="id")
    print(f"{len(declined):,} of {len(new):,} are declined, first of all for:")
    print(declined["wording_1"].value_counts().to_string(header=False), end="\n\n")

    # 3. What can one of them do about it, in round steps and with two changes at most?
    who = (declined["score"] - 0.5).abs().idxmin()
    print(who, pipeline.explain(new.loc[[who]], audience="business", top=2)[0]["summary"])
    save("3-applicant", plots.waterfall(e[new.index.get_loc(who)], title=who, show=False))
    advice = cuexplain.CounterfactualExplainer(
        model,
        old,
        immutable=["late_payments", "account_age", "employment", "home"],
        directions={"amount": "decrease", "utilization": "decrease", "income": "increase"},
        steps={"amount": 500, "utilization": 0.05, "income": 1000},
        costs={"income": 3},
        max_changes=2,
    )
    print(advice(new.loc[[who]], target=(LEAST_CHANCE, 1), k=2)[0], end="\n\n")

    # 4. Do the regions fare alike? Income carries a gap that the model was never told of.
    gap = cuexplain.group_differences(e, by=region[new.index])
    print(gap, end="\n\n")
    save("4-regions", plots.differences(gap, show=False))

    # 5. Where would a plain logistic regression decide otherwise?
    challenger = train(LogisticRegression(), old, y[old.index])
    second = cuexplain.LinearExplainer(challenger, background)(new)
    comparison = cuexplain.compare(e, second, names=("boosted", "logistic"))
    print(comparison, comparison.rows(3).to_string(), sep="\n", end="\n\n")
    save("5-challenger", plots.bar({"boosted": e, "logistic": second}, show=False))
    models = {"boosted": model, "logistic": challenger}
    curves = {name: cuexplain.partial_dependence(m, new, "income") for name, m in models.items()}
    save("6-income", plots.effect(curves, show=False))

    # 6. One file for the reviewer, in which the declined applicants can be looked up.
    path = cuexplain.report(
        e,
        folder / "report.html",
        model=model,
        y=y[new.index],
        by=region[new.index],
        reference=explainer(old),
        rows=declined.index,
        title="Personal loans: repayment model",
        notes={
            "Purpose": f"Approves loans with a {LEAST_CHANCE:.0%} chance of repayment or more.",
            "Data": f"Trained on {len(old):,} synthetic loans; reviewed on {len(new):,} others.",
        },
    )
    print(f"Open {path.resolve()}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:2]))
