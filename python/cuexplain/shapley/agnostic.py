"""The explainers that only call the model: cutting a job into games of bounded size."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cuexplain.core.batching import allocate_result, batches, progress
from cuexplain.core.device import Array, manages_device, to_host
from cuexplain.core.errors import InputError, TooLargeError, check_choice
from cuexplain.core.options import seed_from
from cuexplain.data.background import as_background
from cuexplain.data.players import Groups
from cuexplain.data.table import SparseTable, Table
from cuexplain.explain.mixer import Mixer, check_outputs
from cuexplain.models.predictor import Predictor
from cuexplain.shapley import designs
from cuexplain.shapley.background_explainer import CELLS, BackgroundExplainer
from cuexplain.shapley.designs import Plan
from cuexplain.shapley.games import Games, Side, logit

MOST_ENUMERATED = 20  # a million coalitions for each background row
MOST_DIFFERING = 20_000  # one order of this many players is a table of 50 MiB
_GAMES_PER_STEP = 2**11  # on the CPU: enough for full batches, and few enough to show progress
# Sparse games share the dense columns that any of them stores, so few are played at once.
_SPARSE_ROWS, _SPARSE_BACKGROUND_ROWS, _SPARSE_WIDTH = 4, 16, 512


class AgnosticExplainer(BackgroundExplainer):
    """See ``KernelExplainer`` for the parameters."""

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
        background = as_background(data, masker)
        table = background.table
        predictor = Predictor(model, response, is_gpu_model, data_on_gpu=table.device.is_gpu)
        super().__init__(model, background, predictor.column_names, feature_names, groups, dtype)
        self._check_players()
        is_shaps = getattr(link, "__module__", "").startswith("shap.")
        self.link = getattr(link, "__name__", str(link)) if is_shaps else link
        check_choice("link", self.link, ("identity", "logit"))
        self.silent, self._seed = silent, seed_from(random_state if seed is None else seed)
        self._mixer = Mixer(predictor, table, device, n_jobs)
        self._is_wide = isinstance(table, SparseTable) and table.n_columns > _SPARSE_WIDTH
        self._outputs = to_host(self._predict(self._mixer, table))
        self._expected = background.weights @ self._outputs
        if self.link == "logit":
            self._expected = logit(self._expected)
        self.scale = "log-odds" if self.link == "logit" else predictor.scale
        self._output_names = predictor.output_names(len(self._expected))

    def _check_players(self) -> None:
        """Refuse, before the model is called, more players than the method can handle."""

    def _narrowed(self, mixer: Mixer, *tables: Table) -> tuple[Mixer, np.ndarray]:
        """A mixer for the columns in which these rows can differ, and those columns."""
        if not self._is_wide:
            return mixer, np.arange(mixer.width)
        stored = [table.native.indices for table in tables]
        columns = np.unique(np.concatenate([*stored, [0]]))
        return mixer.narrowed(columns), columns

    def _predict(self, mixer: Mixer, table: Table) -> Array:
        blocks: list[Array] = []
        for part in batches(table.n_rows, 64 if self._is_wide else mixer.batch_rows):
            rows = _rows(table, part)
            narrow, _ = self._narrowed(mixer, rows)
            blocks.append(narrow.predict(narrow.encode(rows)))
            check_outputs(blocks[-1], blocks[0])
        with mixer.device.active():
            return mixer.device.xp.concatenate(blocks)

    def _like_background(self, table: Table) -> Table:
        is_sparse = isinstance(self.background.table, SparseTable)
        if isinstance(table, SparseTable) == is_sparse:
            return table
        self._mixer.check_sparseness(table)
        if not is_sparse:
            return table
        return SparseTable(type(self.background.data)(to_host(table.numbers())))

    def _compute(  # type: ignore[override]
        self,
        table: Table,
        *,
        plan: Callable[[int], Plan],
        silent: bool | None = None,
        interactions: bool = False,
        with_errors: bool = False,
    ) -> tuple[Array, Array | None]:
        table, background = self._like_background(table), self.background
        mixer, is_logit = self._mixer.widened(table), self.link == "logit"
        device, n_players, n_outputs = mixer.device, len(self._players), len(self._expected)
        shape = (table.n_rows, *[n_players] * (1 + interactions), n_outputs)
        values = allocate_result(shape, device=device)
        variances = allocate_result(shape, device=device) if with_errors else None
        weighted = np.flatnonzero(background.weights)
        step, background_step = self._steps(len(weighted), n_players if interactions else 1)
        plan = functools.cache(plan)

        @functools.lru_cache(maxsize=1)
        def opponents(start: int, stop: int) -> Table:
            is_all = stop - start == len(background)
            return background.table if is_all else background.table.rows(weighted[start:stop])

        encode = functools.lru_cache(maxsize=1)(lambda mixer, rows: mixer.encode(rows))
        hidden = self.silent if silent is None else silent or self.silent
        with progress(table.n_rows, hidden) as advance, device.active():
            for part in batches(table.n_rows, step):
                rows = _rows(table, part)
                outputs = self._predict(mixer, rows)
                check_outputs(outputs, self._outputs)
                for others in batches(len(weighted), background_step):
                    against, positions = opponents(others.start, others.stop), weighted[others]
                    narrow, columns = self._narrowed(mixer, rows, against)
                    players, of_column = np.unique(
                        self._players.of_column[columns], return_inverse=True
                    )
                    found, variance = Games(
                        narrow,
                        Side(narrow.encode(rows), outputs),
                        Side(encode(narrow, against), device.put(self._outputs[positions])),
                        device.put(positions),
                        device.put(background.weights[positions]),
                        of_column,
                        plan,
                        self._seed,
                        is_logit,
                        interactions,
                    ).solve()
                    own = device.put(players)
                    where = (part, own[:, None], own) if interactions else (part, own)
                    values[where] += device.xp.moveaxis(found, 1, -1)
                    if variances is not None:
                        variances[where] += device.xp.moveaxis(variance, 1, -1)
                advance(rows.n_rows)
            return values, None if variances is None else device.xp.sqrt(variances, out=variances)

    def _steps(self, n_background: int, n_partners: int) -> tuple[int, int]:
        """How many explained rows, and how many background rows, are played at once."""
        width = self._mixer.width
        if self._is_wide:
            stored = self.background.data.nnz // len(self.background) + 1
            width = min(width, stored * (_SPARSE_ROWS + _SPARSE_BACKGROUND_ROWS))
        games = max(1, CELLS // (width * n_partners * len(self._expected)))
        if not self._mixer.device.is_gpu:
            games = min(games, _GAMES_PER_STEP)
        against = min(n_background, games, _SPARSE_BACKGROUND_ROWS if self._is_wide else games)
        against = n_background if self.link == "logit" else against
        rows = max(1, games // against)
        return min(rows, _SPARSE_ROWS) if self._is_wide else rows, against


def _rows(table: Table, part: slice) -> Table:
    return table if part.stop - part.start == table.n_rows else table.rows(part)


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
