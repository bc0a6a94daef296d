"""A request's decisions and values as dicts that are ready for ``json.dumps``."""

from __future__ import annotations

from typing import Any

import numpy as np

from cuexplain.data.features import Aligned
from cuexplain.decisions.codebook import EXCLUDED, Codebook
from cuexplain.explain.base import BaseExplainer
from cuexplain.production.decisions import Decider, Decisions
from cuexplain.production.overview import Overview
from cuexplain.production.rows import SparseRow, json_value
from cuexplain.production.sentences import describe, headline, lead

_MOST_LISTED = 1000  # players; a wider sparse row lists only those that it stores or that count


class Answers:
    """Writes the answers to requests whose columns stand as those of ``rows`` do."""

    def __init__(
        self,
        explainer: BaseExplainer,
        decider: Decider,
        overview: Overview,
        codebook: Codebook,
        rows: Aligned,
    ) -> None:
        self.codebook, self._decider, self._overview = codebook, decider, overview
        self._unit, self._names = explainer.output.unit, list(map(str, rows.shown.names))
        self._labels = list(rows.given.names or explainer.features.labels)
        self._player_of, self._own_columns = rows.shown.of_column, rows.columns
        self._members: list[list[int]] = [[] for _ in self._names]
        for column, player in enumerate(self._player_of.tolist()):
            self._members[player].append(column)
        self._is_grouped = len(self._names) < len(self._labels)

    def write(
        self,
        decisions: Decisions,
        cells: list[Any],
        values: list[np.ndarray | None],
        trouble: str,
        audience: str,
        top: int,
    ) -> list[dict[str, Any]]:
        """One answer for each row. A row without values gets a fallback, because of ``trouble``."""
        results = [
            {"score": score, "decision": label, "confidence": confidence}
            for score, label, confidence in zip(
                decisions.scores.tolist(), decisions.labels, decisions.confidences, strict=True
            )
        ]
        explained = [row for row, own in enumerate(values) if own is not None]
        if audience == "technical":
            for row, result in enumerate(results):
                result |= self._technical(decisions, row, cells[row], values[row])
        elif explained:
            pushes = decisions.direction.of(explained).pushes(
                np.array([values[r] for r in explained])
            )
            reasons = self.codebook.rank(pushes, min(top, len(self._names)))
            for place, row in enumerate(explained):
                ranked = zip(
                    reasons.positions[place].tolist(),
                    reasons.strengths[place].tolist(),
                    strict=True,
                )
                listed = [
                    self._reason(*pair, cells[row], pushes[place])
                    for pair in ranked
                    if pair[0] >= 0
                ]
                results[row] |= self._business(decisions, row, listed)
                if self.codebook.excludes:
                    results[row][EXCLUDED] = bool(reasons.has_excluded[place])
        for row, result in enumerate(results):
            if values[row] is None:
                result |= self._fallback(decisions, row, trouble, audience, top)
            result["fallback"] = values[row] is None
        return results

    def _value(self, player: int, cells: Any) -> Any:
        members = self._members[player]
        if len(members) == 1:
            return json_value(cells[members[0]])
        return {self._labels[column]: json_value(cells[column]) for column in members}

    def _technical(
        self, decisions: Decisions, row: int, cells: Any, values: np.ndarray | None
    ) -> dict[str, Any]:
        output = int(decisions.explained[row])
        return {
            "prediction": float(decisions.outputs[row, output]),
            "base_value": float(self._decider.base[output]),
            "scale": self._unit,
            "output": self._decider.output_names[output],
            "features": [] if values is None else self._features(cells, values[:, output]),
        }

    def _features(self, cells: Any, contributions: np.ndarray) -> list[dict[str, Any]]:
        names, is_sparse = self._names, isinstance(cells, SparseRow)
        players: Any = range(len(names))
        if is_sparse and len(names) > _MOST_LISTED:
            players = np.union1d(contributions.nonzero()[0], self._player_of[list(cells)]).tolist()
            names, contributions = [names[player] for player in players], contributions[players]
        if is_sparse or self._is_grouped:
            values: Any = (self._value(player, cells) for player in players)
        else:
            values = map(json_value, cells)
        return [
            {"name": name, "value": value, "contribution": contribution}
            for name, value, contribution in zip(names, values, contributions.tolist(), strict=True)
        ]

    def _reason(self, code: int, strength: float, cells: Any, pushes: np.ndarray) -> dict[str, Any]:
        """Of features that share a code, the one that pushed hardest stands for them."""
        book = self.codebook
        player = max(book.members(code), key=pushes.__getitem__)
        name, value = self._names[player], self._value(player, cells)
        typical, is_category = None, False
        if not isinstance(value, dict):
            column = int(self._own_columns[self._members[player][0]])
            typical, is_category = self._overview.typical(column)
        reason = {"feature": name, "value": value, "typical": typical, "strength": strength}
        if book.is_named[code]:
            text = book.wordings[code] or str(book.codes[code])
        else:
            text = describe(name, value, typical, is_category)
        return {"code": book.codes[code]} | reason | {"text": text}

    def _business(
        self, decisions: Decisions, row: int, reasons: list[dict[str, Any]]
    ) -> dict[str, Any]:
        decider = self._decider
        texts = "; ".join(reason["text"].rstrip(".") for reason in reasons)
        why = f"{lead(decider, decisions, row)}: {texts or 'none'}"
        if not reasons and decisions.is_toward_decision[row]:
            why = f"No feature {'that may be named ' * self.codebook.excludes}pushed toward it"
        return {"reasons": reasons, "summary": f"{headline(decider, decisions, row)}. {why}."}

    def _fallback(
        self, decisions: Decisions, row: int, trouble: str, audience: str, top: int
    ) -> dict[str, Any]:
        ranked: list[tuple[str, float]] = []
        if self._overview.importances:
            by_column = np.take(self._overview.importances, self._own_columns)
            shares = np.bincount(self._player_of, by_column)
            players = np.argsort(-shares, kind="stable").tolist()
            if audience == "business":
                is_excluded = self.codebook.is_excluded
                players = [p for p in players if shares[p] > 0 and not is_excluded(p)][:top]
            ranked = [(self._names[player], float(shares[player])) for player in players]
        result: dict[str, Any] = {
            "fallback_reason": trouble,
            "global_importances": [{"feature": name, "share": share} for name, share in ranked],
        }
        if audience == "business":
            summary = headline(self._decider, decisions, row)
            summary += ". The reasons for this case are not available."
            if ranked:
                names = ", ".join(name for name, _ in ranked)
                summary += f" In general the model relies most on: {names}."
            result |= {"reasons": [], "summary": summary}
        return result
