"""One entry point that picks the method for a model."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from cuexplain.core.device import manages_device
from cuexplain.core.errors import (
    AdditivityError,
    ChangedModelError,
    InputError,
    MixingStepError,
    UnsupportedModelError,
    check_choice,
)
from cuexplain.data.background import Background, as_background
from cuexplain.data.players import Groups
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.maskers import Partition, Text
from cuexplain.explain.maskers.base import Masker
from cuexplain.models.adapters import as_model
from cuexplain.models.composite import read_margins
from cuexplain.models.libraries import is_a
from cuexplain.models.linear import Linear
from cuexplain.models.model import Model
from cuexplain.models.predictor import Predictor
from cuexplain.models.structures import linear_of, trees_of
from cuexplain.models.verification import margin_link
from cuexplain.models.witnesses import witness_rows
from cuexplain.shapley.agnostic import AgnosticExplainer, link_name
from cuexplain.shapley.exact import ExactExplainer
from cuexplain.shapley.kernel import MOST_EXACT_BY_DEFAULT, KernelExplainer
from cuexplain.shapley.linear import LinearExplainer
from cuexplain.shapley.partition import PartitionExplainer, explainer_of_parts
from cuexplain.shapley.parts import PartsExplainer
from cuexplain.shapley.permutation import PermutationExplainer
from cuexplain.shapley.tree.explainer import TreeExplainer, refuse_approximate

Result = TypeVar("Result")

_CALLING = {
    "exact": ExactExplainer,
    "kernel": KernelExplainer,
    "permutation": PermutationExplainer,
    "partition": PartitionExplainer,
}
_READING = {"tree": TreeExplainer, "linear": LinearExplainer}
_BUDGETS = {"kernel": "nsamples", "permutation": "max_evals", "partition": "max_evals"}
_ROWS_COMPARED = 16


class Explainer:
    """Explain any model by Shapley values, with an exact method if the model has one.

    The arguments fix what is explained, and the choice of method never changes it: with ``data``,
    interventional values of ``model_output``; without, a tree model's path-dependent values.

    A model without an exact method is explained by ``KernelExplainer``.

    Parameters
    ----------
    model : object
        A fitted model, a pipeline, or a function of rows, which is explained as it is.
    data : table, Background or masker, optional
        Background rows, which stand in for unknown features. A tree model needs none.
    link : {"identity", "logit"}, default="identity"
        ``"logit"`` explains the log-odds of the mean probability.
    algorithm : str, default="auto"
        ``"auto"``, ``"tree"``, ``"linear"``, ``"exact"``, ``"kernel"``, ``"permutation"`` or
        ``"partition"``.
    masker : table, Background or masker, optional
        Another name for ``data``. With ``maskers.Text`` or ``maskers.Image`` it explains documents
        or images, and with ``maskers.Partition`` it gives Owen values.
    model_output : {"raw", "probability"}, default="raw"
        ``"raw"`` is the margin of a model that has one, else its probabilities, else ``predict``.
        ``"probability"`` is ``predict_proba``.
    feature_perturbation : {"auto", "interventional", "tree_path_dependent"}, default="auto"
        As for ``TreeExplainer``. ``"tree_path_dependent"`` needs a tree model.
    output_names : list, optional
        Names to show for the outputs.
    feature_names : list of str, optional
        Names to show for the columns.
    groups : dict, optional
        ``{"name": [columns]}``: columns that count as one feature.
    nsamples : int or "auto", default="auto"
        The budget of a sampled method, as for ``KernelExplainer``.
    is_gpu_model : bool, optional
        Whether the model takes GPU arrays. By default, inferred from the model and the data.
    device : str, default="auto"
        Where to compute: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    dtype : float type, optional
        ``float32`` or ``float64`` (the default), for the results.
    n_jobs : int, optional
        The number of CPU threads. By default, one for each core.
    random_state : int or None, default=0
        The seed.
    seed : int, optional
        Another name for ``random_state``, as in shap.
    silent : bool, default=False
        Whether to hide the progress bar.

    Attributes
    ----------
    method : str
        The algorithm that was chosen.
    reason : str or None
        None if the values come straight from the model's trees or coefficients. Otherwise why they
        cannot, and whether coalitions are evaluated on its compiled parts or by calling it.
    explainer : object
        The explainer that does the work. Its attributes and methods are available here too.

    Examples
    --------
    >>> import cuexplain
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> explainer = cuexplain.Explainer(DecisionTreeRegressor().fit(X, [0, 0, 0, 4]), X)
    >>> explainer.method, explainer([[1, 1]]).values.round(6)
    ('tree', array([[1.5, 1.5]]))
    """

    @manages_device
    def __init__(
        self,
        model: Any,
        data: Any = None,
        link: Any = "identity",
        algorithm: str = "auto",
        *,
        masker: Any = None,
        model_output: str = "raw",
        feature_perturbation: str = "auto",
        output_names: Sequence[Any] | None = None,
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
        if nsamples != "auto" and algorithm not in ("auto", *_BUDGETS):
            raise InputError(f"algorithm={algorithm!r} is exact, so it takes no nsamples.")
        adapter, link = as_model(model), link_name(link)
        shared: dict[str, Any] = {"feature_names": feature_names, "groups": groups, "dtype": dtype}
        shared |= {"device": device, "n_jobs": n_jobs, "silent": silent}
        self.explainer: Any
        self._reason: str | None = None
        self._by_calls: Callable[[], Any] | None = None
        self._output_names = None if output_names is None else list(output_names)
        may_read_trees = algorithm in ("auto", "tree") and link == "identity"
        choices = ("auto", "interventional", *["tree_path_dependent"] * may_read_trees)
        check_choice("feature_perturbation", feature_perturbation, choices)
        has_data = data is not None or masker is not None
        response = "probability" if link == "logit" else model_output
        if adapter.bound_method and model_output == "raw":
            response = "auto"
        if (of_parts := _masker_of_parts(adapter, data, masker)) is not None:
            shared |= {"response": response, "is_gpu_model": is_gpu_model, "max_evals": nsamples}
            shared |= {"link": link, "random_state": random_state, "seed": seed}
            shared["output_names"], self._output_names = self._output_names, None
            self.explainer = explainer_of_parts(adapter, of_parts, algorithm, **shared)
            self._reason = f"The model has to be called on masked {of_parts.noun}s."
            return
        if may_read_trees and (feature_perturbation == "tree_path_dependent" or not has_data):
            try:
                self.explainer = TreeExplainer(
                    adapter, data, model_output, feature_perturbation, masker=masker, **shared
                )
            except UnsupportedModelError as error:
                if has_data:
                    raise
                raise InputError(
                    f"Only tree models can be explained without background rows. ({error}) "
                    "Pass some training rows as data=."
                ) from error
            return
        background = as_background(data, masker)
        if algorithm == "auto" and isinstance(background, Partition):
            algorithm = "partition"
        features = adapter.features(background.table, feature_names=feature_names, groups=groups)
        called = algorithm
        if algorithm not in _CALLING:
            is_small = len(features.players) <= MOST_EXACT_BY_DEFAULT and nsamples == "auto"
            called = "exact" if is_small else "kernel"
        by_calls = functools.partial(
            _CALLING[called],
            adapter,
            background,
            link=link,
            response=response,
            is_gpu_model=is_gpu_model,
            random_state=random_state,
            seed=seed,
            **shared,
            **({_BUDGETS[called]: nsamples} if called in _BUDGETS else {}),
        )
        self._reason = f"algorithm={algorithm!r} was asked for."
        if algorithm not in _CALLING:
            try:
                if link != "identity":
                    raise UnsupportedModelError("With a link, the output is no sum of parts.")
                self.explainer = _read(Predictor(adapter, response), background, algorithm, shared)
                self._reason, self._by_calls = None, by_calls if algorithm == "auto" else None
                return
            except (UnsupportedModelError, AdditivityError) as error:
                if algorithm != "auto":
                    raise
                self._reason = _cause(error)
        self.explainer = by_calls()

    def _falling_back(self, work: Callable[[], Result]) -> Result:
        """``work``, done again by calling the model if its structure fails on the new rows."""
        reader, by_calls = self.explainer, self._by_calls
        try:
            return work()
        except (MixingStepError, AdditivityError) as error:
            if by_calls is None:
                raise
            reason = _cause(error)
        table = reader.background.table  # a refit would show here too, and must raise
        rows = reader.features.align(table.rows(witness_rows(table)))
        structure = reader.adapter.structure()
        compiled = reader.adapter.compiled if trees_of(structure) else None
        read = read_margins(compiled, linear_of(structure), rows.table.on_host())
        if abs(read - reader.outputs(rows)).max() > reader.allowed_error(float(abs(read).max())):
            raise ChangedModelError
        self.explainer, self._reason, self._by_calls = by_calls(), reason, None
        return work()

    @property
    def method(self) -> str:
        return self.explainer.method  # type: ignore[no-any-return]

    @property
    def reason(self) -> str | None:
        if self._reason is None or not isinstance(self.explainer, AgnosticExplainer):
            return self._reason
        if (in_the_way := self.explainer.reason) is None:
            return f"{self._reason} Coalitions are evaluated on the model's compiled parts."
        causes = " ".join(dict.fromkeys([self._reason, in_the_way]))
        return f"{causes} The model is called for every coalition."

    def __call__(
        self,
        X: Any,
        *,
        interactions: bool = False,
        nsamples: int | str | None = None,
        max_evals: int | str | None = None,
        l1_reg: Any = None,
        error_bounds: bool = True,
        check_additivity: bool = True,
        approximate: bool = False,
        silent: bool = False,
        outputs: Any = None,
        top: int | None = None,
        batch_size: int | None = None,
        base_margin: Any = None,
    ) -> Explanation:
        """Explain the rows, documents or images in ``X``.

        Parameters
        ----------
        X : table, list of str, or array of images
            What to explain.
        interactions : bool, default=False
            Whether to compute interaction values.
        nsamples, max_evals : int or "auto", optional
            The budget of a sampled method, under either name. Exact methods ignore it.
        l1_reg : str or float, optional
            As for ``KernelExplainer.shap_values``.
        error_bounds : bool, default=True
            Accepted for code written for shap. Sampled values always have ``error_std``.
        check_additivity : bool, default=True
            Whether to check that the values add up to the model's output.
        approximate : bool, default=False
            Accepted only as False, for code written for shap.
        silent : bool, default=False
            Whether to hide the progress bar.
        outputs : class label or list, optional
            For documents and images, the classes to explain.
        top : int, optional
            For documents and images, keep the classes that are among the ``top`` highest for some
            input.
        batch_size : int, optional
            The most documents or images in one call of the model.
        base_margin : array of shape (rows,) or (rows, outputs), optional
            An offset that is added to each row's margin, such as the log of its exposure.

        Returns
        -------
        Explanation
            The values, with the base values and the data.

        Raises
        ------
        InputError
            If an option does not apply to the method that was chosen.
        """
        refuse_approximate(approximate)

        def explain() -> Explanation:
            own = self._options(nsamples, max_evals, check_additivity, silent)
            own |= self._accepted(
                self.explainer.__call__,
                interactions=interactions,
                l1_reg=l1_reg,
                top=top,
                batch_size=batch_size,
                base_margin=base_margin,
            )
            if outputs is not None:  # a list, so that class 0 is not taken for False
                is_label = isinstance(outputs, numbers.Number)
                own |= self._accepted(
                    self.explainer.__call__, outputs=[outputs] if is_label else outputs
                )
            return self.explainer(X, **own)  # type: ignore[no-any-return]

        result, names = self._falling_back(explain), self._output_names
        return result if names is None else result.replaced(output_names=names)

    def shap_values(
        self,
        X: Any,
        *,
        nsamples: int | str | None = None,
        max_evals: int | str | None = None,
        npermutations: int | None = None,
        l1_reg: Any = None,
        tree_limit: int | None = None,
        as_list: bool = False,
        check_additivity: bool = True,
        approximate: bool = False,
        silent: bool = False,
        base_margin: Any = None,
    ) -> Any:
        """Compute the Shapley values as a plain array.

        Parameters
        ----------
        X : table
            The rows to explain.
        nsamples, max_evals : int or "auto", optional
            The budget of a sampled method, under either name. Exact methods ignore it.
        npermutations : int, optional
            For the permutation method, the number of orders for each background row.
        l1_reg : str or float, optional
            As for ``KernelExplainer.shap_values``.
        tree_limit : int, optional
            For the tree method, how many of the first rounds to explain.
        as_list : bool, default=False
            Whether to give several outputs as a list of arrays, as older versions of shap did.
        check_additivity : bool, default=True
            Whether to check that the values add up to the model's output.
        approximate : bool, default=False
            Accepted only as False, for code written for shap.
        silent : bool, default=False
            Whether to hide the progress bar.
        base_margin : array of shape (rows,) or (rows, outputs), optional
            An offset that is added to each row's margin, such as the log of its exposure.

        Returns
        -------
        array
            (rows, features), with a last axis for outputs if there are several.

        Raises
        ------
        InputError
            If an option does not apply to the method that was chosen.
        """
        refuse_approximate(approximate)

        def explain() -> Any:
            own = self._options(nsamples, max_evals, check_additivity, silent)
            more = self._accepted(
                self.explainer.shap_values,
                npermutations=npermutations,
                l1_reg=l1_reg,
                tree_limit=tree_limit,
                as_list=as_list,
            )
            own |= self._accepted(self.explainer.shap_values, base_margin=base_margin)
            if self.method == "permutation" and not more:
                return self.explainer(X, **own).values  # by the same budget as a call
            return self.explainer.shap_values(X, **own, **more)

        return self._falling_back(explain)

    def _options(self, nsamples: Any, max_evals: Any, check: bool, silent: bool) -> dict[str, Any]:
        """The options that every method honours, in the chosen method's words."""
        options: dict[str, Any] = {"silent": True} if silent else {}
        if nsamples is not None and max_evals is not None:
            raise InputError("max_evals is another name for nsamples here. Pass one of them.")
        budget = max_evals if nsamples is None else nsamples
        if budget is not None and isinstance(self.explainer, PartsExplainer):
            options["max_evals"] = budget
        elif budget is not None and self.method in _BUDGETS:
            options[_BUDGETS[self.method]] = budget
        if self.method == "tree" and not check:  # the others' values add up by construction
            options["check_additivity"] = False
        return options

    def _accepted(self, function: Callable[..., Any], **options: Any) -> dict[str, Any]:
        given = {
            name: value
            for name, value in options.items()
            if value is not None and (name == "base_margin" or hasattr(value, "__len__") or value)
        }
        for name in given:
            if name not in inspect.signature(function).parameters:
                raise InputError(
                    f"{name} does not apply to the {self.method!r} method, which Explainer chose. "
                    "Leave it out, or choose another with algorithm=."
                )
        return given

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "explainer":
            raise AttributeError(name)
        return getattr(self.explainer, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that ``isinstance`` holds for the chosen explainer's class too, as it does in shap."""
        return type(vars(self).get("explainer", self))

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), vars(self)

    def __repr__(self) -> str:
        return f"Explainer(method={self.method!r}, background={self.background!r})"


