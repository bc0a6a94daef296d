"""Drop-column importance."""

from __future__ import annotations

import copy
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from cuexplain.core.batching import progress, thread_count
from cuexplain.core.errors import UnsupportedModelError
from cuexplain.data.features import Features
from cuexplain.data.players import Groups
from cuexplain.data.rows import per_row, whole_table
from cuexplain.data.table import FrameTable, SparseTable, Table
from cuexplain.importance.result import Importance
from cuexplain.importance.scoring import Scoring, check_scoring, sklearn_seed
from cuexplain.models.libraries import is_a
from cuexplain.models.predictor import Predictor

# Parameters that name or number columns, and so would fail or slip if one were taken out.
_BY_COLUMN = (
    *("cat_features", "categorical_feature", "categorical_features", "categories"),
    *("feature_types", "feature_weights", "ignored_features", "text_features"),
    *("interaction_constraints", "interaction_cst", "monotone_constraints", "monotonic_cst"),
)


def drop_column_importance(
    estimator: Any,
    X_train: Any,
    y_train: Any,
    X_test: Any,
    y_test: Any,
    *,
    scoring: Any = None,
    groups: Groups = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    silent: bool = False,
) -> Importance:
    """Measure how far the test score falls when the model is trained again without a feature.

    Parameters
    ----------
    estimator : estimator
        Anything that scikit-learn can clone and fit. It is not changed. If its parameters refer to
        columns, as a ``ColumnTransformer``'s do, a feature is held constant, not taken out.
    X_train, X_test : table
        The rows to fit on, and the rows to score on.
    y_train, y_test : array of shape (rows,)
        Their targets.
    scoring : str or callable, optional
        A scikit-learn scorer or its name, or a function ``(model, X, y) -> score``; higher is
        better. By default the estimator's ``score``.
    groups : dict, optional
        ``{"name": [columns]}``: columns that count as one feature.
    random_state : int or None, default=0
        Given to every part of the estimator that has no seed, so that all fits share one.
    n_jobs : int, optional
        How many processes fit at once. By default, one for each core.
    silent : bool, default=False
        Whether to hide the progress bar.

    Returns
    -------
    Importance
        The fall in score as ``.importances_mean``, and the full model's ``.baseline_score``.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> from sklearn.linear_model import Ridge
    >>> X, X_test = np.random.default_rng(0).normal(size=(2, 50, 2))
    >>> y, y_test = X[:, 0], X_test[:, 0]
    >>> result = cuexplain.drop_column_importance(Ridge(), X, y, X_test, y_test, n_jobs=1)
    >>> result.importances_mean > 0.1
    array([ True, False])
    """
    train, test = whole_table(X_train, "X_train"), whole_table(X_test, "X_test")
    features = Features(None, None, train, groups=groups, what="X_train")
    test, players = features.align(test, "X_test").table, features.players
    targets = per_row(y_train, train.n_rows, "y_train"), per_row(y_test, test.n_rows, "y_test")
    if scoring is not None:
        check_scoring(scoring)
    template = _seeded_clone(estimator, sklearn_seed(random_state))
    keeps_columns = len(players) == 1 or _refers_to_columns(template)
    fits = (
        delayed(_score_without)(
            template, (train, test), targets, scoring, players.of_column == player, keeps_columns
        )
        for player in range(-1, len(players))
    )
    workers = 1 if train.device.is_gpu else min(thread_count(n_jobs), len(players) + 1)
    scores = []
    with progress(len(players) + 1, silent, "fits") as advance:
        for score, name in Parallel(workers, return_as="generator")(fits):
            scores.append(score)
            scale = f"fall in {name}"
            advance(1)
    falls = train.device.put(scores[0] - np.array(scores[1:]))
    return Importance(
        "drop-column importance", scale, players.names, falls, baseline_score=scores[0]
    )


def _seeded_clone(estimator: Any, seed: int) -> Any:
    if isinstance(estimator, type):
        raise UnsupportedModelError(f"Pass an instance, {estimator.__name__}(), not the class.")
    if not (hasattr(estimator, "fit") and hasattr(estimator, "get_params")):
        raise UnsupportedModelError(
            f"A {type(estimator).__name__} cannot be trained again. Pass a scikit-learn style "
            "estimator, or use permutation_importance."
        )
    template = _clone(estimator)
    if template is estimator or any(is_a(v, "FrozenEstimator") for v in _parts(template)):
        raise UnsupportedModelError("A frozen estimator cannot be trained again. Unwrap it.")
    unseeded = {
        name: seed
        for name, value in template.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    return template.set_params(**unseeded) if unseeded else template


def _clone(estimator: Any) -> Any:
    try:
        return clone(estimator)
    except RuntimeError as error:
        if not any(is_a(part, "CatBoost") for part in _parts(estimator)):
            raise UnsupportedModelError(f"{error}. Use permutation_importance.") from error
    return copy.deepcopy(estimator)  # CatBoost copies lists such as cat_features, and clone objects


def _parts(estimator: Any) -> list[Any]:
    return [estimator, *estimator.get_params().values()]


def _refers_to_columns(estimator: Any) -> bool:
    if any(is_a(part, "ColumnTransformer", "FunctionTransformer") for part in _parts(estimator)):
        return True
    return any(
        name.rpartition("__")[2] in _BY_COLUMN
        and value is not None
        and not (isinstance(value, str) and value in ("auto", "from_dtype", "pairwise"))
        for name, value in estimator.get_params().items()
    )


def _score_without(
    template: Any,
    tables: tuple[Table, Table],
    targets: tuple[np.ndarray, np.ndarray],
    scoring: Any,
    is_dropped: np.ndarray,
    keeps_columns: bool,
) -> tuple[float, str]:
    if keeps_columns:
        columns = np.flatnonzero(is_dropped).tolist()
        train, test = (_held_constant(table, tables[0], columns) for table in tables)
    else:
        train, test = (table.select(np.flatnonzero(~is_dropped)).copy().native for table in tables)
    model = _clone(template)
    model.fit(train, targets[0])
    scorer = Scoring(Predictor(model), scoring, targets[1])
    return scorer.of_rows(test), scorer.name


def _held_constant(table: Table, train: Table, columns: list[int]) -> Any:
    """A copy in which every row has, in these columns, the first value known in training."""
    rows = table.copy().native
    if isinstance(table, SparseTable):
        rows.data[np.isin(rows.indices, columns)] = 0
        return rows
    for at in columns:
        column = train.column(at)
        is_known = column.values == column.values if column.levels is None else column.values >= 0
        first = int(is_known.argmax())
        if not isinstance(train, FrameTable):
            rows[:, at] = train.native[first, at]
            continue
        constant = train.frame.get_column(train.keys[at])[np.full(table.n_rows, first)]
        rows = nw.from_native(rows, eager_only=True).with_columns(constant).to_native()
    return rows
