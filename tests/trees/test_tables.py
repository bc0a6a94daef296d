"""The CPU's tables and the low-rank secants, forced on and off, against enumeration."""

import functools
import tracemalloc

import numpy as np
import pytest
from scipy.special import expit

from cuexplain import Background, TreeExplainer
from cuexplain.data.table import as_table
from cuexplain.kernels.cpu import key_counts, subtrees, tables
from cuexplain.kernels.patterns import collect_patterns, plan_pieces
from cuexplain.models.compiled import CompiledModel
from cuexplain.models.links import EachMargin, Link
from cuexplain.shapley.tree import interventional
from cuexplain.shapley.tree.game import Job
from cuexplain.shapley.tree.secants import factor_secants
from tests.trees import enumeration as exact
from tests.trees.enumeration import assert_close
from tests.trees.test_against_enumeration import COLUMNS, GROUPINGS, case, chain, check_all

# The rows planned for, and the longest key: large subtrees, small ones, and some leaves with none.
CHOICES = {"large": (2**22, 14), "small": (8, 14), "some": (2**22, 4), "none": None}


@pytest.fixture
def choose(monkeypatch):
    """Overrule the cost model. Returns a list that gains the tables of every look-up."""

    def overrule(choice):
        used, look_up, list_cycles = [], tables._look_up, subtrees.list_cycles
        monkeypatch.setattr(tables, "_look_up", lambda *a: (used.append(a[0]), look_up(*a)))
        monkeypatch.setattr(subtrees, "repays_planning", lambda *_: CHOICES[choice] is not None)
        if CHOICES[choice]:
            monkeypatch.setattr(Job, "planned_rows", CHOICES[choice][0])
            monkeypatch.setattr(subtrees, "MOST_BITS", CHOICES[choice][1])
            monkeypatch.setattr(subtrees, "_SWEEP_SCALE", 1e9)
            monkeypatch.setattr(subtrees, "list_cycles", lambda *a: 1e9 * list_cycles(*a))
        return used

    return overrule


