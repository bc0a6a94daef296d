"""One entry point that picks the method for a model."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, UnsupportedModelError, check_choice
from cuexplain.data.background import Background, as_background
from cuexplain.data.players import Groups, members_of
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.mixer import Mixer
from cuexplain.models.libraries import library_of
from cuexplain.models.predictor import Predictor, last_step
from cuexplain.shapley.exact import ExactExplainer
from cuexplain.shapley.kernel import MOST_EXACT_BY_DEFAULT, KernelExplainer
from cuexplain.shapley.linear import LinearExplainer
from cuexplain.shapley.permutation import PermutationExplainer

_CALLING = {"exact": ExactExplainer, "kernel": KernelExplainer, "permutation": PermutationExplainer}
_READING = ("tree", "linear")
_PROBE_ROWS = 16
_PROBE_TOLERANCE = 1e-4  # of the largest output: above float32 sums, below any link function


class Explainer:
    """Shapley values by an exact method if the model has one, else by ``KernelExplainer``.

    The arguments fix what is explained, and the choice of method never changes it: with ``data``,
    interventional values of ``model_output``; without, a tree model's path-dependent values.

    Parameters
    ----------
    model
        A fitted model, a pipeline, or a function of rows, which is explained as it is.
    model_output
        ``"raw"`` is the margin of a model that has one, else its probabilities, else ``predict``.
        ``"probability"`` is ``predict_proba``.
    algorithm
        ``"auto"``, ``"tree"``, ``"linear"``, ``"exact"``, ``"kernel"`` or ``"permutation"``.
    data, masker, feature_names, link, nsamples, groups, is_gpu_model, device, dtype, n_jobs, ...
        As for ``KernelExplainer``.

    Attributes
    ----------
    method
        Which of the algorithms was taken.
    explainer
        The explainer that does the work. Its attributes and methods are available here too.
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        link: Any = "identity",
        algorithm: str = "auto",
        *,
        masker: Any = None,
        model_output: str = "raw",
        feature_names: Sequence[Any] | None = None,
        groups: Groups = None,
        nsamples: int | str = "auto",
        is_gpu_model: bool | None = None,
        device: str = "auto",
        dtype: Any = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        seed: int | None = None,
        silent: bool = False,
    ) -> None:
        check_choice("algorithm", algorithm, ("auto", *_READING, *_CALLING))
        check_choice("model_output", model_output, ("raw", "probability"))
        is_identity = getattr(link, "__name__", link) == "identity"
        self.model, self._silent = model, silent
        self.background = None if data is None and masker is None else as_background(data, masker)
        shared = {"feature_names": feature_names, "groups": groups, "dtype": dtype}
        shared |= {"device": device, "n_jobs": n_jobs}
        if self.background is None:
            if algorithm not in ("auto", "tree") or not is_identity:
                as_background(None)
            self.method, self.explainer = "tree", _path_dependent(model, model_output, shared)
            return
        response = model_output if is_identity else "probability"
        is_readable = is_identity and not (algorithm == "auto" and _has_own_prediction(model))
        for method in _READING if is_readable else ():
            if algorithm in ("auto", method):
                try:
                    self.explainer = _read(
                        method, model, self.background, response, is_gpu_model, shared
                    )
                except UnsupportedModelError:
                    if algorithm == method:
                        raise
                else:
                    self.method = method
                    return
        if algorithm in _READING:
            raise InputError(f"algorithm={algorithm!r} takes no link. Use algorithm='auto'.")
        if algorithm == "auto":
            n_players = _count_players(self.background, groups)
            is_small = n_players <= MOST_EXACT_BY_DEFAULT and nsamples == "auto"
            algorithm = "exact" if is_small else "kernel"
        budget = {"kernel": {"nsamples": nsamples}, "permutation": {"max_evals": nsamples}}
        self.method = algorithm
        self.explainer = _CALLING[algorithm](
            model,
            self.background,
            link=link,
            response=response,
            is_gpu_model=is_gpu_model,
            random_state=random_state,
            seed=seed,
            silent=silent,
            **shared,
            **budget.get(algorithm, {}),
        )

    @property
    def expected_value(self) -> Any:
        """Where the values start from."""
        return self.explainer.expected_value

    def __call__(self, X: Any, *arguments: Any, **options: Any) -> Explanation:
        """Explain rows. A budget, ``nsamples`` or ``max_evals``, bounds only a sampled method."""
        return self.explainer(X, *arguments, **self._options(options))

    def shap_values(self, X: Any, *arguments: Any, **options: Any) -> Any:
        """(rows, features), with a last axis of outputs if there are several."""
        if self.method == "permutation" and not arguments and "npermutations" not in options:
            return self(X, **options).values  # by the same budget as a call
        return self.explainer.shap_values(X, *arguments, **self._options(options))

    def _options(self, options: dict[str, Any]) -> dict[str, Any]:
        """``options`` in the chosen method's words, since a caller cannot know which it is."""
        budget = options.pop("nsamples", options.pop("max_evals", None))
        if budget is not None and self.method in ("kernel", "permutation"):
            options["nsamples" if self.method == "kernel" else "max_evals"] = budget
        if self.method != "tree":
            options.pop("check_additivity", None)  # their values add up by construction
        elif self._silent:
            options["silent"] = True
        return options

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "explainer":
            raise AttributeError(name)
        return getattr(self.explainer, name)

    def __repr__(self) -> str:
        return f"Explainer(method={self.method!r}, background={self.background!r})"


