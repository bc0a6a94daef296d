"""The base of the explainers of documents and images, and the model's outputs on masked copies."""

from __future__ import annotations

import abc
import dataclasses
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import batches, progress
from cuexplain.core.device import CPU, Device, choose_device, manages_device
from cuexplain.core.errors import InputError, check_count
from cuexplain.core.options import seed_from
from cuexplain.data.features import Features
from cuexplain.explain.base import BaseExplainer
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.maskers.base import Inputs, Masker, Parts, PartValues
from cuexplain.explain.mixer import check_outputs
from cuexplain.explain.operations import Deferred
from cuexplain.models.libraries import is_from
from cuexplain.models.output import Output
from cuexplain.models.predictor import Predictor
from cuexplain.models.returned import as_matrix


class MaskedModel:
    """A model's outputs on masked copies of one input: the ``MaskedInputs`` of a single game.

    Outputs are few beside the copies, so they come to the host wherever the model runs.
    """

    device = CPU

    def __init__(self, call: Callable[[Any], np.ndarray], parts: Parts, batch_size: int) -> None:
        self.parts, self.width, self._call, self._batch_size = parts, len(parts), call, batch_size
        ends = np.repeat([[True], [False]], len(parts), axis=1)
        found = [call(parts.masked(ends[batch])) for batch in batches(2, batch_size)]
        check_outputs(found[0], found[-1])
        self.all_outputs = np.concatenate(found)  # with nothing and with everything masked
        self.chosen = np.arange(found[0].shape[1])
        parts.release()

    @property
    def explained_outputs(self) -> np.ndarray:
        return self.all_outputs[:1, self.chosen]

    @property
    def background_outputs(self) -> np.ndarray:
        return self.all_outputs[1:, self.chosen]

    def active(self) -> np.ndarray:
        return np.ones((1, 1, self.width), bool)

    def predict(self, count: int, kept: Callable[[slice], np.ndarray]) -> np.ndarray:
        """(count, outputs), where ``kept`` gives the (copies, parts) masks of a batch."""
        outputs = np.empty((count, len(self.chosen)))
        for batch in batches(count, self._batch_size):
            found = self._call(self.parts.masked(kept(batch)))
            check_outputs(found, self.all_outputs)
            outputs[batch] = found[:, self.chosen]
        return outputs

    def outcomes(
        self, explained: Any, background: Any, seats: np.ndarray, members: np.ndarray, n_pairs: int
    ) -> np.ndarray:
        def kept(batch: slice) -> np.ndarray:
            shape = len(seats), n_pairs, 2
            game, pair, side = np.unravel_index(np.arange(batch.start, batch.stop), shape)
            words = members[pair[:, None] // 32, seats[game]]
            is_member = (words & (1 << pair % 32).astype(np.uint32)[:, None]) != 0
            return is_member != side.astype(bool)[:, None]  # type: ignore[no-any-return]

        return self.predict(len(seats) * n_pairs * 2, kept).reshape(len(seats), n_pairs, 2, -1)


class MaskerExplainer(BaseExplainer):
    """Explains each input on its own, by calling the model on masked copies of it.

    It keeps nothing that the model returned, so it follows a model that is fitted again.
    """

    def __init__(
        self,
        model: Any,
        masker: Masker,
        *,
        response: str = "auto",
        output_names: Sequence[Any] | None = None,
        batch_size: int | None = None,
        is_gpu_model: bool | None = None,
        device: str = "auto",
        dtype: Any = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
        silent: bool = False,
    ) -> None:
        self.predictor, self.masker = Predictor(model, response, is_gpu_model), masker
        masker.prepare(self.predictor.model)
        super().__init__(
            self.predictor.model,
            None,
            features=Features([masker.noun], 1),
            device=device,
            dtype=dtype,
            n_jobs=n_jobs,
            silent=silent,
        )
        self.batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        self._is_gpu_model, self._seed = is_gpu_model, seed_from(random_state)
        self._output_names = None if output_names is None else list(output_names)
        count = len(self._output_names or self.adapter.classes or [None])  # until the first call
        self.output = self._output(count)

    @property
    def expected_value(self) -> None:
        """None: each input starts from its own masked copy, which ``base_values`` gives."""
        return None

    @abc.abstractmethod
    def _explain(self, model: MaskedModel, *, budget: int) -> PartValues:  # type: ignore[override]
        """The method itself, on one input, within ``budget`` copies in all."""

    def _predict(self, batch: Any) -> np.ndarray:
        count = len(batch)  # the model may change its list
        return as_matrix(self.predictor.unchecked(batch), count, on_host=True)  # type: ignore[no-any-return]

    def _output(self, count: int) -> Output:
        output, names = self.predictor.output(count), self._output_names
        if names is not None and len(names) != count:
            raise InputError(f"There are {len(names)} output_names for {count} outputs.")
        return output if names is None else dataclasses.replace(output, classes=names)

    def _most_parts(self, budget: int) -> int | None:
        """How many parts suit the method, for a masker that is free to choose."""
        return None

    @manages_device
    def _explanation(  # type: ignore[override]
        self,
        X: Any,
        budget: int,
        outputs: Any,
        top: int | None,
        silent: bool,
        batch_size: int | None = None,
    ) -> Explanation:
        inputs = self.masker.read(X)
        device, call = self._caller(inputs)
        models = []
        batch_size = (
            self.batch_size if batch_size is None else check_count("batch_size", batch_size)
        )
        for item in inputs.items:
            parts = self.masker.split(item, device, self._most_parts(budget))
            models.append(MaskedModel(call, parts, batch_size or parts.batch_size))
            check_outputs(models[-1].all_outputs, models[0].all_outputs)
        self.output = output = self._output(len(models[0].chosen))
        chosen, found = self._choose(models, outputs, top), []
        with progress(len(models), silent or self.silent, f"{self.masker.noun}s") as advance:
            for model in models:
                model.chosen = chosen
                found.append(self._explain(model, budget=budget))
                model.parts.release()
                advance(1)
        is_all = outputs is None and top is None
        details: dict[str, Any] = self._details() | {
            "method": ", ".join(dict.fromkeys(own.method for own in found)),
            "output_names": output.names if is_all else [output.labels[k] for k in chosen],
            "base_values": np.array([own.base_values for own in found]),
            "scores": None if found[0].scores is None else np.array([own.scores for own in found]),
        }
        details["classes"] = output.classes if is_all else None
        if self.dtype is not None:
            details["base_values"] = details["base_values"].astype(self.dtype)
            for own in found:
                own.values = own.values.astype(self.dtype)
        result = self.masker.explanation(inputs, [m.parts for m in models], found, **details)
        result = result[..., 0] if len(chosen) == 1 else result
        return result[0] if inputs.is_single else result

    def _caller(self, inputs: Inputs) -> tuple[Device, Callable[[Any], np.ndarray]]:
        """Where masked copies are built, and the model as a function of a batch of them."""
        home, is_gpu_model = CPU, self._is_gpu_model
        if is_gpu_model is None:
            is_gpu_model = self.adapter.takes_device_arrays(inputs.device.is_gpu)
        if is_gpu_model and not isinstance(inputs.items, list):
            if self.adapter.takes_host_rows:
                home = choose_device(self.device, inputs.device, repays_transfer=True)
            else:
                request = self.device if self.device.startswith("cuda") else "cuda"
                home = choose_device(request, inputs.device)
        device = home if self.device == "auto" else choose_device(self.device, inputs.device)
        wants_tensors = inputs.is_torch and not is_from(self.adapter.estimator, "torch")

        def call(batch: Any) -> np.ndarray:
            with home.active():
                batch = batch if isinstance(batch, list) else home.put(batch)
                if wants_tensors:
                    import torch

                    batch = torch.from_dlpack(batch)
                return self._predict(batch)

        return device, call

    def _choose(self, models: list[MaskedModel], outputs: Any, top: int | None) -> np.ndarray:
        if top is not None and outputs is not None:
            raise InputError("Choose the outputs with outputs= or with top=, not with both.")
        if top is not None:
            outputs = Explanation.argsort.flip[: check_count("top", top)]
        if isinstance(outputs, Deferred):
            each = [outputs.apply(Explanation(model.explained_outputs[0])) for model in models]
            return np.array(list(dict.fromkeys(np.transpose(each).ravel().tolist())))
        if outputs is None:
            return np.arange(self.output.count)
        outputs = outputs.tolist() if hasattr(outputs, "tolist") else outputs
        keys = [outputs] if isinstance(outputs, (str, numbers.Number)) else list(outputs)
        if not keys:
            raise InputError("outputs is empty. List some outputs, or pass None for all.")
        return np.array([self.output.position(key) for key in keys])

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.masker!r}, method={self.method!r})"
