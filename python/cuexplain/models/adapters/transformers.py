"""Hugging Face pipelines and models that classify text or images."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.core.batching import batches
from cuexplain.core.device import to_host
from cuexplain.core.errors import InputError, UnsupportedModelError
from cuexplain.models.adapters.torch import Module, evaluating
from cuexplain.models.libraries import is_a, is_from
from cuexplain.models.links import Link
from cuexplain.models.model import Model
from cuexplain.models.output import Output

_DOCUMENTS_AT_ONCE = 32  # attention takes memory in the square of a document's length


def adapt(candidate: Any) -> Model | None:
    if is_a(candidate, "TextClassificationPipeline", "ImageClassificationPipeline"):
        return ClassificationPipeline(candidate)
    if is_a(candidate, "Pipeline", "PreTrainedModel"):
        heads = (cls.__name__ for cls in type(candidate).__mro__)
        if any("ForSequenceClassification" in h or "ForImageClassification" in h for h in heads):
            return Classifier(candidate)
        raise UnsupportedModelError(
            f"A {type(candidate).__name__} does not classify whole documents or images. Pass a "
            "function that calls it and returns a row of numbers for each input."
        )
    return None


class Classifier(Module):
    """Its margin is its logits. Text is cut to the length that the model takes."""

    bound_method = None
    tokenizer: Any = None

    @property
    def network(self) -> Any:
        return self.estimator

    @property
    def name(self) -> str:
        return type(self.estimator).__name__

    def bind(self, method: Any) -> None:
        self.given, self.bound_method = method, "margin"

    @property
    def takes_documents(self) -> bool:
        return bool(self.network.main_input_name == "input_ids")

    def use_tokenizer(self, tokenizer: Any) -> None:
        if self.tokenizer is None and not is_from(tokenizer, "transformers"):
            raise InputError(
                f"A {self.name} takes token ids. Pass maskers.Text(tokenizer) with its tokenizer, "
                "or pass a transformers pipeline as the model."
            )
        self.tokenizer = tokenizer if self.tokenizer is None else self.tokenizer

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return bool(self.network.device.type == "cuda")

    @property
    def _labels(self) -> list[Any]:
        names = self.network.config.id2label
        return [names[position] for position in sorted(names)]

    @property
    def classes(self) -> list[Any] | None:
        return self._labels if len(self._labels) > 1 and self.link.kind != "identity" else None

    @property
    def link(self) -> Link:
        problem = self.network.config.problem_type
        if problem == "regression":
            return Link()
        is_each = problem == "multi_label_classification" or len(self._labels) == 1
        return Link("logistic" if is_each else "softmax")

    def has(self, method: str) -> bool:
        is_regression = self.link.kind == "identity"
        return method in ("margin", "predict" if is_regression else "predict_proba")

    def margin_output(self, count: int) -> Output:
        return Output("logit", count, self.link, self.classes)

    def call(self, method: str, rows: Any) -> Any:
        logits = self._text_logits(rows) if isinstance(rows, list) else self._image_logits(rows)
        logits = logits.detach().double().cpu().numpy()
        return logits if method == "margin" else self.link(logits)

    def _image_logits(self, images: Any) -> Any:
        if images.ndim != 4 or images.shape[1] != getattr(self.network.config, "num_channels", 3):
            raise InputError(
                f"A {self.name} takes its processor's pixel_values, with channels first, not "
                f"images of shape {images.shape[1:]}. For raw images, pass a pipeline."
            )
        return super().call("__call__", images).logits

    def _text_logits(self, documents: list[str]) -> Any:
        import torch

        tokenizer, network, logits = self.tokenizer, self.network, []
        room = getattr(network.config, "max_position_embeddings", None) or np.inf
        longest = min(tokenizer.model_max_length, room)
        options = {"truncation": True, "max_length": longest} if longest < 10**9 else {}
        can_pad = tokenizer.pad_token is not None and network.config.pad_token_id is not None
        order = np.argsort(list(map(len, documents)))  # like lengths need little padding
        with evaluating(network):
            for batch in batches(len(order), _DOCUMENTS_AT_ONCE if can_pad else 1):
                texts = [documents[position] for position in order[batch]]
                encoded = tokenizer(texts, padding=can_pad, return_tensors="pt", **options)
                logits.append(network(**encoded.to(network.device)).logits)
        return torch.cat(logits)[np.argsort(order).tolist()]


class ClassificationPipeline(Classifier):
    """Gives the scores that the pipeline gives, for every label."""

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self.tokenizer = estimator.tokenizer
        self.bound_method = self.method_for("auto")

    @property
    def network(self) -> Any:
        return self.estimator.model

    def bind(self, method: Any) -> None:
        self.given = method

    def takes_device_arrays(self, data_on_gpu: bool) -> bool:
        return False  # its processor works on the host

    def _image_logits(self, images: Any) -> Any:
        images = to_host(images)
        if images.dtype != np.uint8:
            raise InputError(
                f"A pipeline takes raw images of dtype uint8, not {images.dtype}. For images that "
                "are already processed, pass the pipeline's model."
            )
        encoded = self.estimator.image_processor(images=list(images), return_tensors="pt")
        with evaluating(network := self.network):
            return network(encoded["pixel_values"].to(network.device, network.dtype)).logits
