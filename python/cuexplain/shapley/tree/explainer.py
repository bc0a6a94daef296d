"""The public class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuexplain.core.batching import (
    MIB,
    allocate_result,
    batches,
    check_n_jobs,
    progress,
    thread_count,
)
from cuexplain.core.device import CPU, Array, Device, choose_device, to_host
from cuexplain.core.errors import InputError, check_choice, check_count
from cuexplain.core.explanation import Explanation, public_expected_value, public_shape
from cuexplain.core.frames import make_frame
from cuexplain.core.memo import Memo
from cuexplain.core.players import Groups, Players, column_labels
from cuexplain.core.table import Table, default_names
from cuexplain.models.compiled import CompiledModel, result_device
from cuexplain.models.containers import open_rows
from cuexplain.models.libraries import match_model_columns
from cuexplain.models.readers import read_ensemble, unsupported
from cuexplain.models.trust import LiveCheck
from cuexplain.perturb.background import Background, as_background
from cuexplain.shapley.tree.engine import Engine
from cuexplain.shapley.tree.game import Game, Job
from cuexplain.shapley.tree.interventional import BackgroundGame, rank_background
from cuexplain.shapley.tree.outputs import choose_target, encode_labels
from cuexplain.shapley.tree.paths import PathGame

_PERTURBATIONS = ("auto", "interventional", "tree_path_dependent")
_SUMMARY_BYTES = 64 * MIB


@dataclass
class _Rows:
    """A caller's table, matched to the model."""

    given: Table
    ordered: Table  # in the model's column order
    offset: np.ndarray | None
    players: Players  # in the caller's order
    grouping: np.ndarray | None  # each model column's player, if there are groups
    places: np.ndarray | None  # of each such player in ``players``, if the order differs


