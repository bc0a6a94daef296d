"""A small tree that imitates a model."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import r2_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from cuexplain.core.batching import allocate_result, batches, interruptibly, progress
from cuexplain.core.device import manages_device, to_host
from cuexplain.core.errors import InputError, check_count
from cuexplain.data.columns import positions_in
from cuexplain.data.frames import make_frame
from cuexplain.data.rows import is_unordered, whole_table
from cuexplain.data.schema import Field
from cuexplain.explain.mixer import Mixer
from cuexplain.importance.scoring import sklearn_seed
from cuexplain.models.predictor import Predictor

_CATEGORIES_TRIED = 64  # of one column, commonest first


@dataclass(frozen=True)
class Rule:
    """One leaf of a surrogate tree. ``str(rule)`` is an IF-THEN sentence.

    Attributes
    ----------
    conditions : tuple of str
        The conditions that lead to the leaf, in words.
    prediction : object
        The label or number that the leaf predicts.
    coverage : float
        The share of all rows that meet the conditions.
    """

    conditions: tuple[str, ...]
    prediction: Any
    coverage: float

    def __str__(self) -> str:
        value = f"{self.prediction:.4g}" if isinstance(self.prediction, float) else self.prediction
        premise = " AND ".join(self.conditions) or "always"
        return f"IF {premise} THEN {value} ({self.coverage:.1%} of rows)"


@dataclass(frozen=True, repr=False)
class Surrogate:
    """A small tree that imitates a model, as a list of rules.

    Attributes
    ----------
    rules : list of Rule
        Every row meets exactly one. Those that cover most rows come first.
    fidelity : float
        How well the rules match the model, not the truth, on rows that they were not fitted to.
    metric : str
        ``"agreement"``, the share of equal labels, or ``"R²"``.
    baseline_fidelity : float
        The fidelity of always giving one answer. With a rare class it is already high.
    scale : str
        What the rules predict, such as ``"probability of 'repaid'"``.
    """

    rules: list[Rule]
    fidelity: float
    metric: str
    baseline_fidelity: float
    scale: str = "model output"

    def to_frame(self, library: str | None = None) -> Any:
        """Convert the rules to a data frame.

        Parameters
        ----------
        library : str, optional
            ``"pandas"``, ``"polars"``, ``"pyarrow"`` or ``"cudf"``. By default, the first
            installed.

        Returns
        -------
        data frame
            A row for each ``rule``, with its ``prediction`` and ``coverage``.
        """
        columns = {
            "rule": [" AND ".join(rule.conditions) for rule in self.rules],
            "prediction": [rule.prediction for rule in self.rules],
            "coverage": [rule.coverage for rule in self.rules],
        }
        return make_frame(columns, library)

    def __repr__(self) -> str:
        head = (
            f"Surrogate({len(self.rules)} rules for {self.scale}, held-out {self.metric} "
            f"{self.fidelity:.3f}; a constant has {self.baseline_fidelity:.3f})"
        )
        return "\n  ".join([head, *map(str, self.rules)])


@dataclass(frozen=True)
class _Input:
    """What the tree splits on: a column's rank among ``values``, or whether it is one category."""

    column: int
    name: str
    field: Field
    values: np.ndarray
    has_missing: bool = False


