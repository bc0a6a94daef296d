"""The base of the explainers that call the model on rows made from a background."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.device import Array, Device, to_host
from cuexplain.core.errors import ChangedModelError
from cuexplain.core.options import seed_from
from cuexplain.data.background import Background
from cuexplain.data.features import Aligned
from cuexplain.data.players import Groups
from cuexplain.data.table import SparseTable, Table, as_table
from cuexplain.explain.base import BaseExplainer
from cuexplain.explain.mixer import Mixer
from cuexplain.models.predictor import Predictor


class CallingExplainer(BaseExplainer):
    """Calls the user's live model, and so checks on every call that it has not been refitted.

    Attributes
    ----------
    predictor : Predictor
        The output of the model that is called.
    """

    _probe: tuple[Table, Array]  # some rows, and what the model gave for them at first

    def __init__(
        self,
        model: Any,
        background: Background,
        *,
        response: str,
        is_gpu_model: bool | None,
        device: str,
        n_jobs: int | None,
        random_state: Any,
        silent: bool = False,
        feature_names: Sequence[Any] | None = None,
        groups: Groups = None,
        dtype: Any = None,
    ) -> None:
        self.predictor = Predictor(model, response, is_gpu_model, background.table)
        super().__init__(
            self.predictor.model,
            background,
            feature_names=feature_names,
            groups=groups,
            device=device,
            dtype=dtype,
            n_jobs=n_jobs,
            silent=silent,
        )
        self._weights, self._seed = background.weights, seed_from(random_state)
        self._mixer = Mixer(self.predictor, self._data, device, n_jobs)

    @functools.cached_property
    def _expected(self) -> np.ndarray:  # type: ignore[override]
        self._check_fit()
        return self._weights @ to_host(self._mixer.predict_table(self._data))

    def outputs(self, rows: Aligned) -> np.ndarray:
        return to_host(self._mixer.prepared_for(rows).predict_table(rows.table))

    def model_rows(self, rows: Aligned) -> Any:
        mixer = self._mixer.prepared_for(rows)
        table = mixer.like_template(rows.table)
        return table.copy().native if mixer.is_wide else mixer.model_rows(mixer.encode(table))

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"seed": self._seed}

    def limit_threads(self, count: int) -> None:
        super().limit_threads(count)
        self._mixer.n_jobs = self.n_jobs

    def _remember_fit(self, count: int) -> None:
        """Note the model's outputs on ``count`` background rows, and on as many mixed ones.

        Two fits that both reproduce their training data differ only on the mixed rows.
        """
        rng = np.random.default_rng(0)
        rows = self._data.rows(np.sort(rng.permutation(self._data.n_rows)[:count]))
        if not isinstance(rows, SparseTable):
            mixer, shuffled = self._mixer, np.indices(rows.native.shape)
            shuffled[0] = rng.permuted(shuffled[0], axis=0)
            real = mixer.encode(rows)
            with mixer.device.active():
                both = mixer.device.xp.concatenate([real, real[*mixer.device.put(shuffled)]])
            rows = as_table(mixer.schema.decode(both))
        self._probe = rows, self._probed(rows)

    def _probed(self, rows: Table) -> Array:
        return self._mixer.predict_table(rows)

    def _check_fit(self) -> None:
        now = self._probed(self._probe[0])
        with (device := Device.of(now)).active():
            before = device.put(self._probe[1])
            slack = self.allowed_error(float(abs(before).max()))
            if now.shape == before.shape and abs(now - before).max() <= slack:
                return
            if abs(self._probed(self._probe[0]) - now).max() <= slack:  # else it is merely random
                raise ChangedModelError
