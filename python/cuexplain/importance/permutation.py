"""Permutation importance."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.batching import allocate_result, progress
from cuexplain.core.device import manages_device
from cuexplain.core.errors import check_count
from cuexplain.data.players import Groups
from cuexplain.data.rows import per_row, row_weights, whole_table
from cuexplain.explain.mixer import Mixer
from cuexplain.importance import shuffled
from cuexplain.importance.result import Importance
from cuexplain.importance.scoring import Scoring, sklearn_seed
from cuexplain.models.predictor import Predictor
from cuexplain.models.ranked import RankedRows


@manages_device
def permutation_importance(
    model: Any,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    n_repeats: int = 5,
    groups: Groups = None,
    sample_weight: Any = None,
    random_state: Any = 0,
    is_gpu_model: bool | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
    silent: bool = False,
) -> Importance:
    """How far the score falls when a feature's values are shuffled among the rows.

    Parameters
    ----------
    model
        A fitted estimator or booster, a torch module, or a function of rows.
    X, y
        Rows that the model was not trained on, and their targets.
    scoring
        A scikit-learn scorer or its name, or a function ``(model, X, y) -> score``; higher is
        better. By default the model's ``score``.
    groups
        ``{"name": [columns]}``: columns that are shuffled together, and reported as one.
    random_state
        A seed gives the shuffles that scikit-learn makes with it.

    Returns
    -------
    Importance
    """
    given = whole_table(X)
    predictor = Predictor(model, "auto", is_gpu_model, given)
    aligned = predictor.model.features(given, groups=groups, what="X").align(given)
    table, players = aligned.table, aligned.players
    weights = None if sample_weight is None else row_weights(sample_weight, table.n_rows)
    targets: Any = y if y is None and callable(scoring) else per_row(y, table.n_rows, "y")
    scorer = Scoring(predictor, scoring, targets, weights)
    orders = _orders(table.n_rows, check_count("n_repeats", n_repeats), random_state)
    mixer = Mixer(predictor, table, device, n_jobs)
    scores_of_model = None if mixer.device.is_gpu else scorer.scores
    rows = scores_of_model and RankedRows.of(scores_of_model, table, n_jobs)
    with progress(len(players) * n_repeats, silent, "shuffles") as advance:
        job = scorer, players.of_column, orders, advance
        if rows:
            outputs = shuffled.TreeOutputs(rows, scorer, table)
            baseline, scores = shuffled.scores_from_trees(outputs, *job)
        else:
            baseline, scores = shuffled.scores_from_calls(mixer, table, *job)
    falls, put = baseline - aligned.restore(scores), table.device.put
    return Importance(
        "permutation importance",
        f"fall in {scorer.name}",
        aligned.shown.names,
        put(falls.mean(axis=1)),
        put(falls.std(axis=1)),
        put(falls),
        baseline,
    )


def _orders(n_rows: int, n_repeats: int, random_state: Any) -> list[np.ndarray]:
    """Drawn as scikit-learn draws them, so that the two libraries agree number for number."""
    if not isinstance(random_state, np.random.RandomState):
        random_state = np.random.RandomState(sklearn_seed(random_state))
    rng = np.random.RandomState(random_state.randint(2**31))
    orders = allocate_result((n_repeats, n_rows), np.intp, advice="Use fewer rows or repeats.")
    step, latest = np.arange(n_rows), np.arange(n_rows)
    for order in orders:
        rng.shuffle(step)
        order[:] = latest = latest[step]
    return list(orders)