@manages_device
def surrogate_tree(
    model: Any,
    X: Any,
    max_depth: int = 4,
    *,
    response: str = "auto",
    test_size: float = 0.25,
    random_state: int | None = 0,
    is_gpu_model: bool | None = None,
    device: str = "auto",
    n_jobs: int | None = None,
    silent: bool = False,
) -> Surrogate:
    """Fit a small tree to a model's predictions, and measure how faithful it is.

    Parameters
    ----------
    model : object
        A fitted estimator or booster, a torch module, or a function of rows.
    X : table
        The rows on which to imitate the model.
    max_depth : int, default=4
        The greatest depth of the tree.
    response : {"auto", "probability", "raw"}, default="auto"
        ``"auto"`` imitates ``predict``: a classifier's labels, else numbers. ``"probability"`` and
        ``"raw"`` imitate those numbers, for the positive class if there are two.
    test_size : float, default=0.25
        The share of rows that are held out to measure fidelity.
    random_state : int or None, default=0
        The seed.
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
    Surrogate
        The tree's ``.rules``, and their ``.fidelity`` on the held-out rows.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).integers(0, 10, size=(200, 2))
    >>> surrogate = cuexplain.surrogate_tree(lambda X: 10.0 * (X[:, 0] > 4), X, max_depth=1)
    >>> len(surrogate.rules), round(surrogate.fidelity, 3)
    (2, 1.0)
    """
    table, depth = whole_table(X), check_count("max_depth", max_depth)
    if not isinstance(test_size, numbers.Real) or not 0 < float(test_size) < 1:
        raise InputError(f"test_size must be between 0 and 1, not {test_size!r}.")
    n_held, seed = max(2, round(float(test_size) * table.n_rows)), sklearn_seed(random_state)
    if n_held >= table.n_rows:
        raise InputError(f"{table.n_rows} rows are too few to hold some out. Pass more.")
    predictor = Predictor(model, response, is_gpu_model, table)
    adapter = predictor.model
    features = adapter.features(table, what="X")
    table, classes = features.align(table).table, list(adapter.decisions or ())
    mixer = Mixer(predictor, table, device, n_jobs).for_job(table.n_rows)
    gives_labels = predictor.gives_labels or bool(
        classes and response == "auto" and not adapter.bound_method
    )
    if gives_labels:
        decide = mixer.predictor.decide
        mixer = mixer.calling(lambda rows: _codes(decide(rows), classes))
    matrix = allocate_result((table.n_rows, table.n_columns), advice="Pass a sample of the rows.")
    outputs = []
    with progress(table.n_rows, silent) as advance:
        for part in batches(table.n_rows, mixer.batch_rows):
            encoded = mixer.encode(table.rows(part))
            outputs.append(to_host(mixer.predict(encoded, advance)))
            matrix[part] = to_host(encoded)
    target = np.concatenate(outputs)
    output = predictor.output(target.shape[1]).positive()
    target = target[:, -1] if output.count == 1 else target

    labels = features.labels
    inputs, design = _design(matrix, labels, mixer.schema.fields)
    held, fitted = np.split(np.random.default_rng(seed).permutation(len(design)), [n_held])
    kind = DecisionTreeClassifier if gives_labels else DecisionTreeRegressor
    # scikit-learn stops at a fixed least impurity, so numbers go in on a standard scale.
    centre, unit = (0, 1) if gives_labels else (target.mean(axis=0), target.std(axis=0).max() or 1)
    tree = kind(max_depth=depth, random_state=seed)
    interruptibly(tree.fit, design[fitted], (target[fitted] - centre) / unit)
    imitated, wanted = tree.predict(design[held]) * unit + centre, target[held]
    answers = tree.tree_.value
    if gives_labels:
        answers = tree.classes_[answers[:, 0].argmax(axis=1)].astype(np.intp)
        scores = np.mean(imitated == wanted), "agreement", np.mean(answers[0] == wanted)
        predictions = [classes[answer] for answer in answers]
    else:
        scores = r2_score(wanted, imitated), "R²", 0.0
        values = answers[:, :, 0] * unit + centre
        predictions = (values[:, 0] if target.ndim == 1 else values).tolist()
    shares = np.asarray(tree.decision_path(design).sum(axis=0)).ravel() / len(design)
    rules = [
        Rule(conditions, predictions[leaf], float(shares[leaf]))
        for leaf, conditions in _leaves(tree.tree_, inputs, _is_settled(tree.tree_, answers))
    ]
    rules.sort(key=lambda rule: -rule.coverage)
    scale = "class label" if gives_labels else output.scale
    return Surrogate(rules, float(scores[0]), scores[1], float(scores[2]), scale)


def _codes(labels: np.ndarray, classes: list[Any]) -> np.ndarray:
    """Each label's position in ``classes``, to which any new label is added."""
    if labels.ndim > 1:
        raise InputError(
            "The model gives several labels for a row. Pass a function that gives one."
        )
    classes += [label for label in dict.fromkeys(labels.tolist()) if label not in classes]
    return positions_in(labels, classes)[:, None]


