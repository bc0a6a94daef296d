"""Draw the pictures in docs/images. Run ``python -m benchmarks.gallery``; needs the bench extra."""

from __future__ import annotations

import io
from pathlib import Path

import xgboost
from matplotlib import pyplot
from PIL import Image

import cuexplain
from benchmarks import data
from cuexplain import plots

FOLDER = Path(__file__).parents[1] / "docs" / "images"
# These follow from the interest rate, so a model that saw them would explain nothing.
LEAKS = ["installment", "balance", "paid_total", "paid_principal", "paid_interest", "loan_status"]


def main() -> None:
    X, y = data.loans()
    X = X.drop(columns=[*LEAKS, "paid_late_fees"])
    model = xgboost.XGBRegressor(
        n_estimators=80, max_depth=4, learning_rate=0.1, enable_categorical=True, n_jobs=1
    ).fit(X, y)
    explainer = cuexplain.TreeExplainer(model)
    e = explainer(X).replaced(scale="interest rate (%)")
    pairs = explainer(X[:1000], interactions=True).replaced(scale=e.scale)
    pictures = {
        "beeswarm": lambda: plots.beeswarm(e, show=False),
        "waterfall": lambda: plots.waterfall(e[3], show=False),
        "scatter": lambda: plots.scatter(
            e[:, "debt_to_income"], color=e[:, "term"], xmax="percentile(99)", show=False
        ),
        "force": lambda: plots.force(e[3], show=False),
        "heatmap": lambda: plots.heatmap(e, show=False),
        "interactions": lambda: plots.interactions(pairs, 8, show=False),
    }
    FOLDER.mkdir(exist_ok=True)
    for name, draw in pictures.items():
        picture = io.BytesIO()
        draw().figure.savefig(picture, dpi=110, bbox_inches="tight")
        pyplot.close()
        # A palette makes each file about a third of the size.
        small = Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        small.save(FOLDER / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()
