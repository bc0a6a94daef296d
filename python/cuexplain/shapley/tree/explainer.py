"""The public class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import (
    MIB,
    allocate_result,
    check_n_jobs,
    progress,
    thread_count,
)
from cuexplain.core.device import Array, choose_device, manages_device
from cuexplain.core.errors import InputError, check_choice, check_count
from cuexplain.core.memo import Memo
from cuexplain.core.options import float_dtype
from cuexplain.data.background import Background, as_background
from cuexplain.data.players import Groups
from cuexplain.explain.explanation import Explanation, public_expected_value, public_shape
from cuexplain.models.compiled import CompiledModel, result_device
from cuexplain.models.containers import is_container, open_rows
from cuexplain.models.libraries import library_of
from cuexplain.models.readers import read_ensemble, unsupported
from cuexplain.models.trust import LiveCheck
from cuexplain.shapley.tree.engine import Engine
from cuexplain.shapley.tree.game import Game, Job
from cuexplain.shapley.tree.interventional import BackgroundGame, rank_background
from cuexplain.shapley.tree.matching import Matcher, Rows
from cuexplain.shapley.tree.outputs import choose_target, encode_labels
from cuexplain.shapley.tree.paths import PathGame
from cuexplain.shapley.tree.summaries import MeanAbs

_PERTURBATIONS = ("auto", "interventional", "tree_path_dependent")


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
        What values start from. For ``"log_loss"`` it is a function of the label.
    """

    @manages_device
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
        self.model, self.model_output, self.groups = model, model_output, groups
        self.feature_names, self.silent = feature_names, silent
        self.device, self.dtype, self.n_jobs = device, float_dtype(dtype), check_n_jobs(n_jobs)
        self.memory_budget = check_count("memory_budget", memory_budget, MIB)
        has_data = data is not None or masker is not None
        has_data &= feature_perturbation != "tree_path_dependent"
        self.feature_perturbation = "interventional" if has_data else "tree_path_dependent"
        self.ensemble = ensemble = read_ensemble(model, allow_own_values=not (has_data or groups))
        self._target, self.scale = choose_target(ensemble, model_output)
        self.background: Background | None = None
        if has_data:
            data = open_rows(data, ensemble, "The background")[0] if is_container(data) else data
            self.background = as_background(data, masker)
        else:
            self._check_paths_suffice(feature_perturbation)

        background = None if self.background is None else self.background.table
        self._matcher = Matcher(ensemble, background, feature_names, groups)
        self._compiled, self._live_check = CompiledModel(ensemble), LiveCheck(ensemble)
        self._games = Memo(2)
        if background:
            background = self._matcher.ordered(background, "the background")[0]
            self._background_ranks = rank_background(self._compiled, background, n_jobs)
        game = self._game(self._matcher.early_grouping(), None)
        if background and isinstance(game, BackgroundGame):
            LiveCheck(ensemble)(background, game.margins, game.magnitude, 1e-12)
        self.expected_value: Any = self._expected_loss
        if model_output != "log_loss":
            self.expected_value = public_expected_value(self._base_values(game, None))

    def __getstate__(self) -> dict[str, Any]:
        is_handle = library_of(self.model) == "treelite"  # which does not pickle
        return vars(self) | {"model": self.ensemble if is_handle else self.model}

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

    def _game(self, grouping: np.ndarray | None, rounds: int | None) -> Game:
        def build() -> Game:
            # One of a forest's probabilities follows from the others.
            is_derived = self.ensemble.sums_to_one and self._target is None and rounds is None
            trees = self._compiled.trees(grouping, rounds, is_derived)
            if self.background is None:
                return PathGame(self._compiled, trees, self.memory_budget)
            rows = (self._background_ranks, self.background.weights)
            limits = (self.memory_budget, self.n_jobs)
            return BackgroundGame(self._compiled, trees, *rows, self._target, *limits)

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

    def _open(self, X: Any) -> Rows:
        rows = self._matcher.open(X)
        if rows.offset is not None and self.background is not None:
            raise InputError(
                "X carries its own base margin, which has no counterpart in a background. "
                "Pass the rows without it, or explain without data=."
            )
        return rows

    def _engine(self, rows: Rows, rounds: int | None, interactions: bool, banzhaf: bool) -> Engine:
        if self.ensemble.own_values is not None:
            raise unsupported(
                self.model,
                "with splits that combine columns, only plain Shapley values are available",
            )
        game, n_rows = self._game(rows.grouping, rounds), rows.given.n_rows
        steps = game.row_steps(n_rows) * (4 if interactions else 1)
        device = self._compiled.choose_device(
            self.device, rows.given, steps, self.n_jobs, self.dtype
        )
        job = Job(n_rows, device, interactions, banzhaf, self.dtype, self.n_jobs)
        n_outputs = 1 if self.model_output == "log_loss" else self.ensemble.n_outputs
        return Engine(game, job, self._target, (len(rows.players), n_outputs), rows.places)

    def _labels(self, y: Any, rows: Rows) -> np.ndarray | None:
        return (
            encode_labels(y, self.ensemble, rows.given.n_rows)
            if self.model_output == "log_loss"
            else None
        )

    def _values(
        self,
        rows: Rows,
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

    def _own_values(self, rows: Rows) -> Array:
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

    @manages_device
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

    @manages_device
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

    @manages_device
    def banzhaf_values(self, X: Any, y: Any = None, *, silent: bool = False) -> Array:
        """Each feature's mean effect over all coalitions. These do not add up to the output."""
        rows = self._open(X)
        return public_shape(
            self._values(rows, self._labels(y, rows), banzhaf=True, silent=silent), rows.given
        )

    @manages_device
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

    @manages_device
    def mean_abs_interactions(self, X: Any, y: Any = None, *, silent: bool = False) -> Explanation:
        """The mean absolute interaction matrix, without ever holding one for every row."""
        rows = self._open(X)
        values = rows.given.device.put(self._mean_abs(rows, y, silent).matrix(len(rows.players)))
        axes = ("feature", "partner", "output")[: values.ndim]
        return Explanation(values, feature_names=rows.players.names, axes=axes, **self._details())

    @manages_device
    def top_interactions(self, X: Any, k: int = 10, y: Any = None, *, silent: bool = False) -> Any:
        """A frame of the ``k`` strongest pairs: ``feature``, ``partner`` and ``mean_abs``.

        That is the mean absolute value of one of the pair's two cells, averaged over outputs.
        """
        rows, k = self._open(X), check_count("k", k)
        return self._mean_abs(rows, y, silent).strongest(rows.players.names, k)

    def _mean_abs(self, rows: Rows, y: Any, silent: bool) -> MeanAbs:
        engine, labels = self._engine(rows, None, True, False), self._labels(y, rows)
        with progress(rows.given.n_rows, silent or self.silent) as advance:
            return MeanAbs.over(rows.ordered, labels, engine, self._live_check, advance)


def _rounds(tree_limit: int | None) -> int | None:
    return None if tree_limit in (None, -1) else check_count("tree_limit", tree_limit)
