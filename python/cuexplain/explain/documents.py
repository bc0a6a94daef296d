"""Explanations of documents, each of which has tokens of its own."""

from __future__ import annotations

import numbers
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuexplain.core.errors import InputError
from cuexplain.data.frames import make_frame
from cuexplain.explain import storage
from cuexplain.explain.explanation import Explanation, summary_frame

_PER_DOCUMENT = ("base_values", "scores")
_DETAILS = ("output_names", "method", "scale", "classes", "access")
_EDGES = re.compile(r"\A[\s!-/:-@\[-`{-~‐-‧。、，！？]+|[\s!-/:-@\[-`{-~‐-‧。、，！？]+\Z")


class TokensExplanation(Explanation):
    """One document. Its features are its tokens, which ``data`` and ``feature_names`` hold."""

    @property
    def data(self) -> Any:
        return np.array(self.feature_names, object)[()]

    @data.setter
    def data(self, tokens: Any) -> None:
        if len(tokens) != self.size("feature"):
            raise InputError(f"There are {len(tokens)} tokens for {self.size('feature')} values.")
        self.feature_names = list(tokens)

    def _positions(self, axis: str, key: Any) -> Any:
        if axis == "feature" and isinstance(key, str) and key not in self.feature_names:
            words = list(map(_bare, self.feature_names))
            return words.index(key) if key in words else super()._positions(axis, key)
        return super()._positions(axis, key)

    def to_frame(self, library: str | None = None) -> Any:  # type: ignore[override]
        """A row for each token, as for several documents."""
        if "feature" not in self.axes:
            return super().to_frame(library)
        return DocumentsExplanation.of_each([self]).to_frame(library)

    def save(self, path: str | os.PathLike[str]) -> None:
        if "feature" not in self.axes:
            return super().save(path)
        index = None if self.index is None else [self.index]
        return DocumentsExplanation.of_each([self], index)._save(path, is_single=True)  # type: ignore[attr-defined, no-any-return]


