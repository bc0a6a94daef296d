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
    """Measure how far the score falls when a feature's values are shuffled among the rows.

    Parameters
    ----------
    model : object
        A fitted estimator or booster, a torch module, or a function of rows.
    X : table
        Rows that the model was not trained on.
    y : array of shape (rows,)
        Their targets.
    scoring : str or callable, optional
        A scikit-learn scorer or its name, or a function ``(model, X, y) -> score``; higher is
        better. By default the model's ``score``.
    n_repeats : int, default=5
        How many times each feature is shuffled.
    groups : dict, optional
        ``{"name": [columns]}``: columns that are shuffled together, and reported as one.
    sample_weight : array of shape (rows,), optional
        A weight for each row in the score.
    random_state : int, RandomState or None, default=0
        A seed gives the shuffles that scikit-learn makes with it.
    is_gpu_model : bool, optional
        Whether the model takes GPU arrays. By default, inferred from the model and the data.
    device : str, default="auto"
        Where to compute: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    n_jobs : int, optional
        The number of CPU threads. By default, one for each core.
    silent : bool, default=False
        Whether to hide the progress bar.

    Returns
    -------
    Importance
        The fall in score, as ``.importances_mean``, ``.importances_std`` and ``.importances``.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> result = cuexplain.permutation_importance(lambda X: X[:, 0], X, X[:, 0], scoring="r2")
    >>> result.importances_mean > 0.1
    array([ True, False])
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
    rows = None if mixer.device.is_gpu else shuffled.readable_rows(scorer, table, n_jobs)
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
