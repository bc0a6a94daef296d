"""LIME: a linear surrogate of the model around each row."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from cuexplain.core.batching import allocate_result, batches, progress
from cuexplain.core.device import Array, array_module, manages_device
from cuexplain.core.errors import InputError, TooLargeError, check_choice, check_count
from cuexplain.core.memo import Memo
from cuexplain.data.features import Aligned
from cuexplain.explain.base import Attributions
from cuexplain.explain.calling import CallingExplainer
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.maskers.base import Masker
from cuexplain.explain.mixer import Mixer, check_outputs
from cuexplain.local import surrogates
from cuexplain.local.lime_parts import PartsLime
from cuexplain.local.neighbourhood import Neighbourhood
from cuexplain.local.quantities import Quantities
from cuexplain.local.sampling import PROBE_ROWS, check_number, dense_background

_BINS = {None: None, "quartile": 4, "decile": 10}
_MOST_CELLS = 2**26  # one row's samples are held at once: 512 MiB an array


class LimeExplainer(CallingExplainer):
    """Explain each row by a linear surrogate, fitted to the model's outputs on nearby samples.

    Parameters
    ----------
    model : object
        A fitted estimator, or a function of rows that returns numbers.
    data : table, Background, maskers.Text or maskers.Image
        Background rows, which give each feature's spread, range and categories. With a masker, a
        value is the effect of keeping a token or a region.
    nsamples : int, optional
        Model rows for each explained row. By default 5,000, or four a column if that is more.
    kernel_width : float, optional
        The size of the neighbourhood in standard deviations, where another category or bin counts
        as 1. By default ``0.75 * sqrt(features)``. For text and images it is a cosine distance
        between masks, by default 0.25.
    num_features : int, optional
        The most terms for each row and output, chosen by forward selection. The rest are 0.
    discretize : str, optional
        None fits slopes to numeric features, and a value is the slope times the row's distance from
        the background's mean. ``"quartile"`` or ``"decile"`` fits bins, and a value is the effect
        of being in the row's bin instead of in another.
    batch_size : int, optional
        The most documents or images in one call of the model. It does not apply to tables.
    response : {"auto", "probability", "raw"}, default="auto"
        The output to use. ``"auto"`` is a classifier's probabilities, else ``predict``.
    is_gpu_model : bool, optional
        Whether the model takes GPU arrays. By default, inferred from the model and the data.
    device : str, default="auto"
        Where to compute: ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    n_jobs : int, optional
        The number of CPU threads. By default, one for each core.
    random_state : int or None, default=0
        The seed.
    silent : bool, default=False
        Whether to hide the progress bar.

    Examples
    --------
    >>> import numpy as np, cuexplain
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> explainer = cuexplain.LimeExplainer(lambda X: 3 * X[:, 0] - X[:, 1], X)
    >>> explainer.slopes(X[:1]).values.round(2)
    array([[ 3., -1.]])
    """

    method = "LIME"

    @manages_device
    def __init__(
        self,
        model: Any,
        data: Any,
        *,
        nsamples: int | None = None,
        kernel_width: float | None = None,
        num_features: int | None = None,
        discretize: str | None = None,
        batch_size: int | None = None,
        response: str = "auto",
        is_gpu_model: bool | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: int | None = 0,
        silent: bool = False,
    ) -> None:
        check_choice("discretize", discretize, _BINS)
        if batch_size is not None:
            raise InputError("batch_size is for documents and images. Leave it out for a table.")
        super().__init__(
            model,
            dense_background(data),
            response=response,
            is_gpu_model=is_gpu_model,
            device=device,
            n_jobs=n_jobs,
            random_state=random_state,
            silent=silent,
        )
        width = self._mixer.width
        least = surrogates.SAMPLES_PER_TERM * (width + 1)
        if nsamples is None:
            nsamples = max(surrogates.DEFAULT_SAMPLES, least)
        self.nsamples = check_count(f"nsamples, for {width:,} columns,", nsamples, least)
        if self.nsamples * width > _MOST_CELLS:
            raise TooLargeError(
                f"nsamples={nsamples:,} is too many for {width:,} columns. "
                f"Pass at most {_MOST_CELLS // width:,}."
            )
        if kernel_width is None:
            kernel_width = 0.75 * math.sqrt(width)
        self.kernel_width = check_number("kernel_width", kernel_width, 0)
        if num_features is not None:
            check_count("num_features", num_features)
        self.num_features, self.discretize = num_features, discretize
        self._remember_fit(PROBE_ROWS)
        self.output = self.predictor.output(self._probe[1].shape[1])
        self._quantities = Quantities(self._mixer.schema.fields)
        with self._mixer.device.active():
            self._encoded = self._quantities.measured(self._mixer.encode(self._data))
        self._neighbourhoods = Memo(1)

    def __new__(cls, model: Any = None, data: Any = None, **options: Any) -> Any:
        return (
            PartsLime(model, data, **options) if isinstance(data, Masker) else super().__new__(cls)
        )

    functools.update_wrapper(__new__, __init__, assigned=())  # help() shows the real parameters

    @property
    def _neighbourhood(self) -> Neighbourhood:
        """On the mixer's device, which changes if a GPU fails."""
        device = self._mixer.device

        def build() -> Neighbourhood:
            with device.active():
                return Neighbourhood(
                    device.put(self._encoded),
                    self._weights,
                    self._quantities.fields,
                    _BINS[self.discretize],
                    self.kernel_width,
                    self.nsamples,
                    self._seed,
                )

        return self._neighbourhoods.get(device, build)

    @manages_device
    def __call__(self, X: Any, *, silent: bool = False) -> Explanation:
        """Explain the rows of ``X``.

        Parameters
        ----------
        X : table
            The rows to explain.
        silent : bool, default=False
            Whether to hide the progress bar.

        Returns
        -------
        Explanation
            Its ``scores`` hold the surrogate's weighted R² for each row and output. ``base_values``
            plus a row's values is the surrogate's prediction, not the model's.
        """
        return self._explanation(X, silent=silent, as_slopes=False)

    @manages_device
    def slopes(self, X: Any, *, silent: bool = False) -> Explanation:
        """Compute the surrogate's coefficients: the change in output for one unit of each feature.

        For a category, a flag, a missing value or a bin, it is the change from the other values to
        the row's own.

        Parameters
        ----------
        X : table
            The rows to explain.
        silent : bool, default=False
            Whether to hide the progress bar.

        Returns
        -------
        Explanation
            The coefficients as ``values``. ``base_values`` is the surrogate's prediction at the
            row.
        """
        slopes = self._explanation(X, silent=silent, as_slopes=True)
        return slopes if self.discretize else slopes.replaced(method="LIME (slopes)")

    @property
    def bin_edges(self) -> dict[str, np.ndarray]:
        """The edges between each binned feature's bins. A value on an edge is in the lower bin."""
        if self.discretize is None:
            raise InputError("There are no bins. Pass discretize='quartile' or 'decile'.")
        names = self.features.labels
        binned = np.flatnonzero(self._neighbourhood.is_ordered).tolist()
        with self._mixer.device.active():
            origins, edges = self._quantities.origins, self._neighbourhood.bin_edges
            return {names[at]: edges(at) + float(origins.get(at, 0)) for at in binned}

    @property
    def title(self) -> str:
        return f"LIME ({self.discretize})" if self.discretize else "LIME"

    def _explain(self, rows: Aligned, *, silent: bool, as_slopes: bool) -> Attributions:  # type: ignore[override]
        mixer = self._mixer.prepared_for(rows).for_job(rows.table.n_rows * self.nsamples)
        encoded = mixer.encode(rows.table)
        with mixer.device.active():
            values, bases, scores = self._fit(mixer, encoded, silent or self.silent, as_slopes)
        return Attributions(values, base_values=bases, scores=scores)

    def _fit(self, mixer: Mixer, rows: Array, silent: bool, as_slopes: bool) -> list[Array]:
        def allocate(n_outputs: int) -> list[Array]:
            shapes = rows.shape, rows.shape[:1], rows.shape[:1]
            return [allocate_result((*s, n_outputs), device=mixer.device) for s in shapes]

        results = [] if len(rows) else allocate(self.output.count)
        measured = Quantities(mixer.schema.fields).measured(rows)
        with progress(len(rows), silent) as advance:
            for part in batches(len(rows), mixer.batch_rows // self.nsamples):
                own = measured[part].astype(np.float64)
                samples, changes, reach = self._neighbourhood.draw(own)
                encoded = self._encode(samples, own, rows[part]).reshape(mixer.width, -1)
                outputs = mixer.predict(encoded.T).reshape(len(reach), self.nsamples, -1)
                results = results or allocate(outputs.shape[2])
                check_outputs(outputs, results[0])
                terms, units = self._neighbourhood.terms(own, samples, changes)
                values, bases, scores = surrogates.fit(
                    terms.transpose(1, 0, 2), outputs, self.num_features
                )
                values *= ((1 if as_slopes else reach) / units)[:, :, None]
                if not as_slopes:
                    bases -= values.sum(axis=1)
                for result, found in zip(results, (values, bases, scores), strict=True):
                    result[part] = found
                advance(len(reach))
        return results

    def _encode(self, samples: Array, measured: Array, rows: Array) -> Array:
        """Samples for the model. A coded quantity moves to the nearest of the background's values
        and the row's own, in ``samples`` too."""
        if not self._quantities.origins:
            return samples.astype(self._encoded.dtype, copy=False)
        xp, encoded = array_module(samples), samples.copy()
        for column in self._quantities.origins:
            wanted, own = samples[column], measured[:, column, None]
            codes, nearest = self._quantities.nearest(column, wanted)
            is_own = abs(wanted - own) <= abs(wanted - nearest)
            encoded[column] = xp.where(is_own, rows[:, column, None], codes)
            samples[column] = xp.where(is_own, own, nearest)
        return encoded

    def __repr__(self) -> str:
        return (
            f"LimeExplainer({self.background!r}, nsamples={self.nsamples}, "
            f"kernel_width={self.kernel_width:.3g}, num_features={self.num_features}, "
            f"discretize={self.discretize!r})"
        )
