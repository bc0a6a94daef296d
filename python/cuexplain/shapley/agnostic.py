"""The explainers of any model: cutting a job into games of bounded size."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import CELLS, allocate_result, batches, progress, thread_count
from cuexplain.core.device import Device, manages_device, to_host
from cuexplain.core.errors import (
    CuexplainError,
    InputError,
    TooLargeError,
    UnsupportedModelError,
    check_choice,
)
from cuexplain.data.background import as_background
from cuexplain.data.features import Aligned
from cuexplain.data.players import Groups
from cuexplain.data.table import as_table
from cuexplain.explain.base import Attributions
from cuexplain.explain.calling import CallingExplainer
from cuexplain.explain.masking import MaskedInputs, MixedTables
from cuexplain.models.links import Link
from cuexplain.shapley import designs
from cuexplain.shapley.designs import Plan
from cuexplain.shapley.fused import FusedModel, FusedRows
from cuexplain.shapley.games import Games, logit

MOST_ENUMERATED = 20  # a million coalitions for each background row
MOST_DIFFERING = 20_000  # one order of this many players is a table of 50 MiB
_GAMES_PER_STEP = 2**11  # on the CPU: enough for full batches, and few enough to show progress
# Sparse games share the dense columns that any of them stores, so few are played at once.
_SPARSE_ROWS, _SPARSE_BACKGROUND_ROWS = 4, 16
_MOST_PROBED = 4096  # background rows that each call predicts again, to notice a refit
_FUSED_CELLS = 2**18  # of a batch on the CPU: with no model to call, the cache sets the pace
_LONG_SECONDS = 30.0

_log = logging.getLogger("cuexplain")


class AgnosticExplainer(CallingExplainer):
    """See ``KernelExplainer`` for the parameters and attributes."""

    @manages_device
    def __init__(
        self,
        model: Any,
        data: Any = None,
        feature_names: Sequence[Any] | None = None,
        link: Any = "identity",
        *,
        masker: Any = None,
        groups: Groups = None,
        response: str = "auto",
        is_gpu_model: bool | None = None,
        device: str = "auto",
        dtype: Any = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
        seed: int | None = None,
        silent: bool = False,
    ) -> None:
        if seed is not None and random_state not in (0, seed):
            raise InputError("seed is another name for random_state. Pass one of them.")
        super().__init__(
            model,
            as_background(data, masker),
            response=response,
            is_gpu_model=is_gpu_model,
            device=device,
            n_jobs=n_jobs,
            random_state=random_state if seed is None else seed,
            silent=silent,
            feature_names=feature_names,
            groups=groups,
            dtype=dtype,
        )
        self._check_players()
        self.link = link_name(link)
        self._outputs = to_host(self._mixer.predict_table(self._data))
        step = -(-self._data.n_rows // _MOST_PROBED)
        self._probe = self._data.rows(slice(None, None, step)), self._outputs[::step]
        self._expected = self._weights @ self._outputs
        self.output = self.predictor.output(len(self._expected))
        if self.link == "logit":
            self._expected = logit(self._expected)
            self.output = dataclasses.replace(self.output, unit="log-odds", link=Link("logistic"))
        self.reason: str | None = None
        self._fused: FusedModel | None = None
        self._has_mentioned = False
        try:
            self._fused = FusedModel(self.predictor, self._data, n_jobs)
        except CuexplainError as error:  # the model has just been called, so that way is open
            self._give_up_structure(error)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"is_called": self._fused is None}

    def _check_players(self) -> None:
        """Refuse, before the model is called, more players than the method can handle."""

    def outputs(self, rows: Aligned) -> np.ndarray:
        outputs = super().outputs(rows)
        return logit(outputs) if self.link == "logit" else outputs  # type: ignore[no-any-return]

    def allowed_error(self, size: float) -> float:
        return super().allowed_error(max(size, float(abs(self._outputs).max())))

    def _explain(  # type: ignore[override]
        self,
        rows: Aligned,
        *,
        plan: Callable[[int], Plan],
        silent: bool = False,
        interactions: bool = False,
        taylor: bool = False,
        with_errors: bool = False,
        base_margin: Any = None,
    ) -> Attributions:
        mixer, is_logit = self._mixer.prepared_for(rows), self.link == "logit"
        called = MixedTables(mixer, rows.table, self._data, self._outputs, rows.players.of_column)
        table, fused = called.table, self._fused_rows(called, rows, base_margin)
        device, cells, threads = mixer.device, CELLS, 1
        if fused is not None:
            device = fused.choose_device(self.device, table.device, self.n_jobs)
            cells = _FUSED_CELLS
            if not (device.is_gpu or fused.composite.calls_model):
                threads = thread_count(self.n_jobs)
        n_players, n_outputs = len(rows.players), len(self._expected)
        shape = (table.n_rows, *[n_players] * (1 + interactions), n_outputs)
        values = allocate_result(shape, device=device)
        variances = allocate_result(shape, device=device) if with_errors else None
        base = None if base_margin is None else np.zeros((table.n_rows, n_outputs))
        weighted = np.flatnonzero(self._weights)
        partners = n_players if interactions else 1
        step, background_step = self._steps(len(weighted), partners, fused, device, threads)
        plan = functools.cache(plan)
        with progress(table.n_rows, silent or self.silent) as advance, device.active():
            for part in batches(table.n_rows, step):
                for others in batches(len(weighted), background_step):
                    positions, started = weighted[others], time.perf_counter()
                    inputs: MaskedInputs
                    if fused is None:
                        inputs, players = called.between(part, positions)
                    else:
                        inputs, players = fused.between(part, positions, device), fused.players
                    found, variance = Games(
                        inputs,
                        device.put(positions),
                        device.put(self._weights[positions]),
                        plan,
                        self._seed,
                        is_logit,
                        interactions,
                        with_errors,
                        cells,
                        threads,
                        taylor,
                    ).solve()
                    own = device.put(players)
                    where = (part, own[:, None], own) if interactions else (part, own)
                    values[where] += device.xp.moveaxis(found, 1, -1)
                    if variances is not None:
                        variances[where] += device.xp.moveaxis(variance, 1, -1)
                    if base is not None:
                        base[part] += self._weights[positions] @ to_host(inputs.background_outputs)
                    if fused is None and not (silent or self.silent):
                        steps_left = (table.n_rows - part.start) / (part.stop - part.start)
                        steps_left *= len(weighted) / background_step
                        self._mention_if_long((time.perf_counter() - started) * steps_left)
                advance(part.stop - part.start)
            errors = None if variances is None else device.xp.sqrt(variances, out=variances)
        return Attributions(values, errors, logit(base) if is_logit and base is not None else base)

    def _mention_if_long(self, seconds: float) -> None:
        if seconds > _LONG_SECONDS and not self._has_mentioned:
            self._has_mentioned = True
            _log.warning(
                "This will take about %s, because the model is called for every coalition. %s",
                datetime.timedelta(seconds=round(seconds)),
                self.reason,
            )

    def _fused_rows(self, called: MixedTables, rows: Aligned, base_margin: Any) -> FusedRows | None:
        """The games on the model's structure. After one surprise, the model is called for good."""
        if not (n_rows := called.table.n_rows):
            return None
        if (model := self._fused) is not None:
            offsets = None if base_margin is None else model.offsets(base_margin, n_rows)
            try:
                table = as_table(self.model_rows(rows))
                return model.checked_rows(table, called, offsets, self.n_jobs)
            except (UnsupportedModelError, InputError) as error:
                super()._check_fit()
                self._give_up_structure(error)
        if base_margin is not None:
            raise InputError(f"base_margin needs a model whose margin can be read. {self.reason}")
        return None

    def _check_fit(self) -> None:
        if self._fused is None:  # else a refit shows as a surprise, without a call of its own
            super()._check_fit()

    def _give_up_structure(self, error: CuexplainError) -> None:
        self._fused, self.reason = None, str(error).partition(" Use ")[0]

    def _steps(
        self, n_background: int, n_partners: int, fused: FusedRows | None, on: Device, threads: int
    ) -> tuple[int, int]:
        """How many explained rows, and how many background rows, are played at once."""
        width, is_wide = (fused or self._mixer).width, self._mixer.is_wide and fused is None
        if is_wide:
            stored = self._data.native.nnz // self._data.n_rows + 1
            width = min(width, stored * (_SPARSE_ROWS + _SPARSE_BACKGROUND_ROWS))
        games = max(1, CELLS // (width * n_partners * len(self._expected)))
        if not on.is_gpu:
            games = min(games, _GAMES_PER_STEP * (1 if fused is None else 4 * threads))
        against = min(n_background, games, _SPARSE_BACKGROUND_ROWS if is_wide else games)
        against = n_background if self.link == "logit" else against
        rows = max(1, games // against)
        return min(rows, _SPARSE_ROWS) if is_wide else rows, against


def link_name(link: Any) -> str:
    """``"identity"`` or ``"logit"``, from that name or from its function in ``links``."""
    is_shaps = getattr(link, "__module__", "").startswith(("shap.", "cuexplain."))
    name = getattr(link, "__name__", str(link)) if is_shaps else link
    check_choice("link", name, ("identity", "logit"))
    return str(name)


def enumeration(n_players: int, budget: int) -> Plan | None:
    """The exact plan, if a budget of coalitions covers it."""
    if n_players <= MOST_ENUMERATED and 2 * designs.count_pairs(n_players) <= budget:
        return Plan(designs.complete, (n_players,))
    return None


def permutations(n_players: int, budget: int, name: str) -> Plan:
    """As many orders as a budget of coalitions allows; ``name`` is the budget's in errors."""
    if n_players > MOST_DIFFERING:
        raise TooLargeError(
            f"A row differs from the background in {n_players:,} features, and the limit is "
            f"{MOST_DIFFERING:,}. Join features with groups=."
        )
    repeats = (budget - 1) // (2 * (n_players - 1))  # the row itself takes one prediction
    if not repeats:
        raise InputError(
            f"{name}={budget} is too small a budget for the {n_players} features in which a row "
            f"differs from the background. Pass at least {2 * n_players - 1}, or join features "
            "with groups=."
        )
    return Plan(designs.prefixes, (n_players,), repeats)
