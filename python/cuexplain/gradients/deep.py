"""DeepSHAP: DeepLIFT's multipliers, averaged over a background."""

from __future__ import annotations

import functools
import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from cuexplain.core.batching import MIB, batches
from cuexplain.core.device import Array
from cuexplain.core.errors import AdditivityError, UnsupportedModelError
from cuexplain.data.background import as_background
from cuexplain.gradients import estimators
from cuexplain.gradients.base import MEMORY_BUDGET, GradientMethod
from cuexplain.gradients.inputs import Reference
from cuexplain.models.model import Function
from cuexplain.models.predictor import Predictor

if TYPE_CHECKING:
    from cuexplain.gradients.program import Activations, Program

_CACHED_BYTES = 2 * MIB  # of one layer's multipliers on a CPU
_EFFICIENT_PAIRS = 16
# In units of the float type's eps: 1.2e-4 and 3e-5 for float32. Rounding alone stays well below.
_SLACK_OF_VALUES = 1024
_SLACK_OF_OUTPUTS = 256
_FINEST_EPS = 1e-13


class DeepExplainer(GradientMethod):
    """DeepSHAP values for a PyTorch module or a scikit-learn MLP.

    They approximate Shapley values, and equal them for a linear network. The module is explained
    in eval mode and left as it was found. An operation that has no rule raises, and so do values
    that do not add up to the output.

    Parameters
    ----------
    model : object
        A module or function that maps one tensor of rows to one tensor of outputs, or a fitted
        ``MLPRegressor`` or ``MLPClassifier``, which may follow scalers in a pipeline.
    data : table, Background, array or tensor, optional
        Background rows. The rows of an array or tensor may have any shape.
    feature_names : list of str, optional
        Names for the first axis of a row.
    response : {"auto", "probability", "raw"}, default="auto"
        For an ``MLPClassifier``: probabilities, or with ``"raw"`` their logits.
    device : str, default="auto"
        ``"auto"`` is where the module lives. Another device gets a copy of it.
    memory_budget : int, default=512 MiB
        About how many bytes of working memory to use, beside the inputs and the result.
    n_jobs : int, optional
        Threads for torch during a call. None leaves torch's own setting.
    masker : table, Background, array or tensor, optional
        Another name for ``data``.

    Attributes
    ----------
    expected_value : float or numpy.ndarray
        The mean output over the background.
    background : Background or None
        The ``Background`` if rows are those of a table, else None.

    Examples
    --------
    >>> import torch, cuexplain  # doctest: +SKIP
    >>> network, background = torch.nn.Linear(4, 3), torch.rand(10, 4)  # doctest: +SKIP
    >>> cuexplain.DeepExplainer(network, background)(torch.rand(5, 4)).shape  # doctest: +SKIP
    (5, 4, 3)
    """

    method = "DeepSHAP"

    def __init__(
        self,
        model: Any,
        data: Any = None,
        feature_names: Any = None,
        *,
        response: str = "auto",
        device: str = "auto",
        memory_budget: int = MEMORY_BUDGET,
        n_jobs: int | None = None,
        masker: Any = None,
    ) -> None:
        estimators.refuse_trees(model)
        predictor = Predictor(model, response)
        if not (isinstance(predictor.model, Function) or estimators.is_mlp(predictor)):
            raise UnsupportedModelError(
                "DeepExplainer takes a torch module, or a scikit-learn MLP after scalers at most "
                f"(for a classifier, its probabilities), not this {type(model).__name__}. "
                "Use IntegratedGradients or KernelExplainer."
            )
        if masker is not None:
            data = masker if data is None else as_background(data, masker)
        reference = Reference(data, predictor.model, feature_names)
        self._network = estimators.as_network(predictor, reference, data, response, device, n_jobs)
        super().__init__(predictor, self._network, reference, response, memory_budget)
        with self._network.running():
            _ = self._program  # so that an operation without a rule raises now

    def shap_values(
        self,
        X: Any,
        *,
        output: Any = None,
        outputs: Any = None,
        check_additivity: bool = True,
        silent: bool = False,
    ) -> Array:
        """Compute the DeepSHAP values as a plain array.

        Parameters
        ----------
        X : table, array or tensor
            Rows that are shaped as the background's.
        output, outputs : class label, int or list, optional
            The outputs to explain, by default all. The two names mean the same.
        check_additivity : bool, default=True
            Accepted for code written for shap. The sum is always checked.
        silent : bool, default=False
            Whether to hide the progress bar.

        Returns
        -------
        array
            Shaped as ``X``, with a last axis for outputs if there are several.
        """
        return self(X, output=output, outputs=outputs, silent=silent).values

    @functools.cached_property
    def _program(self) -> Program:
        from cuexplain.gradients.program import Program

        return Program(self._network, self._origins[:1])

    @functools.cached_property
    def _background_activations(self) -> Activations:
        return self._program.forward(self._origins)

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = ("_program", "_background_activations")
        return {name: value for name, value in vars(self).items() if name not in rebuilt}

    def _rows_per_block(self, n_outputs: int) -> int:
        return self._batch_size(2 * self._program.bytes_per_row + 32 * n_outputs * self._width)

    def _block_shape(self, n_outputs: int, n_references: int) -> tuple[int, int, int]:
        """How many outputs, references and rows go backward at once."""
        room = max(1, self.memory_budget // 2 // self._program.bytes_per_pair)
        if not self._network.is_gpu:
            room = min(room, max(_EFFICIENT_PAIRS, _CACHED_BYTES // self._program.widest_bytes))
        outputs = min(n_outputs, room)
        references = min(n_references, room // outputs)
        return outputs, references, room // (outputs * references)

    def _attribute(self, points: Any, predicted: np.ndarray, chosen: np.ndarray) -> Any:
        program, network = self._program, self._network
        rows = program.forward(points)
        values = network.zeros(len(chosen), len(points), self._width)
        slopes = network.zeros(*values.shape)
        # A background too large for the budget is run again, in parts, for each block of rows.
        parts = batches(len(self._origins), self.memory_budget // 4 // program.bytes_per_row)
        for part in parts:
            origins, weights = self._origins[part], network.put(self._reference.weights[part])
            kept = program.forward(origins) if len(parts) > 1 else self._background_activations
            n_outputs, n_references, n_rows = self._block_shape(len(chosen), len(origins))
            for outputs, which, against in itertools.product(
                batches(len(chosen), n_outputs),
                batches(len(points), n_rows),
                batches(len(origins), n_references),
            ):
                found = program.multipliers(rows, which, kept, against, chosen[outputs], points)
                shares = weights[against, None] * found
                values[outputs, which] += (shares * (points[which, None] - origins[against])).sum(2)
                slopes[outputs, which] += shares.sum(2)
        values = values.transpose(0, 1)
        self._check_sums(values, self._host((slopes * points).abs().sum(-1)).T, predicted, chosen)
        return values

    def _check_sums(
        self, values: Any, leverage: np.ndarray, predicted: np.ndarray, chosen: np.ndarray
    ) -> None:
        """``leverage`` is how strongly rounding in the inputs shows in each output."""
        background, weights = self._origin_outputs[:, chosen], self._reference.weights
        gap = predicted - self._expected[chosen]
        moved = self._host(values.abs().sum(-1)) + weights @ abs(background - weights @ background)
        size = abs(predicted) + weights @ abs(background)
        slack = _SLACK_OF_VALUES * moved + _SLACK_OF_OUTPUTS * size + 8 * leverage
        # The tiniest probabilities underflow, and so have no relative precision.
        allowed = max(self._program.trace.eps, _FINEST_EPS) * slack + self._noise[chosen] + 1e-30
        sums = self._host(values.sum(-1))
        if (wrong := ~(abs(sums - gap) <= allowed)).any():
            cause = (
                "The module reads a tensor's value in Python (aten._local_scalar_dense: item(), "
                "or an if on a tensor), so rows take different paths. Use torch.where instead."
                if self._program.trace.reads_values
                else "The module may have changed since this explainer was made, leave torch "
                "(numpy(), tolist()), mix the rows of a batch, or pass through infinite values. "
                "If none of these holds, call double() on it."
            )
            raise AdditivityError(
                f"A row's values add up to {sums[wrong][0]:.6g}, but its output is "
                f"{gap[wrong][0]:.6g} from the expected value. {cause}"
            )
