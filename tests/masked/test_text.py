import html.parser
import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

import cuexplain as cx
from cuexplain import CuexplainError, maskers, plots
from tests.masked.games import Recorded, mean_steps, orders_of, review, shapley

SENTENCE = "It is not, very good fun"
DOCUMENTS = ["a good film", "a dull film, not good", "dull, dull plot", "good good plot"]
PIPELINE = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(
    DOCUMENTS, ["up", "down", "down", "up"]
)
METHODS = [cx.Explainer, cx.PartitionExplainer, cx.LimeExplainer]


def game_of(function, tokens):
    return lambda kept: function(["".join(itertools.compress(tokens, kept))])[0]


def lexicon(documents):
    return [text.count("great") - 2.0 * text.count("awful") for text in documents]


def test_short_documents_get_exact_shapley_and_owen_values():
    e = cx.Explainer(review, maskers.Text())([SENTENCE])
    game = game_of(review, e[0].data)
    assert e.method == "exact"
    np.testing.assert_allclose(e[0].values, shapley(game, 6), atol=1e-12)
    owen = mean_steps(game, orders_of(((0, (1, 2)), (3, (4, 5)))))
    found = cx.PartitionExplainer(review, maskers.Text())(SENTENCE)
    np.testing.assert_allclose(found.values, owen, atol=1e-12)


@pytest.mark.parametrize(
    ("budget", "method"),
    [(2**14, "exact"), (301, "kernel"), (28, "permutation"), (27, "partition")],
)
def test_the_estimator_follows_the_budget(budget, method):
    text, counted = SENTENCE + " at all, or so my two aunts say", Recorded(review)
    e = cx.Explainer(counted, maskers.Text())(text, max_evals=budget)
    assert (e.method, counted.count <= budget) == (method, True)
    assert e.base_values + e.values.sum() == pytest.approx(review([text])[0])
    if method == "kernel":
        exact = cx.Explainer(review, maskers.Text(), algorithm="exact")(text).values
        assert (abs(e.values - exact) < 4 * e.error_std).all()
        assert e.error_std.max() < 0.02


@pytest.mark.parametrize("method", METHODS[:2])
def test_a_few_words_are_found_among_thousands(method):
    words, truth = ["word"] * 5000, np.zeros(5000)
    for place, word in {
        17: "great",
        2400: "awful",
        4000: "great",
        4100: "great",
        4300: "awful",
    }.items():
        words[place], truth[place] = word, lexicon([word])[0]
    counted = Recorded(lexicon)
    e = method(counted, maskers.Text())([" ".join(words)], max_evals=300)
    assert counted.count <= 300
    np.testing.assert_allclose(e[0].values, truth, atol=1e-12)


@pytest.mark.parametrize(
    "tokens",
    [
        ["  \"Don't ", "stop,\t", "naïve\r\n", "cafe\u0301!"],
        ["यह ", "फ़िल्म ", "अच्छी ", "है।"],
        ["这", "部", "OK", "で", "す。"],
        ["فيلم ", "رائع ", "می\u200cخواهم"],
        ["so", "👍🏽", "👩\u200d🔬", "🇫🇷", "🇩🇪 ", "x\x00\ud800"],
        ["?!"],
    ],
)
def test_tokens_of_any_script_join_to_give_the_document(tokens):
    text, counted = "".join(tokens), Recorded(lambda texts: list(map(len, texts)))
    assert cx.Explainer(counted, maskers.Text())([text])[0].data.tolist() == tokens
    assert counted.batches[0][0] == text


@pytest.mark.parametrize(
    ("masker", "text", "copies"),
    [
        (maskers.Text(), "a😀b", {"a b"}),
        (maskers.Text(mask_token="_"), "(a, b)", {"(_, b)", "(_, _)"}),
        (maskers.Text(r"\|"), "a b|c", {"c", "a b|"}),
        (maskers.Text(lambda text: ["un", "do", "it"]), "undo it", {"un it", "do it"}),
        (
            maskers.Text(lambda text: {"offset_mapping": [(0, 0), (0, 1), (0, 1), (1, 3)]}, "?"),
            "é b",
            {"? b", "é ?"},
        ),
    ],
)
def test_what_the_model_sees(masker, text, copies):
    counted = Recorded(lambda texts: list(map(len, texts)))
    cx.Explainer(counted, masker)(text)
    assert copies <= set(itertools.chain(*counted.batches))


def test_a_pipeline_on_raw_documents():
    e = cx.Explainer(PIPELINE)(pd.Series(DOCUMENTS, list("wxyz")))
    np.testing.assert_allclose(
        e.sum(1).values + e.base_values, PIPELINE.decision_function(DOCUMENTS)
    )
    assert list(e[1:].index) == list("xyz")
    e = cx.Explainer(PIPELINE.predict_proba, maskers.Text())(DOCUMENTS)
    assert (e.shape, e.output_names) == ((4, None, 2), ["down", "up"])
    truth = shapley(game_of(PIPELINE.predict_proba, e[1].data), 5)
    np.testing.assert_allclose(e[1].values, truth, atol=1e-12)
    odds = cx.Explainer(PIPELINE, maskers.Text(), link="logit")(DOCUMENTS[1], outputs="up")
    np.testing.assert_allclose(odds.values, cx.Explainer(PIPELINE)(DOCUMENTS[1]).values, atol=1e-9)
    for method in (cx.Explainer, cx.KernelExplainer, cx.LimeExplainer):
        with pytest.raises(CuexplainError, match=r"maskers\.Text"):
            method(PIPELINE, DOCUMENTS)