def _design(
    matrix: np.ndarray, labels: list[str], fields: tuple[Field, ...]
) -> tuple[list[_Input], np.ndarray]:
    """Ranks stand in for numbers, which scikit-learn would round to float32."""
    inputs, columns = [], []
    for at, (name, field) in enumerate(zip(labels, fields, strict=True)):
        values, ranks, counts = np.unique(matrix[:, at], return_inverse=True, return_counts=True)
        if is_unordered(field):
            for level in np.argsort(-counts, kind="stable")[:_CATEGORIES_TRIED]:
                inputs.append(_Input(at, name, field, values[[level]]))
                columns.append(ranks == level)
        else:
            is_missing = np.isnan(matrix[:, at])
            inputs.append(_Input(at, name, field, values[values == values], bool(is_missing.any())))
            columns.append(np.where(is_missing, np.nan, ranks).astype(np.float32))
    return inputs, np.array(columns, np.float32).T


def _is_settled(tree: Any, answers: np.ndarray) -> np.ndarray:
    """The nodes below which every leaf gives one answer, so that further conditions are idle."""
    left, right, answers = (
        tree.children_left,
        tree.children_right,
        answers.reshape(len(answers), -1),
    )
    is_alike = (abs(answers[left] - answers) + abs(answers[right] - answers)).max(axis=1) < 1e-9
    is_settled = left < 0
    for _ in range(tree.max_depth):
        is_settled |= is_alike & is_settled[left] & is_settled[right]
    return is_settled


def _leaves(
    tree: Any, inputs: list[_Input], is_settled: np.ndarray
) -> list[tuple[int, tuple[str, ...]]]:
    """Each leaf with its conditions. A path holds, by input, the ranks in (low, high] and
    whether missing values get through."""
    leaves = []
    pending: list[tuple[int, dict[int, tuple[float, float, bool]]]] = [(0, {})]
    while pending:
        node, path = pending.pop()
        if is_settled[node]:
            known = {inputs[at].column for at in path if _is_chosen(inputs[at], path[at][0])}
            conditions = (
                _in_words(inputs[at], *bounds)
                for at, bounds in path.items()
                if inputs[at].column not in known or _is_chosen(inputs[at], bounds[0])
            )
            leaves.append((node, tuple(conditions)))
            continue
        at, cut, missing_left = (
            tree.feature[node],
            tree.threshold[node],
            tree.missing_go_to_left[node],
        )
        low, high, missing = path.get(at, (-np.inf, np.inf, inputs[at].has_missing))
        left = low, min(high, cut), bool(missing and missing_left)
        right = max(low, cut), high, bool(missing and not missing_left)
        pending.append((tree.children_right[node], {**path, at: right}))
        pending.append((tree.children_left[node], {**path, at: left}))
    return leaves


def _is_chosen(source: _Input, low: float) -> bool:
    return is_unordered(source.field) and low > 0


def _in_words(source: _Input, low: float, high: float, missing: bool) -> str:
    name = source.name
    if is_unordered(source.field):
        value = source.field.value(source.values[0])
        return f"{name} is {'' if low > 0 else 'not '}{'missing' if value is None else repr(value)}"
    if low >= high:
        return f"{name} is missing"
    if np.isinf(low) and np.isinf(high):
        return f"{name} is not missing"
    if np.isinf(high):
        text = f"{name} > {_cut(source, low)}"
    else:
        text = f"{'' if np.isinf(low) else f'{_cut(source, low)} < '}{name} <= {_cut(source, high)}"
    return f"({text} or missing)" if missing else text


def _cut(source: _Input, rank: float) -> str:
    """The shortest number that divides the rows just as the tree does."""
    below, above = source.values[int(rank) : int(rank) + 2].tolist()
    if source.field.kind == "float":
        for digits in range(1, 17):
            if below <= (short := float(f"{below / 2 + above / 2:.{digits}g}")) < above:
                return repr(short)
    return str(source.field.value(below))