def _count_players(background: Background, groups: Groups) -> int:
    joined = (len(set(members)) - 1 for members in members_of(groups).values())
    return background.table.n_columns - sum(joined)


def _has_own_prediction(model: Any) -> bool:
    """Whether a user's class predicts. It may follow its weights only near the background."""
    model = last_step(getattr(model, "__self__", model))
    return any(
        vars(cls).keys() & {"predict", "predict_proba", "decision_function"}
        for cls in type(model).__mro__
        if cls.__module__.partition(".")[0] not in (library_of(model), "sklearn")
    )


def _tree_explainer() -> Any:
    from cuexplain.shapley.tree import TreeExplainer  # a function needs no tree reader

    return TreeExplainer


def _path_dependent(model: Any, model_output: str, shared: dict[str, Any]) -> Any:
    try:
        return _tree_explainer()(model, model_output=model_output, **shared)
    except UnsupportedModelError as error:
        raise InputError(
            f"Only tree models can be explained without background rows. ({error}) "
            "Pass some training rows as data=."
        ) from error


def _read(
    method: str,
    model: Any,
    background: Background,
    response: str,
    is_gpu_model: bool | None,
    shared: dict[str, Any],
) -> Any:
    """An explainer that reads the model, if what it explains is what a call to the model gives."""
    table, predictor = background.table, None
    with contextlib.suppress(UnsupportedModelError):  # a saved file can be read but not called
        predictor = Predictor(model, response, is_gpu_model, data_on_gpu=table.device.is_gpu)
    source = model if predictor is None else predictor.estimator
    # A label can equal the margin by chance, as both do 0 on a background of zeros.
    gives_labels = predictor is not None and predictor.classes and predictor.method == "predict"
    if source is None or gives_labels or (predictor is None and response != "raw"):
        raise UnsupportedModelError(f"algorithm={method!r} cannot explain this. Use 'auto'.")
    explainer = (_tree_explainer() if method == "tree" else LinearExplainer)(
        source, background, **shared
    )
    if predictor is None:
        return explainer
    probe = table.rows(np.arange(0, table.n_rows, -(-table.n_rows // _PROBE_ROWS)))
    mixer = Mixer(predictor, probe)
    wanted = to_host(mixer.predict(mixer.encode(probe)))
    sums = to_host(explainer.shap_values(probe.native)).sum(axis=1) + explainer.expected_value
    sums = sums.reshape(len(wanted), -1)
    if (
        sums.shape != wanted.shape
        or abs(sums - wanted).max() > _PROBE_TOLERANCE * abs(wanted).max()
    ):
        raise UnsupportedModelError(
            f"algorithm={method!r} cannot explain this model's {predictor.method}. Use 'auto'."
        )
    return explainer
