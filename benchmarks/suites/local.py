"""LIME against ``lime``, and anchors against ``anchor-exp``: time, model rows and quality."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import cuexplain
from benchmarks import data
from benchmarks.harness import Result, timed
from examples.credit_data import make_credit


class Counted:
    def __init__(self, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self.function, self.rows, self.calls = function, 0, 0

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        self.rows, self.calls = self.rows + len(rows), self.calls + 1
        return self.function(rows)


def our_lime(model: Any, X: np.ndarray, rows: np.ndarray, bins: bool) -> np.ndarray:
    form = "quartile" if bins else None
    explainer = cuexplain.LimeExplainer(model, X, discretize=form, device="cpu", n_jobs=1)
    return explainer.slopes(rows).values


def their_lime(model: Any, X: np.ndarray, rows: np.ndarray, bins: bool) -> np.ndarray:
    from lime.lime_tabular import LimeTabularExplainer

    explainer = LimeTabularExplainer(
        X,
        mode="regression",
        discretize_continuous=bins,
        sample_around_instance=True,
        feature_selection="none",  # its fastest setting, and what ours does by default
        random_state=0,
    )
    found = [explainer.explain_instance(row, model, num_features=len(row)) for row in rows]
    weights = np.array([[weight for _, weight in sorted(one.as_map()[1])] for one in found])
    return weights if bins else weights / X.std(axis=0)


def run_lime(quick: bool) -> Iterator[Result]:
    X = data.synthetic(2000, 20)[0].astype(np.float64)
    strengths = 1 / (1 + np.arange(20))

    def model(rows: np.ndarray) -> np.ndarray:
        return np.tanh(rows @ strengths / 2)

    for bins in (False, True):
        for n_rows in (1, 3 if quick else 50):
            our_lime(model, X, X[:1], bins)  # compiles
            our_time, ours = timed(partial(our_lime, model, X, X[:n_rows], bins), 0.3)
            their_time, theirs = timed(partial(their_lime, model, X, X[:n_rows], bins), 0.3)
            gap = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
            assert gap < 0.2, gap
            form = "quartile bins" if bins else "slopes"
            case = f"LIME, {form}, {n_rows} x 20, 5,000 samples"
            yield Result(case, "lime", our_time, their_time, 5, note=f"weights differ by {gap:.0%}")


def our_anchors(model: Any, X: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Each rule as its (low, high) limits for every column."""
    boxes = []
    for anchor in cuexplain.AnchorExplainer(model, X, device="cpu", n_jobs=1)(rows):
        boxes.append(np.tile([-np.inf, np.inf], (X.shape[1], 1)))
        for condition in anchor.conditions:
            boxes[-1][condition.position] = condition.low, condition.high
    return boxes


def their_anchors(model: Any, X: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    from anchor.anchor_base import AnchorBaseBeam
    from anchor.anchor_tabular import AnchorTabularExplainer

    np.random.seed(0)  # noqa: NPY002 (it draws from the global generator)
    explainer = AnchorTabularExplainer(["0", "1"], [f"x{c}" for c in range(X.shape[1])], X)
    boxes = []
    for row in rows:  # explain_instance with its defaults, short of rounding the rule into text
        sample, conditions = explainer.get_sample_fn(row, model)
        found = AnchorBaseBeam.anchor_beam(
            sample, delta=0.1, epsilon=0.15, batch_size=100, desired_confidence=0.95
        )
        box = np.tile([-np.inf, np.inf], (X.shape[1], 1))
        for column, side, place in (conditions[chosen] for chosen in found["feature"]):
            edge = explainer.disc.maxs[column][place]
            if side == "leq":
                box[column, 1] = min(box[column, 1], edge)
            else:
                box[column, 0] = max(box[column, 0], np.nextafter(edge, np.inf))
        boxes.append(box)
    return boxes


def judge(model: Any, X: np.ndarray, row: np.ndarray, box: np.ndarray) -> tuple[float, float]:
    """A rule's coverage, and its precision on new samples drawn as both libraries draw them."""
    rng = np.random.default_rng(1)
    meets = (box[:, 0] <= X) & (box[:, 1] >= X)
    chosen = rng.integers(len(X), size=10_000)
    samples = X[chosen]
    for column in np.flatnonzero(~meets.all(axis=0)):
        broken, allowed = ~meets[chosen, column], X[meets[:, column], column]
        samples[broken, column] = rng.choice(
            allowed if len(allowed) else row[[column]], broken.sum()
        )
    return meets.all(axis=1).mean(), np.mean(model(samples) == model(row[None]))


def run_anchors(quick: bool) -> Iterator[Result]:
    credit, defaulted = make_credit(5000)
    wide, amount = data.synthetic(5000, 20)
    forest = RandomForestClassifier(30, max_depth=8, random_state=0)
    cases = [
        ("credit, logistic", LogisticRegression(max_iter=2000), credit.to_numpy(), defaulted, 30),
        ("credit, forest", forest, credit.to_numpy(), defaulted, 30),
        ("20 columns, forest", forest, wide.astype(np.float64), amount > 0, 10),
    ]
    for name, estimator, X, y, n_rows in cases[:1] if quick else cases:
        model, rows = estimator.fit(X, y.astype(int)).predict, X[: 3 if quick else n_rows]
        our_anchors(model, X, rows[:1])
        figures = []
        for explain in (our_anchors, their_anchors):
            counted = Counted(model)
            seconds, boxes = timed(partial(explain, counted, X, rows), most=1)
            judged = np.array([judge(model, X, *pair) for pair in zip(rows, boxes, strict=True)])
            coverage, precision = judged.T
            missed = 100 * np.mean(precision < 0.95)
            figures.append((seconds, counted.rows / len(rows), coverage.mean(), missed))
        seconds, model_rows, coverages, missed = zip(*figures, strict=True)
        case, note = f"anchors, {name}, {len(rows)} rows", "coverage {:.3f} against {:.3f}"
        result = partial(Result, peer="anchor-exp")
        yield Result(case, "anchor-exp", *seconds, target=10)
        yield Result(f"{case}: model rows", "anchor-exp", *model_rows, unit="per row")
        yield result(
            f"{case}: rows left uncovered",
            ours=100 * (1 - coverages[0]),
            theirs=100 * (1 - coverages[1]),
            target=1,
            unit="%",
            note=note.format(*coverages),
        )
        yield Result(f"{case}: rules under 95% precision", "anchor-exp", *missed, unit="%")


def run(quick: bool = False) -> Iterator[Result]:
    if importlib.util.find_spec("lime"):
        yield from run_lime(quick)
        if importlib.util.find_spec("anchor"):
            yield from run_anchors(quick)


def run_gpu(quick: bool = False) -> Iterator[Result]:
    import cupy

    X = data.synthetic(2000, 20)[0]
    rows = slice(3 if quick else 1000)

    def explain(table: Any) -> np.ndarray:
        explainer = cuexplain.LimeExplainer(lambda z: z[:, 0] * z[:, 1] + z[:, 2], table)
        return explainer(table[rows]).to_host().values

    (our_time, ours), (cpu_time, on_cpu) = (
        timed(partial(explain, t)) for t in (cupy.asarray(X), X)
    )
    np.testing.assert_allclose(ours, on_cpu, atol=1e-4)
    yield Result(f"LIME, {len(ours):,} x 20, 5,000 samples", "cuexplain, CPU", our_time, cpu_time)