def test_lime_is_the_weighted_least_squares_fit():
    e = cx.LimeExplainer(review, maskers.Text())([SENTENCE])[0]
    kept = np.array(list(itertools.product([0, 1], repeat=6)))
    sizes, outputs = kept.sum(axis=1), np.array(list(map(game_of(review, e.data), kept)))
    weights = np.exp(-8 * (1 - np.sqrt(sizes / 6)) ** 2) / np.bincount(sizes)[sizes]
    fit = LinearRegression().fit(kept, outputs, weights)
    np.testing.assert_allclose([*e.values, e.base_values], [*fit.coef_, fit.intercept_], atol=1e-9)
    assert e.scores == pytest.approx(fit.score(kept, outputs, weights))
    sampled = cx.LimeExplainer(review, maskers.Text(), nsamples=60)(SENTENCE)
    assert np.corrcoef(sampled.values, e.values)[0, 1] > 0.95


def test_lime_keeps_to_its_budget_on_any_length():
    for text, total in [("great", 1), ("a awful " + "b " * 30, -2), ("great " + "b " * 900, 1)]:
        counted = Recorded(lexicon)
        e = cx.LimeExplainer(counted, maskers.Text(), nsamples=200, num_features=1)(text)
        assert counted.count <= 200
        assert (e.values.sum(), e.scores) == pytest.approx((total, 1))


def test_memory_does_not_grow_with_the_samples():
    def peak(nsamples):
        explainer = cx.LimeExplainer(lexicon, maskers.Text(), nsamples=nsamples)
        tracemalloc.start()
        explainer("a great word " * 10)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(12_000) < 1.2 * peak(3000)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("function", "documents", "cause"),
    [
        (review, ["fine", " \n"], "Document 1 is empty"),
        (review, ["fine", None], "Document 1 is a NoneType"),
        (review, [], "no documents"),
        (review, pd.DataFrame({"text": ["a"]}), "one column"),
        (lambda texts: [1.0], ["a b"], r"shape \(1,\) for 2"),
        (lambda texts: np.ones((len(texts), len(texts))), ["a b c"], "outputs for some"),
    ],
)
def test_bad_input_names_its_cause(method, function, documents, cause):
    with pytest.raises(CuexplainError, match=cause):
        method(function, maskers.Text())(documents)


@pytest.mark.parametrize("method", METHODS)
def test_results_slice_save_and_load(method, tmp_path):
    explainer = pickle.loads(pickle.dumps(method(PIPELINE.predict_proba, maskers.Text())))
    e = explainer(pd.Series([*DOCUMENTS, "7 8"], list("vwxyz")))
    np.testing.assert_array_equal(e[[3, 1], :, "up"][1].values, e.values[1][:, 1])
    assert e[1, "film", 1].values == e[..., 1][1][2].values == (e * 2)[1, 2, 1].values / 2
    good = [
        own[:, 1][tokens == word]
        for own, tokens in zip(e.values, e.data, strict=True)
        for word in ("good", "good ")
    ]
    assert e.mean(0)["good", "up"].values == pytest.approx(np.concatenate(good).mean())
    assert e.predicted()[2].values.tolist() == e[2, :, "down"].values.tolist()
    assert e.to_frame().shape == (16, 4)
    assert len(e[..., 1].summary()) == 8
    for part in (e, e[1], e[2:4, 1:, 1], e[4, :, 0], pickle.loads(pickle.dumps(e))):
        part.save(tmp_path / "e.parquet")
        loaded = cx.Explanation.load(tmp_path / "e.parquet")
        assert repr(loaded) == repr(part)
        assert loaded.to_frame().equals(part.to_frame())
        assert loaded.output_names == part.output_names
        assert np.array_equal(loaded.index, part.index)


def test_the_users_text_stays_text():
    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

        def handle_data(self, data):
            words.append(data)

    pytest.importorskip("matplotlib")
    text, tags, words = '<script>great("x")</script> &amp; awful\n<img src=x>', [], []
    e = cx.Explainer(lexicon, maskers.Text())([text])
    Page().feed(plots.text(e.replaced(scale="<i>score")))
    assert {tag for tag, _ in tags} == {"div", "span"}
    assert "".join(words).endswith(text)
    titles = [own["title"] for tag, own in tags if tag == "span"]
    assert (titles[1], titles[5]) == ("+1.00", "−2.00")
    assert len(plots.waterfall(e[0], show=False).get_yticklabels()) > 2
    with pytest.raises(CuexplainError, match="Take one document"):
        plots.bar(e)