class DocumentsExplanation(Explanation):
    """Several documents. ``e[i]`` is one of them, and ``e.abs.mean(0)`` pools equal words.

    ``values``, ``error_std`` and ``data`` hold an array for each document. They are stacked if
    all documents have equally many tokens, and are arrays of objects if not.
    """

    def __init__(
        self,
        tokens: Sequence[Sequence[str]],
        values: Sequence[np.ndarray],
        error_std: Sequence[np.ndarray] | None = None,
        **details: Any,
    ) -> None:
        super().__init__(Explanation(np.empty(0)))
        self.tokens = list(map(list, tokens))
        vars(self)["values"] = _stacked(values)
        self.error_std = None if error_std is None else _stacked(error_std)
        self.axes = ("row", "feature", "output")[: 1 + values[0].ndim]
        self.feature_names = self.tokens
        vars(self).update(details)

    @staticmethod
    def of_each(documents: Sequence[Explanation], index: Any = None) -> Explanation:
        """The explanations of single documents as one, with a first axis of rows."""
        first = documents[0]

        def each(name: str) -> Any:
            is_missing = getattr(first, name) is None
            return None if is_missing else [getattr(document, name) for document in documents]

        details: dict[str, Any] = {
            name: each(name) and np.array(each(name)) for name in _PER_DOCUMENT
        }
        details |= {name: getattr(first, name) for name in _DETAILS} | {"index": index}
        if "feature" in first.axes:
            arrays = each("feature_names"), each("values"), each("error_std")
            return DocumentsExplanation(*arrays, **details)
        result = Explanation(each("values"), error_std=each("error_std"), axes=("row", *first.axes))
        return result.replaced(**details, feature_names=None)

    def _document(self, position: int) -> Explanation:
        own: dict[str, Any] = {
            name: None if (array := getattr(self, name)) is None else array[position]
            for name in ("values", "error_std", *_PER_DOCUMENT)
        }
        document = TokensExplanation(**own, feature_names=self.tokens[position], axes=self.axes[1:])
        index = None if self.index is None else self.index[position]
        return document.replaced(index=index, **{name: getattr(self, name) for name in _DETAILS})

    @property  # type: ignore[misc]
    def data(self) -> Any:
        return _stacked([np.array(tokens, object) for tokens in self.tokens])

    @property
    def shape(self) -> tuple[Any, ...]:
        """With None for the tokens if their number differs between documents."""
        if self.values.dtype != object:
            return tuple(self.values.shape)
        return (len(self), None, *self.values[0].shape[1:])

    def size(self, axis: str) -> int:
        if axis == "feature":
            raise InputError(
                "Each document has tokens of its own. Take one document with e[0], or pool equal "
                "words with e.abs.mean(0)."
            )
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1  # type: ignore[no-any-return]

    def __getitem__(self, key: Any) -> Explanation:
        keys = key if isinstance(key, tuple) else (key,)
        if isinstance(key, str):
            keys = (slice(None), key)
        elif not keys or keys[0] is Ellipsis:
            keys = keys[1:] if len(keys) > len(self.axes) else (slice(None), *keys)
        rows = self._positions("row", keys[0])
        if isinstance(rows, numbers.Integral):
            return self._document(int(rows))[keys[1:]]
        documents = [self._document(row)[keys[1:]] for row in np.arange(len(self))[rows]]
        if not documents:
            raise IndexError("The selection holds no document.")
        return self.of_each(documents, None if self.index is None else self.index[rows])

    def _own_outputs(self, positions: Any, which: str) -> Explanation:
        each = [self[row, :, position] for row, position in enumerate(positions.tolist())]
        scale = f"{self.scale} of the document's {which} class"
        return self.of_each(each, self.index).replaced(output_names=None, scale=scale)

    def predicted(self, classes: Any = None) -> Explanation:
        if classes is not None or "output" not in self.axes:
            return super().predicted(classes)
        return self._own_outputs((self.sum(1).values + self.base_values).argmax(1), "predicted")

    def _reduced(self, how: str, axis: int | None, *arguments: Any) -> Explanation:
        values = np.concatenate(list(self.values))
        if axis is None:
            return Explanation(values, axes=self.axes[1:])._reduced(how, None, *arguments)
        if position := range(len(self.axes))[axis]:
            each = (self._document(row) for row in range(len(self)))
            return self.of_each(
                [e._reduced(how, position - 1, *arguments) for e in each], self.index
            )
        number: dict[str, int] = {}
        words = [number.setdefault(_bare(t), len(number)) for own in self.tokens for t in own]
        by_word = np.split(values[np.argsort(words)], np.bincount(words).cumsum()[:-1])
        reduce = getattr(np, how)
        result = Explanation(
            [reduce(own, *arguments, axis=0) for own in by_word],
            None if self.base_values is None else reduce(self.base_values, *arguments, axis=0),
            feature_names=list(number),
            axes=self.axes[1:],
        )
        return result.replaced(**{name: getattr(self, name) for name in _DETAILS})

    def _repr_html_(self) -> str | None:
        return None  # `plots.text` draws it

    def summary(self, library: str | None = None) -> Any:  # type: ignore[override]
        """A frame of each word's ``mean_abs`` and signed ``mean`` where it occurs."""
        titles, means = self.mean(0)._by_feature()
        return summary_frame(titles, self.abs.mean(0).values.ravel(), means[0], library)

    def to_frame(self, library: str | None = None) -> Any:  # type: ignore[override]
        """A row for each token: ``document``, ``token``, and ``value`` or ``value:output``."""
        table = self._token_table()
        titles, matrix = table._by_feature()
        columns = {"document": table.index, "token": [t for own in self.tokens for t in own]}
        return make_frame(columns | dict(zip(titles, matrix.T, strict=True)), library)

    def _token_table(self) -> Explanation:
        """A plain explanation with a row for each token, whose index is the document's position."""
        documents = np.repeat(np.arange(len(self)), list(map(len, self.tokens)))
        table = Explanation(
            np.concatenate(list(self.values))[:, None],
            data=np.array([[token] for own in self.tokens for token in own], object),
            feature_names=["value"],
            index=documents,
            error_std=None
            if self.error_std is None
            else np.concatenate([*self.error_std])[:, None],
            axes=self.axes,
            **{n: a[documents] for n in _PER_DOCUMENT if (a := getattr(self, n)) is not None},
        )
        return table.replaced(**{name: getattr(self, name) for name in _DETAILS})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Parquet file with a row for each token, which :meth:`load` reads back."""
        self._save(path, is_single=False)

    def _save(self, path: str | os.PathLike[str], is_single: bool) -> None:
        table = self._token_table()
        names = [name for name in vars(table) if name != "access"]
        labels = self.index if self.index is None else list(self.index)
        table.documents = {"is_single": is_single, "labels": labels}  # type: ignore[attr-defined]
        storage.save(table, [*names, "documents"], path)


def from_token_table(table: Explanation, is_single: bool, labels: list[Any] | None) -> Explanation:
    """The explanation that was saved as ``table``."""
    starts = np.unique(table.index, return_index=True)[1]

    def each(array: np.ndarray | None) -> Any:
        return None if array is None else np.split(array[:, 0], starts[1:])

    details = {n: a[starts] for n in _PER_DOCUMENT if (a := getattr(table, n)) is not None}
    details |= {name: getattr(table, name) for name in _DETAILS}
    details["index"] = None if labels is None else np.fromiter(labels, object)
    arrays = each(table.data), each(table.values), each(table.error_std)
    result = DocumentsExplanation(*arrays, **details)
    return result[0] if is_single else result


def _stacked(arrays: Sequence[np.ndarray]) -> np.ndarray:
    is_regular = len({len(array) for array in arrays}) == 1
    return np.stack(arrays) if is_regular else np.fromiter(arrays, object)


def _bare(token: str) -> str:
    """A token without the spaces and punctuation that it owns."""
    return _EDGES.sub("", token) or token.strip()