class TreeExplainer:
    """Exact Shapley values of a tree ensemble.

    Parameters
    ----------
    model
        A fitted XGBoost, LightGBM, CatBoost, scikit-learn, cuML or Treelite tree model, a
        column-wise ``Pipeline`` that ends in one, or the path of a library's own model file.
    data, masker
        Background rows, all of which are used. Without them values are path-dependent: the
        training data's shares at each split stand for an unknown feature.
    model_output
        ``"raw"`` explains the margin. ``"probability"`` (also spelled ``"predict_proba"`` and
        ``"predict"``) and ``"log_loss"`` rescale it, and need a background.
    feature_perturbation
        ``"auto"`` is ``"interventional"`` with a background, else ``"tree_path_dependent"``.
    groups
        ``{"name": [columns]}`` makes columns act as one player. Positions are the model's.
    device
        ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    dtype
        ``"float32"`` or ``"float64"`` for the arithmetic inside a tree and for the result. By
        default the CPU uses float64 and CUDA float32, and the result is float64.
    memory_budget
        Bytes that a background's tables may take.

    Attributes
    ----------
    expected_value
        What values start from. For ``"log_loss"`` it depends on the label, so it is a function of it.
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        model_output: str = "raw",
        feature_perturbation: str = "auto",
        feature_names: Sequence[str] | None = None,
        *,
        groups: Groups = None,
        device: str = "auto",
        dtype: Any = None,
        n_jobs: int | None = None,
        masker: Any = None,
        memory_budget: int = 1024 * MIB,
        silent: bool = False,
    ) -> None:
        check_choice("feature_perturbation", feature_perturbation, _PERTURBATIONS)
        choose_device(device)
        self.model, self.model_output, self.groups = model, model_output, groups and dict(groups)
        self.device, self.dtype, self.n_jobs, self.silent = (
            device,
            _float_dtype(dtype),
            check_n_jobs(n_jobs),
            silent,
        )
        self.memory_budget = check_count("memory_budget", memory_budget, MIB)
        has_data = (
            data is not None or masker is not None
        ) and feature_perturbation != "tree_path_dependent"
        self.feature_perturbation = "interventional" if has_data else "tree_path_dependent"
        self.ensemble = ensemble = read_ensemble(model, allow_own_values=not (has_data or groups))
        self._target, self.scale = choose_target(ensemble, model_output)
        if not has_data:
            self._check_paths_suffice(feature_perturbation)

        self._compiled, self._live_check, self._games = (
            CompiledModel(ensemble),
            LiveCheck(ensemble),
            Memo(2),
        )
        self._players = Memo(2)
        self._names = ensemble.inputs.names
        if feature_names is not None:
            feature_names = column_labels(range(ensemble.inputs.n_columns), feature_names)  # type: ignore[arg-type]
        self.feature_names = feature_names
        self.background: Background | None = None
        if has_data:
            self._take_background(data, masker)
        can_group = not groups or self._names or feature_names or _are_positions(groups)
        grouping = (
            self._grouping(self._names or default_names(ensemble.inputs.n_columns))
            if can_group
            else None
        )
        game = self._game(grouping, None)
        self.expected_value: Any = self._expected_loss
        if model_output != "log_loss":
            self.expected_value = public_expected_value(self._base_values(game, None))
        if self.background is not None and isinstance(game, BackgroundGame):
            LiveCheck(ensemble)(
                self._ordered(self.background.table)[0], game.margins, game.magnitude, 1e-12
            )

    def _check_paths_suffice(self, feature_perturbation: str) -> None:
        if feature_perturbation == "interventional":
            reason = "feature_perturbation='interventional'"
        elif self._target is not None:
            reason = f"model_output={self.model_output!r}"
        elif not self.ensemble.has_cover:
            reason = "This model does not record how much data reached each node, so it"
        else:
            return
        raise InputError(f"{reason} needs background rows. Pass some training rows as data=.")

    def _take_background(self, data: Any, masker: Any) -> None:
        if type(data).__name__.endswith(("DMatrix", "Pool")):
            data = open_rows(data, self.ensemble, "The background")[0]
        self.background = as_background(data, masker)
        table, _ = self._ordered(self.background.table, "the background")
        self._names = self._names or table.names
        self._background_ranks = rank_background(self._compiled, table, self.n_jobs)

    def _ordered(self, table: Table, what: str = "X") -> tuple[Table, np.ndarray | None]:
        order = match_model_columns(table, self._names, self.ensemble.inputs.n_columns, what)
        return (table if order is None else table.select(order)), order

    def _grouping(self, names: Sequence[str]) -> np.ndarray | None:
        if not self.groups:
            return None
        members = [
            m
            for group in self.groups.values()
            for m in ([group] if isinstance(group, str) else group)
        ]
        if self._names and not self.feature_names:  # LightGBM stores "a b" as "a_b"
            spelled = {
                m.replace(" ", "_"): m for m in members if isinstance(m, str) and m not in names
            }
            names = [spelled.get(name, name) for name in names]
        return Players.of(self.feature_names or names, self.groups).of_column

    def _game(self, grouping: np.ndarray | None, rounds: int | None) -> Game:
        def build() -> Game:
            # One of a forest's probabilities follows from the others.
            is_derived = self.ensemble.sums_to_one and self._target is None and rounds is None
            trees = self._compiled.trees(grouping, rounds, is_derived)
            if self.background is None:
                return PathGame(self._compiled, trees)
            rows = (self._background_ranks, self.background.weights)
            return BackgroundGame(self._compiled, trees, *rows, self._target, self.memory_budget)

        return self._games.get((None if grouping is None else grouping.tobytes(), rounds), build)

    def _base_values(self, game: Game, y: np.ndarray | None) -> np.ndarray:
        base = game.base_values(y)
        return (
            np.append(base, 1 - base.sum())
            if game.trees.n_outputs < self.ensemble.n_outputs
            else base
        )

    def _expected_loss(self, y: Any) -> Any:
        labels = encode_labels(
            y,
            self.ensemble,
            np.size(y) // (1 if self.ensemble.classes else self.ensemble.n_outputs),
        )
        losses = self._game(None, None).base_values(labels)[:, 0]
        return losses if np.ndim(y) else float(losses[0])

    def _open(self, X: Any) -> _Rows:
        table, offset = open_rows(X, self.ensemble)
        if offset is not None and self.background is not None:
            raise InputError(
                "X carries its own base margin, which has no counterpart in a background. "
                "Pass the rows without it, or explain without data=."
            )
        ordered, order = self._ordered(table)

        def find_players() -> tuple[Players, np.ndarray | None, np.ndarray | None]:
            names = self.feature_names or ordered.names or self._names or ordered.labels
            ours = Players.of(names, self.groups)
            players, taken = ours.seen_from(order)
            return (
                players,
                ours.of_column if self.groups else None,
                None if taken is None else np.argsort(taken),
            )

        return _Rows(table, ordered, offset, *self._players.get(table.names, find_players))

    def _engine(self, rows: _Rows, rounds: int | None, interactions: bool, banzhaf: bool) -> Engine:
        if self.ensemble.own_values is not None:
            raise unsupported(
                self.model,
                "with splits that combine columns, only plain Shapley values are available",
            )
        game, n_rows = self._game(rows.grouping, rounds), rows.given.n_rows
        steps = game.row_steps(n_rows) * (4 if interactions else 1)
        device = self._compiled.choose_device(self.device, rows.given, steps, self.n_jobs)
        job = Job(n_rows, device, interactions, banzhaf, self.dtype, self.n_jobs)
        n_outputs = 1 if self.model_output == "log_loss" else self.ensemble.n_outputs
        return Engine(game, job, self._target, (len(rows.players), n_outputs), rows.places)

    def _labels(self, y: Any, rows: _Rows) -> np.ndarray | None:
        return (
            encode_labels(y, self.ensemble, rows.given.n_rows)
            if self.model_output == "log_loss"
            else None
        )

    def _values(
        self,
        rows: _Rows,
        y: np.ndarray | None,
        *,
        rounds: int | None = None,
        interactions: bool = False,
        banzhaf: bool = False,
        check: bool = True,
        silent: bool = False,
    ) -> Array:
        """With a row axis and an output axis, on the device of the caller's table."""
        if self.ensemble.own_values is not None and not (rounds or interactions or banzhaf):
            return self._own_values(rows)
        engine, n_rows = self._engine(rows, rounds, interactions, banzhaf), rows.given.n_rows
        shape = (n_rows, *engine.shape[:1] * interactions, *engine.shape)
        advice = (
            "Explain fewer rows at a time" + ", or use mean_abs_interactions" * interactions + "."
        )
        out = allocate_result(
            shape, self.dtype or np.float64, result_device(rows.given, engine.job.device), advice
        )
        check_margins = self._live_check if rounds is None else lambda *arguments: None
        with progress(n_rows, silent or self.silent) as advance:
            flat = out.reshape(n_rows, -1) if n_rows else out
            engine.fill(rows.ordered, y, flat, check_margins if check else None, advance)
        return rows.given.device.put(out)

    def _own_values(self, rows: _Rows) -> Array:
        assert self.ensemble.own_values is not None
        values = np.zeros((0, len(rows.players), self.ensemble.n_outputs))
        if rows.given.n_rows:
            values = self.ensemble.own_values(rows.ordered, thread_count(self.n_jobs))
            game = self._game(None, None)
            self._live_check(
                rows.ordered, values.sum(axis=1) + game.intercept, game.magnitude, 1e-9
            )
        values = values if rows.places is None else values[:, np.argsort(rows.places)]
        return rows.given.device.put(values, self.dtype)

    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        check_additivity: bool = True,
        *,
        silent: bool = False,
    ) -> Array:
        """Shapley values as (rows, features), or (rows, features, outputs).

        ``y`` is for ``model_output="log_loss"``. ``tree_limit`` explains only the first rounds.
        """
        rows = self._open(X)
        values = self._values(
            rows,
            self._labels(y, rows),
            rounds=_rounds(tree_limit),
            check=check_additivity,
            silent=silent,
        )
        return public_shape(values, rows.given)

    def shap_interaction_values(
        self, X: Any, y: Any = None, tree_limit: int | None = None, *, silent: bool = False
    ) -> Array:
        """A symmetric (features, features) matrix for each row, whose lines sum to its values."""
        rows = self._open(X)
        values = self._values(
            rows,
            self._labels(y, rows),
            rounds=_rounds(tree_limit),
            interactions=True,
            silent=silent,
        )
        return public_shape(values, rows.given)

    def banzhaf_values(self, X: Any, y: Any = None, *, silent: bool = False) -> Array:
        """Each feature's mean effect over all coalitions. These do not add up to the output."""
        rows = self._open(X)
        return public_shape(
            self._values(rows, self._labels(y, rows), banzhaf=True, silent=silent), rows.given
        )

    def __call__(
        self,
        X: Any,
        y: Any = None,
        interactions: bool = False,
        check_additivity: bool = True,
        *,
        silent: bool = False,
    ) -> Explanation:
        rows = self._open(X)
        labels = self._labels(y, rows)
        values = self._values(
            rows, labels, interactions=interactions, check=check_additivity, silent=silent
        )
        base = self._base_values(self._game(rows.grouping, None), labels)
        base = base if rows.offset is None else base + rows.offset
        return Explanation.of(rows.given, rows.players, values, base, **self._details())

    def _details(self) -> dict[str, Any]:
        return {
            "output_names": None if self.model_output == "log_loss" else self.ensemble.output_names,
            "method": "path-dependent TreeSHAP"
            if self.background is None
            else "interventional TreeSHAP",
            "scale": self.scale,
            "background_size": None if self.background is None else len(self.background),
        }

    def mean_abs_interactions(self, X: Any, y: Any = None, *, silent: bool = False) -> Explanation:
        """The mean absolute interaction matrix, without ever holding one for every row."""
        rows, cells, means = self._mean_abs(X, y, silent)
        shape = (len(rows.players), len(rows.players), means.shape[1])
        matrix = allocate_result(shape, advice="Use top_interactions.")
        matrix.reshape(-1, shape[2])[cells] = means
        values = rows.given.device.put(matrix[..., 0] if shape[2] == 1 else matrix)
        axes = ("feature", "partner", "output")[: values.ndim]
        return Explanation(values, feature_names=rows.players.names, axes=axes, **self._details())

    def top_interactions(self, X: Any, k: int = 10, y: Any = None, *, silent: bool = False) -> Any:
        """A frame of the ``k`` strongest pairs: ``feature``, ``partner`` and ``mean_abs``.

        That is the mean absolute value of one of the pair's two cells, averaged over outputs.
        """
        check_count("k", k)
        rows, cells, means = self._mean_abs(X, y, silent)
        first, second = np.divmod(cells, len(rows.players))
        strength = np.where(first < second, means.mean(axis=1), 0)
        top = np.argsort(-strength, kind="stable")[: min(k, np.count_nonzero(strength))]
        names = [[rows.players.names[p] for p in side[top]] for side in (first, second)]
        return make_frame({"feature": names[0], "partner": names[1], "mean_abs": strength[top]})

    def _mean_abs(self, X: Any, y: Any, silent: bool) -> tuple[_Rows, np.ndarray, np.ndarray]:
        """The rows, the cells of the matrix that are in use, and their means by output."""
        rows = self._open(X)
        labels, n_rows = self._labels(y, rows), rows.given.n_rows
        if not n_rows:
            raise InputError("X has no rows, so its interactions have no mean.")
        engine = self._engine(rows, None, interactions=True, banzhaf=False)
        engine.compact, n_outputs = True, engine.shape[1]
        side: Device = engine.job.device if rows.given.device.is_gpu else CPU
        total = np.zeros(len(engine.cells))
        with progress(n_rows, silent or self.silent) as advance, side.active():
            for some in batches(n_rows, _SUMMARY_BYTES // (8 * len(total) + 1)):
                out = side.xp.zeros((some.stop - some.start, len(total)))
                engine.fill(
                    rows.ordered.rows(some),
                    None if labels is None else labels[some],
                    out,
                    self._live_check,
                    advance,
                )
                total += to_host(side.xp.abs(out, out=out).sum(axis=0))
        return rows, engine.cells[::n_outputs] // n_outputs, total.reshape(-1, n_outputs) / n_rows


def _float_dtype(dtype: Any) -> Any:
    for allowed in (None, np.float32, np.float64):
        if dtype is allowed or (
            allowed and dtype is not None and dtype in (allowed.__name__, np.dtype(allowed))
        ):
            return allowed
    raise InputError(f"dtype must be None, 'float32' or 'float64', not {dtype!r}.")


def _rounds(tree_limit: int | None) -> int | None:
    return None if tree_limit in (None, -1) else check_count("tree_limit", tree_limit)


def _are_positions(groups: Any) -> bool:
    members = [
        m
        for group in groups.values()
        for m in ([group] if isinstance(group, (str, int)) else group)
    ]
    return not any(isinstance(member, str) for member in members)
