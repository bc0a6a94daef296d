"""Documents with some of their tokens removed or replaced."""

from __future__ import annotations

import bisect
import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cuexplain.core.device import Device
from cuexplain.core.errors import InputError, InputTypeError
from cuexplain.data.hierarchy import Hierarchy
from cuexplain.explain.documents import DocumentsExplanation
from cuexplain.explain.explanation import Explanation
from cuexplain.explain.maskers.base import Inputs, Masker, Parts, PartValues
from cuexplain.explain.maskers.tokens import Span, character_kind, checked_tokenizer, token_spans
from cuexplain.models.model import Model

_BATCH_CHARACTERS, _BATCH_DOCUMENTS = 2**18, 1024
# What may end a token, from the strongest break to the weakest.
_BREAKS = [r"\n\s*\n", r"[.!?。！？؟।\n]", r"[,;:，；：、،()—–]", r"\s"]
_ENDINGS = [re.compile(rf"{ending}\W*\Z") for ending in _BREAKS]


class Text(Masker):
    """Explains documents by their words or tokens. The model gets a list of strings.

    Each token owns the spaces and punctuation up to the next, so the tokens of a result join to
    give the document exactly.

    Parameters
    ----------
    tokenizer : tokenizer, callable or str, optional
        By default tokens are words and emoji, and single characters in scripts without spaces. Or a
        Hugging Face tokenizer, a function that cuts a string into a list of its pieces, or a
        regular expression for what separates tokens.
    mask_token : str, optional
        What replaces a hidden token; ``""`` removes it. By default the tokenizer's mask token if it
        has one, else ``""``.

    Examples
    --------
    >>> from cuexplain import Explainer, maskers
    >>> def praise(documents):
    ...     return [document.count("good") for document in documents]
    >>> e = Explainer(praise, maskers.Text())(["A good film."])
    >>> e[0].data.tolist(), abs(e[0].values).round(6).tolist()
    (['A ', 'good ', 'film.'], [0.0, 1.0, 0.0])
    """

    noun = "document"

    def __init__(self, tokenizer: Any = None, mask_token: str | None = None) -> None:
        self.tokenizer = checked_tokenizer(tokenizer)
        if mask_token is None:
            mask_token = getattr(tokenizer, "mask_token", None) or ""
        if not isinstance(mask_token, str):
            raise InputTypeError(f"mask_token must be a string or None, not {mask_token!r}.")
        self.mask_token = mask_token

    def prepare(self, model: Model) -> None:
        model.use_tokenizer(self.tokenizer)

    def read(self, X: Any) -> Inputs:
        is_single = isinstance(X, str)
        is_column = len(getattr(X, "shape", (0,))) == 1 and not isinstance(X, (Mapping, bytes))
        if not (is_single or (is_column and hasattr(X, "__iter__"))):
            raise InputTypeError(
                f"Pass the documents as a list or one column of strings, not a {type(X).__name__}."
            )
        cells = X.to_arrow() if hasattr(X, "to_cupy") else X
        documents = [X] if is_single else list(getattr(cells, "to_pylist", lambda: cells)())
        if not documents:
            raise InputError("There are no documents. Pass at least one.")
        for position, document in enumerate(documents):
            if not isinstance(document, str):
                raise InputTypeError(
                    f"Document {position} is a {type(document).__name__}, not a string. "
                    "Decode it, or leave it out if it is missing."
                )
            if not document.strip():
                raise InputError(f"Document {position} is empty: it has no token to explain.")
        return Inputs(list(map(str, documents)), is_single, X.index if hasattr(X, "iloc") else None)

    def split(self, item: str, device: Device, most_parts: int | None) -> Tokens:
        return Tokens(item, token_spans(item, self.tokenizer), self.mask_token, not self.tokenizer)

    def explanation(
        self, inputs: Inputs, parts: Sequence[Tokens], found: Sequence[PartValues], **details: Any
    ) -> Explanation:
        errors = [
            np.full_like(own.values, np.nan) if own.error_std is None else own.error_std
            for own in found
        ]
        return DocumentsExplanation(
            [part.tokens for part in parts],
            [own.values for own in found],
            errors if any(own.error_std is not None for own in found) else None,
            index=inputs.index,
            **details,
        )

    def __repr__(self) -> str:
        tokens = "words" if self.tokenizer is None else type(self.tokenizer).__name__
        return f"Text({tokens}, mask_token={self.mask_token!r})"


class Tokens(Parts):
    """A document's tokens. ``are_words`` says that two must never run together."""

    def __init__(self, text: str, spans: list[Span], mask_token: str, are_words: bool) -> None:
        edges = [0, *(start for start, _ in spans[1:]), len(text)]
        self.tokens = [text[start:stop] for start, stop in itertools.pairwise(edges)]
        self.sizes = np.ones(len(spans))
        self.batch_size = max(2, min(_BATCH_DOCUMENTS, _BATCH_CHARACTERS // len(text)))
        choices: list[str] = []  # each token, and then what stands for it
        for (start, stop), first, token in zip(spans, edges, self.tokens, strict=False):
            if mask_token:
                hidden = text[first:start] + mask_token + token[stop - first :]
            else:  # "un" and "able " must not become "un" with no space after it
                follows_word = first > 0 and character_kind(text[first - 1]) in "wm"
                hidden = " " * (follows_word and (are_words or token[-1].isspace()))
            choices += token, hidden
        self._choices = list(filter(None, choices))
        self._owners, stands_in = np.divmod(np.flatnonzero(list(map(bool, choices))), 2)
        self._stands_in = stands_in.astype(bool)

    @functools.cached_property
    def hierarchy(self) -> Hierarchy:
        """Paragraphs, sentences, clauses and words, each halved until one is left."""
        breaks: list[list[int]] = [[] for _ in range(len(_BREAKS) + 1)]
        for position, token in enumerate(self.tokens, 1):
            breaks[_weakness(token)].append(position)
        breaks = list(filter(None, breaks))

        def split(start: int, stop: int) -> int:
            """At the strongest kind of break, the one that is nearest to the middle."""
            for own in breaks:
                after = bisect.bisect_left(own, (start + stop) / 2)
                early = own[after - 1] - start if after else 0
                late = stop - own[after] if after < len(own) else 0
                if early > 0 or late > 0:
                    break
            return start + early if early >= late else stop - late

        return Hierarchy.by_splitting(len(self), split)

    def masked(self, kept: np.ndarray) -> list[str]:
        chosen = (kept.take(self._owners, axis=1) != self._stands_in).tobytes()
        width = len(self._choices)
        rows = (chosen[start : start + width] for start in range(0, len(chosen), width))
        return ["".join(itertools.compress(self._choices, row)) for row in rows]


@functools.lru_cache(maxsize=2**12)
def _weakness(token: str) -> int:
    ranks = (rank for rank, ending in enumerate(_ENDINGS) if ending.search(token[-16:]))
    return next(ranks, len(_ENDINGS))
