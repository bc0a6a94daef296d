"""The public class."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import MIB, allocate_result, progress
from cuexplain.core.device import CPU, Array, manages_device
from cuexplain.core.errors import InputError, check_choice, check_count
from cuexplain.core.memo import Memo
from cuexplain.data.background import as_background
from cuexplain.data.features import Aligned
from cuexplain.data.players import Groups, Players
from cuexplain.data.table import Table
from cuexplain.explain.base import Attributions, BaseExplainer
from cuexplain.explain.explanation import Explanation, public_expected_value
from cuexplain.kernels.cpu.few_rows import MOST_ROWS
from cuexplain.kernels.quadrature import Weighting
from cuexplain.models.adapters import as_model
from cuexplain.models.compiled import result_device
from cuexplain.models.containers import is_container, open_rows
from cuexplain.models.frame_or_array import as_array, is_frame
from cuexplain.models.links import Link
from cuexplain.models.offsets import WithOffsets, read_offsets
from cuexplain.models.output import PROBABILITY, UNKNOWN, Output
from cuexplain.models.probing import check_determined, check_needs_no_background, probe
from cuexplain.models.readers import unsupported
from cuexplain.models.verification import LiveCheck, fork_safe, rounding
from cuexplain.shapley.interactions import is_taylor, with_line_sums
from cuexplain.shapley.linear_terms import LinearTerms
from cuexplain.shapley.tree.combined import background_game, path_game
from cuexplain.shapley.tree.cover import with_cover_of
from cuexplain.shapley.tree.engine import Engine
from cuexplain.shapley.tree.game import Game, Job
from cuexplain.shapley.tree.interventional import BackgroundGame, rank_background
from cuexplain.shapley.tree.outputs import choose_target, encode_labels
from cuexplain.shapley.tree.small_calls import SmallCalls
from cuexplain.shapley.tree.summaries import MeanAbs, sparse_values

_PERTURBATIONS = ("auto", "interventional", "tree_path_dependent")


class TreeExplainer(BaseExplainer):
    """Exact Shapley values of a tree ensemble.

    Parameters
    ----------
    model : object
        A fitted XGBoost, LightGBM, CatBoost, scikit-learn, cuML or Treelite tree model, a
        column-wise ``Pipeline`` that ends in one, or the path of a library's own model file.
    data : table or Background, optional
        Background rows, all of which are used. Without them the values are path-dependent: an
        unknown feature follows each branch in proportion to the training rows that did.
    model_output : str, default="raw"
        ``"raw"`` explains the margin. ``"probability"`` (also spelled ``"predict_proba"`` and
        ``"predict"``) and ``"log_loss"`` rescale it, and need a background.
    feature_perturbation : {"auto", "interventional", "tree_path_dependent"}, default="auto"
        ``"auto"`` is ``"interventional"`` with a background, else ``"tree_path_dependent"``. With
        ``"tree_path_dependent"``, any ``data`` takes the place of the training data at each split.
    feature_names : list of str, optional
        Names to show for the columns.
    groups : dict, optional
        ``{"name": [columns]}``: columns that count as one feature.
    device : str, default="auto"
        Where to compute: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    dtype : float type, optional
        ``"float32"`` or ``"float64"`` for the arithmetic inside a tree and for the result. By
        default the CPU uses float64 and CUDA float32, and the result is float64.
    n_jobs : int, optional
        The number of CPU threads. By default, one for each core.
    masker : table, Background or masker, optional
        Another name for ``data``, as in shap.
    memory_budget : int, default=1 GiB
        The bytes that look-up tables and the summary of a background may take.
    tree_limit : int, optional
        How many of the first rounds to explain. ``expected_value`` is then that of those rounds.
    silent : bool, default=False
        Whether to hide the progress bar.

    Attributes
    ----------
    expected_value : float, numpy.ndarray or callable
        The base value, from which the values start. For ``"log_loss"`` it is a function of the
        label.

    Raises
    ------
    UnsupportedModelError
        If the model is not made of trees that can be read, or does not predict by them.

    Examples
    --------
    >>> import cuexplain
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> model = DecisionTreeRegressor().fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 4])
    >>> explainer = cuexplain.TreeExplainer(model)
    >>> float(explainer.expected_value), explainer.shap_values([[1, 1]]).round(6)
    (1.0, array([[1.5, 1.5]]))
    """

    method = "tree"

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
        tree_limit: int | None = None,
        silent: bool = False,
    ) -> None:
        self.tree_limit = (
            None if tree_limit in (None, -1) else check_count("tree_limit", tree_limit)
        )
        check_choice("feature_perturbation", feature_perturbation, _PERTURBATIONS)
        self.model_output = model_output
        self.memory_budget = check_count("memory_budget", memory_budget, MIB)
        has_data = data is not None or masker is not None
        is_interventional = has_data and feature_perturbation != "tree_path_dependent"
        self.feature_perturbation = "interventional" if is_interventional else "tree_path_dependent"
        adapter, background = as_model(model), None
        if has_data and not is_container(data):
            background = as_background(data, masker)
            adapter.features(background.table)  # for a pipeline that does not record its columns
        self.ensemble = ensemble = adapter.trees()
        self._target, unit = choose_target(ensemble, model_output)
        if has_data and background is None:
            background = as_background(open_rows(data, ensemble, "The background")[0], masker)
        self._given, table = background, None if background is None else background.table
        if not is_interventional:
            self._check_paths_suffice(feature_perturbation)
            background = None
        super().__init__(
            adapter,
            background,
            features=adapter.features(table, feature_names=feature_names, groups=groups),
            device=device,
            dtype=dtype,
            n_jobs=n_jobs,
            silent=silent,
        )
        if self._target is not None and ensemble.linear is not None:
            raise unsupported(self.model, f"its linear terms cannot be rescaled to {model_output}")
        self.output = self._describe(unit)
        self._compiled, self._live_check = adapter.compiled, LiveCheck(adapter)
        self._small = Memo(2)
        self._games = Memo(2)
        self._terms: LinearTerms | None = None
        if background is not None:
            if ensemble.linear is not None:
                self._terms = LinearTerms(ensemble.linear, self._data, background.weights)
            probe(ensemble, self._data, may_combine=True)
            self._background_ranks = rank_background(self._compiled, self._data, n_jobs)
        elif self._given is not None:
            table = self.features.align(self._given.table).table
            self._compiled = with_cover_of(self._compiled, table, self._given.weights, n_jobs)
        players = self.features.players if self.features.is_named or has_data else None
        game = self._game(players)
        self._magnitude = game.magnitude
        if isinstance(game, BackgroundGame):
            LiveCheck(adapter)(self._data, game.margins, game.magnitude, 1e-12)
        if model_output != "log_loss":
            self._expected = self._base_values(self._game(players, self.tree_limit), None)

    def _describe(self, unit: str) -> Output:
        margins = self.adapter.margin_output(self.ensemble.n_outputs)
        if self._target is None:
            return margins
        if self.model_output == "log_loss":
            return Output(f"rescaled {unit}", 1, UNKNOWN)
        link = PROBABILITY if margins.gives_probabilities else Link()
        return Output(f"rescaled {unit}", margins.count, link, margins.classes)

    @property
    def title(self) -> str:
        return f"{'path-dependent' if self.background is None else 'interventional'} TreeSHAP"

    @property
    def data(self) -> Any:
        """The rows given as ``data``, with a frame as an array, or None."""
        rows = None if self._given is None else self._given.data
        return as_array(rows) if is_frame(rows) else rows

    def settings(self) -> dict[str, Any]:
        given = self._given and (self._given.data, self._given.weights)
        return super().settings() | {"background": given, "tree_limit": self.tree_limit}

    @property
    def expected_value(self) -> Any:
        is_loss = self.model_output == "log_loss"
        return self._expected_loss if is_loss else public_expected_value(self._expected)

    def outputs(self, rows: Aligned) -> np.ndarray:
        if self.model_output == "log_loss":
            raise InputError("A loss is no prediction. Use model_output='raw' or 'probability'.")
        table = rows.table.on_host()
        try:
            if self.tree_limit is None:
                margins = fork_safe(self.adapter.margins, table)
            else:
                trees = self._compiled.trees(rounds=self.tree_limit)
                margins = self._compiled.margins(table, "cpu", self.n_jobs, trees)
        except Exception:
            self.ensemble.inputs.matrix(table, self._compiled.edges.features)  # names the column
            raise
        return margins if self._target is None else self.ensemble.link(margins)  # type: ignore[no-any-return]

    def allowed_error(self, size: float) -> float:
        is_single = self.dtype is np.float32 or self.device != "cpu"
        margins = rounding(
            self.ensemble,
            self._magnitude + (size if self._terms else 0),
            2e-6 if is_single else 1e-11,
        )
        return margins if self._target is None else margins * max(1.0, size)

    def _check_paths_suffice(self, feature_perturbation: str) -> None:
        if feature_perturbation == "interventional":
            reason = "feature_perturbation='interventional'"
        elif self._target is not None:
            reason = f"model_output={self.model_output!r}"
        elif self.ensemble.linear is not None:
            reason = "This model has linear terms beside its trees, so it"
        elif not self.ensemble.has_cover and self._given is None:
            reason = "This model does not record how much data reached each node, so it"
        else:
            return check_needs_no_background(self.ensemble)
        if self._given is not None:
            raise InputError(f"{reason} needs feature_perturbation='interventional'.")
        raise InputError(f"{reason} needs background rows. Pass some training rows as data=.")

    def _game(
        self, players: Players | None, rounds: int | None = None, has_offsets: bool = False
    ) -> Game:
        target = WithOffsets(self._target) if self._target and has_offsets else self._target
        is_grouped = players is not None and len(players) < len(players.of_column)
        grouping = players.of_column if players is not None and is_grouped else None

        def build() -> Game:
            # One of a forest's probabilities follows from the others.
            is_derived = self.ensemble.sums_to_one and self._target is None and rounds is None
            selection = (self._compiled, grouping, rounds, is_derived)
            if self.background is None:
                return path_game(*selection, self.memory_budget)
            rows = (self._data, self._background_ranks, self.background.weights)
            limits = (self.memory_budget, self.n_jobs)
            return background_game(*selection, *rows, target, *limits)

        inputs = self.ensemble.inputs
        probed: Any = inputs.unknown_steps and (
            inputs.feature_column.tobytes(),
            *inputs.combinations.items(),
        )
        groups = None if grouping is None else grouping.tobytes()
        return self._games.get((groups, rounds, probed, target is self._target), build)

    def _base_values(self, game: Game, y: np.ndarray | None) -> np.ndarray:
        base = game.base_values(y)
        base = base if self._terms is None else base + self._terms.expected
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
        losses = self._game(None, self.tree_limit).base_values(labels)[:, 0]
        return losses if np.ndim(y) else float(losses[0])

    def _open(self, X: Any, base_margin: Any = None) -> tuple[Table, np.ndarray | None]:
        """The rows, and what their offsets add to the margins."""
        table, own = open_rows(X, self.ensemble)
        if own is not None and base_margin is not None:
            raise InputError("X carries its own base margin. Leave out base_margin=.")
        given = base_margin if own is None else own
        return table, None if given is None else read_offsets(given, table.n_rows, self.ensemble)

    def _rounds(self, tree_limit: int | None) -> int | None:
        if tree_limit is None:
            return self.tree_limit
        return None if tree_limit == -1 else check_count("tree_limit", tree_limit)

    def _engine(
        self,
        rows: Aligned,
        offset: Any,
        rounds: int | None,
        interactions: bool,
        weighting: Weighting,
        device: str | None = None,
    ) -> Engine:
        if self.ensemble.inputs.unknown_steps or self._terms:
            partners = None if self.background is None else self._data
            probe(self.ensemble, rows.table, partners, may_combine=True)
            if self.background is None and rows.table.n_rows:
                check_determined(self.ensemble)
        game, n_rows = self._game(rows.players, rounds, offset is not None), rows.given.n_rows
        job = Job(n_rows, CPU, interactions, weighting, self.dtype, self.n_jobs)
        job = game.place(job, device or self.device, rows.given)
        places = None if rows.taken is None else np.argsort(rows.taken)
        target = game.target if isinstance(game, BackgroundGame) else None
        return Engine(game, job, target, (len(rows.players), self.output.count), places)

    def _small_calls(self, rows: Aligned) -> SmallCalls | None:
        """What explains these rows if they are few, and the game and the device are fixed."""
        table, n_rows = rows.given, rows.given.n_rows
        if (
            not 0 < n_rows <= MOST_ROWS
            or self.background is not None
            or self.device not in ("auto", "cpu")
            or table.device.is_gpu
            or self.ensemble.inputs.unknown_steps
        ):
            return None
        small = self._small.get(
            table.names, lambda: SmallCalls(self._engine(rows, None, None, False, "shapley", "cpu"))
        )
        return small if n_rows <= small.most_rows else None

    def _labels(self, y: Any, offset: np.ndarray | None, rows: Aligned) -> np.ndarray | None:
        """What the target needs to know of each row: its labels, and then its offsets."""
        parts = [] if offset is None or self._target is None else [offset]
        if self.model_output == "log_loss":
            parts.insert(0, encode_labels(y, self.ensemble, rows.given.n_rows))
        elif y is not None:
            raise InputError("y is used only by model_output='log_loss'. Leave it out.")
        return np.hstack(parts) if parts else None

    def _explain(  # type: ignore[override]
        self,
        rows: Aligned,
        *,
        y: Any,
        offset: np.ndarray | None = None,
        rounds: int | None = None,
        interactions: bool = False,
        weighting: Weighting = "shapley",
        check: bool = True,
        silent: bool = False,
    ) -> Attributions:
        is_plain = y is None and rounds is None and offset is None and not interactions
        if is_plain and weighting == "shapley" and (small := self._small_calls(rows)):
            values = small.values(rows.table, self._live_check if check else None)
            return Attributions(values, is_restored=True)
        labels, n_rows = self._labels(y, offset, rows), rows.given.n_rows
        engine = self._engine(rows, offset, rounds, interactions, weighting)
        if labels is not None:
            base = engine.game.base_values(labels)
        else:
            base = self._expected if offset is None else self._expected + offset
        shape = (n_rows, *engine.shape[:1] * interactions, *engine.shape)
        advice = (
            "Explain fewer rows at a time" + ", or use mean_abs_interactions" * interactions + "."
        )
        out = allocate_result(
            shape, self.dtype or np.float64, result_device(rows.given, engine.job.device), advice
        )
        with progress(n_rows, silent or self.silent) as advance:
            flat = out.reshape(n_rows, -1) if n_rows else out
            engine.fill(rows.table, labels, flat, self._margin_check(check, rounds), advance)
        if self._terms is not None:
            self._terms.add(
                out,
                rows.table,
                rows.shown.of_column[rows.order if rows.order is not None else slice(None)],
                weighting,
            )
        return Attributions(out, base_values=base, is_restored=True)

    def _refuse_terms(self, what: str) -> None:
        if self._terms is not None:
            raise InputError(f"{what} is for trees alone, and this model also has linear terms.")

    def _margin_check(self, check: bool, rounds: int | None) -> Callable[..., None] | None:
        if not check:
            return None
        return self._live_check if rounds is None else lambda *arguments: None

    def _sparse_values(
        self, rows: Aligned, y: Any, offset: Any, rounds: int | None, check: bool, silent: bool
    ) -> list[Any]:
        self._refuse_terms("sparse=True")
        labels = self._labels(y, offset, rows)
        engine = self._engine(rows, offset, rounds, False, "shapley")
        with progress(rows.given.n_rows, silent or self.silent) as advance:
            return sparse_values(
                rows.table, labels, engine, self._margin_check(check, rounds), advance
            )

    @manages_device
    def shap_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        check_additivity: bool = True,
        *,
        silent: bool = False,
        sparse: bool = False,
        approximate: bool = False,
        base_margin: Any = None,
    ) -> Array:
        """Compute the Shapley values as a plain array.

        Parameters
        ----------
        X : table
            The rows to explain.
        y : array of shape (rows,), optional
            The labels, for ``model_output="log_loss"``.
        tree_limit : int, optional
            How many of the first rounds to explain.
        check_additivity : bool, default=True
            Whether to check that the values add up to the model's output.
        silent : bool, default=False
            Whether to hide the progress bar.
        sparse : bool, default=False
            Whether to return a SciPy ``csr_array`` on the host, or a list with one for each output.
        approximate : bool, default=False
            Accepted only as False, for code written for shap.
        base_margin : array of shape (rows,) or (rows, outputs), optional
            An offset for each row's margin, which the row keeps against the background.

        Returns
        -------
        array
            (rows, features), with a last axis for outputs if there are several.

        Raises
        ------
        AdditivityError
            If the values do not add up to the model's output.
        """
        refuse_approximate(approximate)
        (table, offset), rounds = self._open(X, base_margin), self._rounds(tree_limit)
        if sparse:
            rows = self.features.align(table)
            found = self._sparse_values(rows, y, offset, rounds, check_additivity, silent)
            return found if len(found) > 1 else found[0]
        return self._values(
            table, y=y, offset=offset, rounds=rounds, check=check_additivity, silent=silent
        )

    @manages_device
    def shap_interaction_values(
        self,
        X: Any,
        y: Any = None,
        tree_limit: int | None = None,
        *,
        method: str = "shapley-interactions",
        silent: bool = False,
        base_margin: Any = None,
    ) -> Array:
        """Compute a symmetric matrix of interaction values for each row.

        Parameters
        ----------
        X : table
            The rows to explain.
        y : array of shape (rows,), optional
            The labels, for ``model_output="log_loss"``.
        tree_limit : int, optional
            How many of the first rounds to explain.
        method : {"shapley-interactions", "shapley-taylor"}, default="shapley-interactions"
            The index that a pair's two cells share. With Shapley-Taylor, the diagonal holds each
            feature's effect on its own.
        silent : bool, default=False
            Whether to hide the progress bar.
        base_margin : array of shape (rows,) or (rows, outputs), optional
            An offset that is added to each row's margin, such as the log of its exposure.

        Returns
        -------
        array
            (rows, features, features), with a last axis for outputs if there are several. A
            feature's cells sum to its Shapley value.
        """
        table, offset = self._open(X, base_margin)
        options = {"y": y, "offset": offset, "rounds": self._rounds(tree_limit), "silent": silent}
        if not is_taylor(method):
            return self._values(table, interactions=True, **options)
        pairs = self._values(table, interactions=True, weighting="taylor", **options)
        return with_line_sums(pairs, self._values(table, **options), has_rows=not table.is_row)

    @manages_device
    def banzhaf_values(
        self, X: Any, y: Any = None, *, silent: bool = False, base_margin: Any = None
    ) -> Array:
        """Compute each feature's mean effect over all coalitions, which is its Banzhaf value.

        Parameters
        ----------
        X : table
            The rows to explain.
        y : array of shape (rows,), optional
            The labels, for ``model_output="log_loss"``.
        silent : bool, default=False
            Whether to hide the progress bar.
        base_margin : array of shape (rows,) or (rows, outputs), optional
            An offset that is added to each row's margin, such as the log of its exposure.

        Returns
        -------
        array
            Shaped as ``shap_values``. These values do not add up to the output.
        """
        table, offset = self._open(X, base_margin)
        options: dict[str, Any] = {"offset": offset, "rounds": self.tree_limit, "silent": silent}
        return self._values(table, y=y, weighting="banzhaf", **options)

    @manages_device
    def __call__(
        self,
        X: Any,
        y: Any = None,
        interactions: bool = False,
        check_additivity: bool = True,
        *,
        silent: bool = False,
        approximate: bool = False,
        base_margin: Any = None,
    ) -> Explanation:
        """Explain the rows of ``X``.

        Parameters
        ----------
        X : table
            The rows to explain.
        y : array of shape (rows,), optional
            The labels, for ``model_output="log_loss"``.
        interactions : bool, default=False
            Whether to compute interaction values.
        check_additivity : bool, default=True
            Whether to check that the values add up to the model's output.
        silent : bool, default=False
            Whether to hide the progress bar.
        approximate : bool, default=False
            Accepted only as False, for code written for shap.
        base_margin : array of shape (rows,) or (rows, outputs), optional
            An offset for each row's margin, which counts toward the row's ``base_values``.

        Returns
        -------
        Explanation
            The Shapley values or the interaction values, with the base values and the rows.
        """
        refuse_approximate(approximate)
        table, offset = self._open(X, base_margin)
        options = {"interactions": interactions, "check": check_additivity, "silent": silent}
        return self._explanation(table, y=y, offset=offset, rounds=self.tree_limit, **options)

    @manages_device
    def mean_abs_interactions(self, X: Any, y: Any = None, *, silent: bool = False) -> Explanation:
        """Compute the mean absolute interaction matrix, without holding one for every row.

        Parameters
        ----------
        X : table
            The rows to explain.
        y : array of shape (rows,), optional
            The labels, for ``model_output="log_loss"``.
        silent : bool, default=False
            Whether to hide the progress bar.

        Returns
        -------
        Explanation
            (features, features), with a last axis for outputs if there are several.
        """
        rows, means = self._mean_abs(X, y, silent)
        values = rows.given.device.put(means.matrix(len(rows.players)))
        axes = ("feature", "partner", "output")[: values.ndim]
        return Explanation(values, feature_names=rows.shown.names, axes=axes, **self._details())

    @manages_device
    def top_interactions(self, X: Any, k: int = 10, y: Any = None, *, silent: bool = False) -> Any:
        """List the pairs of features that interact most.

        Parameters
        ----------
        X : table
            The rows to explain.
        k : int, default=10
            The number of pairs.
        y : array of shape (rows,), optional
            The labels, for ``model_output="log_loss"``.
        silent : bool, default=False
            Whether to hide the progress bar.

        Returns
        -------
        data frame
            ``feature``, ``partner`` and ``mean_abs``, which is the mean absolute value of one of
            the pair's two cells, averaged over outputs.
        """
        k = check_count("k", k)
        rows, means = self._mean_abs(X, y, silent)
        return means.strongest(rows.shown.names, k)

    def _mean_abs(self, X: Any, y: Any, silent: bool) -> tuple[Aligned, MeanAbs]:
        self._refuse_terms("A summary of interactions")
        table, offset = self._open(X)
        rows, check = self.features.align(table), self._margin_check(True, self.tree_limit)
        engine = self._engine(rows, offset, self.tree_limit, True, "shapley")
        labels = self._labels(y, offset, rows)
        with progress(rows.given.n_rows, silent or self.silent) as advance:
            return rows, MeanAbs.over(rows.table, labels, engine, check, advance)


def refuse_approximate(approximate: bool) -> None:
    if approximate:
        raise InputError("approximate=True is not supported. Leave it out to get exact values.")
