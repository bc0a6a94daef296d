"""Finding the tokens of a document, as spans of its own characters."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, TypeAlias

from cuexplain.core.errors import InputError, InputTypeError
from cuexplain.models.libraries import is_from

Span: TypeAlias = tuple[int, int]

# Scripts that are written without spaces: Thai, Lao, Myanmar, Khmer, kana and Han.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U0003ffff]"
)
# Runs over the letters of `character_kind`. Python's own \w would cut a word at each accent.
_WORD = re.compile(r"w[wmj]*(?:'w[wmj]*)*|u[mj]*|ff|s(?:m|js)*")


@functools.lru_cache(maxsize=2**14)
def character_kind(character: str) -> str:
    """``w`` word, ``u`` unspaced script, ``m`` mark, ``j`` joiner, ``s`` symbol, ``f`` half a flag,
    ``'`` apostrophe, or a space for anything else."""
    category = unicodedata.category(character)
    if character in "\u200c\u200d\u00ad":
        return "j"
    if category[0] == "M" or "\U0001f3fb" <= character <= "\U0001f3ff":  # skin tones
        return "m"
    if category[0] in "LN" or character == "_":
        return "u" if _UNSPACED.match(character) else "w"
    if category in ("So", "Cn"):  # an emoji may be newer than Python's tables
        return "f" if "\U0001f1e6" <= character <= "\U0001f1ff" else "s"
    return "'" if character in "'’" else " "


def checked_tokenizer(tokenizer: Any) -> Any:
    if isinstance(tokenizer, str):
        try:
            return re.compile(tokenizer)
        except re.error as error:
            raise InputError(f"The tokenizer is not a regular expression: {error}.") from error
    if not (
        tokenizer is None
        or callable(tokenizer)
        or isinstance(tokenizer, re.Pattern)
        or is_from(tokenizer, "tokenizers")
    ):
        raise InputTypeError(
            "tokenizer must be None, a Hugging Face tokenizer, a function that returns tokens, or "
            f"a regular expression for what separates them, not {type(tokenizer).__name__}."
        )
    return tokenizer


def token_spans(text: str, tokenizer: Any) -> list[Span]:
    """At least one span, in order, without overlaps and without spaces at either end."""
    spans: list[Span] = []
    for start, stop in _raw_spans(text, tokenizer):
        token = text[start:stop]
        start, stop = stop - len(token.lstrip()), start + len(token.rstrip())
        if start >= stop:  # only spaces, or a special token
            continue
        if spans and start < spans[-1][1]:  # several tokens for the bytes of one character
            spans[-1] = spans[-1][0], max(stop, spans[-1][1])
        else:
            spans.append((start, stop))
    return spans or [(len(text) - len(text.lstrip()), len(text.rstrip()))]


def _raw_spans(text: str, tokenizer: Any) -> Iterable[Span]:
    if tokenizer is None:
        kinds = text.translate({ord(character): character_kind(character) for character in {*text}})
        return (word.span() for word in _WORD.finditer(kinds))
    if isinstance(tokenizer, re.Pattern):
        edges = [0, *(edge for gap in tokenizer.finditer(text) for edge in gap.span()), len(text)]
        return zip(edges[::2], edges[1::2], strict=True)
    if is_from(tokenizer, "transformers"):
        if not tokenizer.is_fast:
            raise InputError(
                "This tokenizer cannot say where its tokens are in the text. Load it with "
                "use_fast=True, or use words: maskers.Text()."
            )
        found = tokenizer(text, return_offsets_mapping=True, truncation=False, verbose=False)
    else:
        found = tokenizer(text) if callable(tokenizer) else tokenizer.encode(text)
    if hasattr(found, "offsets"):
        return found.offsets  # type: ignore[no-any-return]
    if hasattr(found, "keys") and "offset_mapping" in found:
        return found["offset_mapping"]  # type: ignore[no-any-return]
    return _located(text, found)


def _located(text: str, tokens: Iterable[Any]) -> Iterable[Span]:
    stop = 0
    for token in tokens:
        start = text.find(token, stop) if isinstance(token, str) else -1
        if start < 0:
            raise InputError(
                f"The tokenizer returned {token!r}, which is not next in the document. It must "
                "return pieces of the text in order, or a dict with their 'offset_mapping'."
            )
        stop = start + len(token)
        yield start, stop