@functools.cache
def solved(seed, with_background):
    ensemble, predict, X, background, weights = case(seed, n_rows=[150, 3, 45][seed % 3])
    groups, player_of = GROUPINGS[seed // 8 % 2]
    if not with_background:
        return ensemble, None, groups, X, exact.path_game(ensemble, X, player_of)
    worth = exact.background_game(predict, X, background, player_of, weights)
    return ensemble, Background(background, weights), groups, X, worth


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize("with_background", [False, True])
@pytest.mark.parametrize("seed", [0, 2, 4, 5, 6, 7, 13, 15])
def test_every_choice_gives_the_values_of_the_definition(seed, with_background, choice, choose):
    used = choose(choice)
    ensemble, background, groups, X, worth = solved(seed, with_background)
    check_all(TreeExplainer(ensemble, background, groups=groups, device="cpu"), X, worth, 1e-12)
    assert bool(used) == (choice != "none")


@pytest.mark.parametrize("with_background", [False, True])
def test_an_oblivious_tree_is_one_table(with_background, choose):
    rng, used = np.random.default_rng(1), choose("large")

    def grow(tests):
        if not tests:
            return rng.choice([0, rng.random()]), rng.choice([0, rng.normal()])
        return *tests[0], grow(tests[1:]), grow(tests[1:])

    levels = [
        [(rng.integers(1, COLUMNS), rng.integers(6), rng.random() < 0.5) for _ in range(d)]
        for d in (5, 4, 1, 5)
    ]
    levels[0][3] = (0, list(range(0, 70, 3)), True)
    ensemble = exact.ensemble_of([grow(tests) for tests in levels], COLUMNS, 2, [0, 1, 0, 1])
    X, background = exact.awkward_rows(rng, 140, COLUMNS), exact.awkward_rows(rng, 3, COLUMNS)
    worth = exact.path_game(ensemble, X, range(COLUMNS))
    if with_background:
        predict = functools.partial(exact.path_mean, ensemble, known=np.ones(COLUMNS))
        worth = exact.background_game(predict, X, background, range(COLUMNS))
    explainer = TreeExplainer(ensemble, background if with_background else None, device="cpu")
    check_all(explainer, X, worth, 1e-12)
    assert len(used[0]) <= len(levels)


@pytest.mark.parametrize("depth", [13, 20, 40])
def test_long_paths_by_tables_above_and_lists_below(depth, choose):
    """Against one background row, the ``n`` features that it fails share the leaf equally."""
    used = choose("large")
    background = np.ones((3, depth))
    background[:2, ::2], background[2, -1] = 0, 0
    X, want = np.ones((70, depth)), np.zeros((70, depth))
    X[1::2, -1] = 0
    n = len(X[0, ::2])
    want[::2, ::2] = 2 / 3 / n
    want[::2, -1] += 1 / 3
    if depth % 2 == 0:  # else the first two background rows fail the last feature too
        want[1::2, ::2], want[1::2, -1] = 2 / 3 / (n * (n + 1)), -2 / 3 / (n + 1)
    got = TreeExplainer(chain(depth, 0.9), background, device="cpu").shap_values(X)
    assert_close(got, want, 1e-12)
    assert used


def test_a_feature_on_which_all_rows_agree_gets_exactly_nothing(choose):
    choose("large")
    ensemble, _, X, background, _ = case(7, n_rows=50)
    X[:, 2] = background[:, 2] = 3
    assert not TreeExplainer(ensemble, background, device="cpu").shap_values(X)[:, 2].any()


def test_more_thresholds_than_16_bits_can_rank(choose):
    used, count = choose("small"), 2**16 + 9
    stumps = [(0, float(cut), True, (1, 0.0), (1, 1.0)) for cut in range(count)]
    X = np.array([[np.nan], [0.5], [2**15 + 0.5], [2**16 + 0.5], [1e9]])
    got = TreeExplainer(exact.ensemble_of(stumps, 1), device="cpu").shap_values(X)
    assert_close(got, np.array([0, 1, 2**15 + 1, 2**16 + 1, count]) - count / 2, 1e-12)
    assert used


@pytest.mark.parametrize("with_background", [False, True])
def test_tables_keep_to_the_budget_and_threads_change_nothing(with_background, choose, monkeypatch):
    rng = np.random.default_rng(3)

    def grow(depth):
        if not depth:
            return rng.random(), rng.normal()
        return rng.integers(20), rng.random(), True, grow(depth - 1), grow(depth - 1)

    ensemble, X = exact.ensemble_of([grow(6) for _ in range(40)], 20), rng.random((200, 20))
    explain = functools.partial(TreeExplainer, ensemble, X[:30] if with_background else None)
    choose("none")
    want, used = explain(device="cpu").shap_values(X), choose("large")
    monkeypatch.setattr("cuexplain.kernels.cpu.chunks._THREAD_STEPS", 1)
    assert_close(explain(device="cpu", n_jobs=3).shap_values(X), want, 1e-13)

    explainer = explain(device="cpu", n_jobs=1, memory_budget=2**20)
    used.clear()
    tracemalloc.start()
    got = explainer.shap_values(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_close(got, want, 1e-13)
    assert len(used) > 4
    assert peak < 3 * 2**20


@pytest.mark.parametrize("with_background", [False, True])
def test_tables_that_fit_are_filled_once_for_all_batches(with_background, choose, monkeypatch):
    used, plans, lay_out = choose("large"), [], tables._group
    monkeypatch.setattr(tables, "_group", lambda *a: plans.append(1) or lay_out(*a))
    monkeypatch.setattr("cuexplain.shapley.tree.summaries._BATCH_BYTES", 10_000)
    ensemble, background, groups, X, worth = solved(6, with_background)
    got = TreeExplainer(ensemble, background, groups=groups, device="cpu").mean_abs_interactions(X)
    assert_close(got.values, abs(exact.interactions(worth)).mean(axis=0), 1e-12)
    assert len(used) > len(plans) == 1


@pytest.mark.parametrize("terms", [2, 7, 12, 16, 18, 27, 32])
def test_terms_are_collected_together_as_they_would_be_alone(terms):
    ensemble, _, _, _, _ = case(5, n_rows=1)
    rng = np.random.default_rng(terms)
    game = TreeExplainer(ensemble, exact.awkward_rows(rng, 140, COLUMNS))._game(None)
    (piece,) = plan_pieces(game.trees, 140, 0, False, False, 2**26)
    weights = rng.normal(size=(terms, 140))
    collect = functools.partial(collect_patterns, game.trees, piece, game.ranks)
    alone = [collect(term, False, False, 1).weights for term in weights]
    assert_close(collect(weights, False, False, 1).weights, alone, 1e-15)


def log_loss(m, y):
    return np.logaddexp(0, np.where(y, -m, m))


RESCALED = [
    (Link("logistic", 2.5), "probability", lambda m, y: expit(2.5 * m)),
    (Link("exp"), "probability", lambda m, y: np.exp(m)),
    (Link("logistic"), "log_loss", log_loss),
    (Link(), "log_loss", lambda m, y: (m - y) ** 2),
]


@pytest.mark.parametrize("choice", ["large", "none"])
@pytest.mark.parametrize(("link", "output", "function"), RESCALED)
def test_terms_give_what_each_pair_gives(
    link, output, function, choice, device, choose, monkeypatch
):
    choose(choice)
    terms, sum_terms = [], interventional._sum_terms
    monkeypatch.setattr(interventional, "_sum_terms", lambda *a: terms.append(1) or sum_terms(*a))
    monkeypatch.setattr(interventional, "_SECANT_CYCLES", 1e30)
    ensemble, predict, X, background, weights = case(5, 12, n_outputs=1, link=link)
    y = np.arange(12) % 2
    games = exact.pair_games(predict, X, background, range(COLUMNS))
    ends, change = function(games[[-1, 0]], y[:, None, None]), games[-1] - games[0]
    same = abs(change) < 1e-9
    tangent = np.subtract(*(function(games[0] + h, y[:, None, None]) for h in (1e-5, -1e-5))) / 2e-5
    slope = np.where(same, tangent, (ends[0] - ends[1]) / np.where(same, 1, change))
    worth = np.average(games * slope, axis=2, weights=weights)

    explainer = TreeExplainer(ensemble, Background(background, weights), output, device=device)
    y = y if output == "log_loss" else None
    assert_close(explainer.shap_values(X, y), exact.shapley(worth), 1e-9)
    assert_close(explainer.shap_interaction_values(X, y), exact.interactions(worth), 1e-9)
    assert terms


@pytest.mark.parametrize(
    ("centre", "spread"), [(0, 0), (0, 3), (-12, 1), (9, 2), (0, 8), (40, 0.1)]
)
@pytest.mark.parametrize(("link", "output", "function"), RESCALED)
def test_terms_hold_for_rows_far_from_the_background(link, output, function, centre, spread):
    rng, target = np.random.default_rng(0), EachMargin(link, output == "log_loss")
    spread /= 3 if link.kind == "exp" else link.scale
    background = rng.normal(centre, spread, (1, 500))
    rows = np.append(rng.normal(centre, 1 + 2 * spread, 200), rng.uniform(-100, 100, 200))[:, None]
    y = (
        rng.normal(centre, 9, rows.shape)
        if link.kind == "identity"
        else rng.integers(2, size=rows.shape)
    )
    found = factor_secants(target, background.T, np.full(500, 1 / 500), 100)
    assert len(found.pivots) <= 8 + np.ptp(background) * link.scale

    factors = next(target.slopes(rows[:, None], found.pivots[None], y[:, None]))[1][..., 0]
    want = (function(rows, y) - function(background, y)) / (rows - background)
    error = abs(factors @ found.weights * 500 - want).mean(axis=1)
    assert (error < 1e-9 * abs(want).mean(axis=1) + 1e-13).all()


@pytest.mark.parametrize("seed", range(6))
def test_many_rows_of_equal_weight_are_counted_to_the_definition(seed, monkeypatch):
    ensemble, predict, X, _, _ = case(seed, n_rows=20)
    groups, player_of = GROUPINGS[seed % 2]
    rng, counted, count = np.random.default_rng(seed), [], key_counts._count
    monkeypatch.setattr(key_counts, "_count", lambda *a: (counted.append(a), count(*a)))
    distinct, chosen = exact.awkward_rows(rng, 12, COLUMNS), rng.integers(12, size=4096 + 77 * seed)
    worth = exact.background_game(predict, X, distinct, player_of, np.bincount(chosen))
    explainer = TreeExplainer(ensemble, distinct[chosen], groups=groups, device="cpu")
    check_all(explainer, X, worth, 1e-12)
    assert counted


def test_counting_starts_and_stops_within_a_word(monkeypatch):
    ensemble, rng = case(0, n_rows=1)[0], np.random.default_rng(0)
    model, n_rows = CompiledModel(ensemble), 6000
    ranks = interventional.rank_background(
        model, as_table(exact.awkward_rows(rng, n_rows, COLUMNS)), 1
    )
    (piece,) = plan_pieces(model.trees(), n_rows, 0, False, False, 2**30)
    piece.rows = slice(77, 5003)

    def collect():
        return collect_patterns(model.trees(), piece, ranks, np.ones(n_rows), False, "shapley", 1)

    counted = collect()
    monkeypatch.setattr(key_counts, "_FEWEST_ROWS", np.inf)
    for name in "counts", "keys", "weights":
        np.testing.assert_array_equal(getattr(counted, name), getattr(collect(), name))