def _masker_of_parts(model: Model, data: Any, masker: Any) -> Masker | None:
    """The masker of text or images that the arguments stand for, if any."""
    given = [one for one in (data, masker) if one is not None]
    if not given and model.takes_documents:
        return Text(getattr(model, "tokenizer", None))
    if len(given) == 1 and is_a(given[0], "PreTrainedTokenizerBase"):
        return Text(given[0])
    return given[0] if len(given) == 1 and isinstance(given[0], Masker) else None


def _cause(error: Exception) -> str:
    """An error's message without its advice."""
    return str(error).partition(" Use ")[0].partition(" If the model changed")[0]


def _read(
    predictor: Predictor, background: Background, algorithm: str, options: dict[str, Any]
) -> Any:
    """An explainer of the model's structure, if that explains the very output that is called."""
    model = predictor.model
    if algorithm == "auto":
        algorithm = "linear" if isinstance(model.structure(), Linear) else "tree"
        if algorithm == "linear" and not model.is_stock:
            raise UnsupportedModelError(
                f"This {model.name} predicts with its own code, which may leave its coefficients."
            )
    model.linear() if algorithm == "linear" else model.trees()
    other_output = UnsupportedModelError(
        f"The {predictor.method} of this {model.name} is not the sum of its "
        f"{'terms' if algorithm == 'linear' else 'trees'}. Use algorithm='auto'."
    )
    link = model.link_to(predictor.method)
    if link is None or link.kind not in ("identity", "probability"):
        raise other_output
    explainer = _READING[algorithm](model, background, **options)
    if predictor.method != model.method_for("raw"):  # that one has just been checked
        table = background.table
        rows = table.rows(np.arange(0, table.n_rows, -(-table.n_rows // _ROWS_COMPARED)))
        if margin_link(predictor, explainer.features.align(rows).table.on_host()) is None:
            raise other_output
    return explainer
