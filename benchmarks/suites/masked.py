"""Text and images against shap's Partition and Kernel explainers and ``lime``, at equal budgets.

The deletion score is the mean probability of the predicted class as the highest-valued words or
pixels are hidden, up to half of them. Own time leaves out the time inside the model.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.datasets import load_digits, load_sample_images
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import cuexplain
from benchmarks.harness import Result
from cuexplain import maskers

BUDGET = 500
Function = Callable[[Any], np.ndarray]
Method = Callable[[Function, Any], np.ndarray]


class Metered:
    """One class's probability, with the copies and the seconds that it took."""

    def __init__(self, function: Function, example: Any) -> None:
        self.function, self.label = function, int(function(example).argmax())
        self.copies, self.seconds = 0, 0.0

    def __call__(self, batch: Any) -> np.ndarray:
        start = time.perf_counter()
        outputs = self.function(batch)[:, self.label]
        self.copies += len(batch)
        self.seconds += time.perf_counter() - start
        return outputs


def reviews(count: int, lengths: tuple[int, int], seed: int) -> tuple[list[str], np.ndarray]:
    """Made-up reviews, in which "not" turns the next word round."""
    rng = np.random.default_rng(seed)
    words = np.array(["not", *(f"w{number}" for number in range(300))])
    tones = np.append(0, np.random.default_rng(0).laplace(size=300) * (np.arange(300) % 3 == 0))
    shares = 1 / (5 + np.arange(len(words)))
    documents, labels = [], []
    for length in rng.integers(*lengths, count):
        drawn = rng.choice(len(words), length, p=shares / shares.sum())
        documents.append(" ".join(words[drawn]))
        labels.append(tones[drawn] @ np.append(1, np.where(drawn[:-1] == 0, -1, 1)) > 0)
    return documents, np.array(labels)


def digits_on_photographs(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """48 x 48 crops of a darkened photograph, each with a bright handwritten digit."""
    rng, digits, photograph = np.random.default_rng(seed), load_digits(), load_sample_images()
    chosen, images = rng.choice(len(digits.images), count), []
    for digit in digits.images[chosen]:
        top, left, down, across = *rng.integers(370, size=2), *rng.integers(4, 13, 2)
        image = photograph.images[top % 2][top : top + 48, left : left + 48] / 255 * 0.4
        image[down : down + 32, across : across + 32] += (
            np.kron(digit, np.ones((4, 4)))[..., None] / 27
        )
        images.append(image)
    return np.array(images), digits.target[chosen]


def text_model(quick: bool, longest_phrase: int = 2) -> Function:
    words = TfidfVectorizer(ngram_range=(1, longest_phrase), min_df=3)
    pipeline = make_pipeline(words, LogisticRegression(C=30, max_iter=300))
    return pipeline.fit(*reviews(300 if quick else 4000, (8, 60), 1)).predict_proba


def image_model(quick: bool) -> Function:
    def pooled(images: np.ndarray) -> np.ndarray:
        return (images[:, ::2] + images[:, 1::2]).reshape(len(images), -1, 6) @ np.full(6, 1 / 12)

    images, labels = digits_on_photographs(200 if quick else 4000, 1)
    network = MLPClassifier(64, max_iter=40, random_state=0).fit(pooled(images), labels)
    return lambda images: network.predict_proba(pooled(np.asarray(images)))


def ours(masker: Any) -> dict[str, Method]:
    def budgeted(kind: Any) -> Method:
        return lambda f, x: kind(f, masker)(x, max_evals=BUDGET).values

    return {
        "Explainer": budgeted(cuexplain.Explainer),
        "PartitionExplainer": budgeted(cuexplain.PartitionExplainer),
        "LimeExplainer": lambda f, x: cuexplain.LimeExplainer(f, masker, nsamples=BUDGET)(x).values,
    }


def shap_partition(masker: Any) -> Method:
    import shap

    def explain(function: Function, one: Any) -> np.ndarray:
        batch = [one] if isinstance(one, str) else one[None]
        found = shap.PartitionExplainer(function, masker)(batch, max_evals=BUDGET, silent=True)
        return found.values[0] if isinstance(one, str) else found.values[0].sum(axis=2)

    return explain


def lime_text(function: Function, text: str) -> np.ndarray:
    from lime.lime_text import LimeTextExplainer

    explainer = LimeTextExplainer(
        bow=False, mask_string="", feature_selection="none", random_state=0
    )
    found = explainer.explain_instance(
        text, lambda x: function(x)[:, None], (0,), num_samples=BUDGET
    )
    return np.array([weight for _, weight in sorted(found.local_exp[0])])


def lime_image(function: Function, image: np.ndarray) -> np.ndarray:
    from lime import lime_image
    from skimage.segmentation import slic

    lime_image.tqdm = iter
    found = lime_image.LimeImageExplainer(random_state=0).explain_instance(
        image,
        lambda x: function(x)[:, None],
        labels=(0,),
        top_labels=None,
        hide_color=0,
        num_samples=BUDGET,
        segmentation_fn=lambda x: slic(x, 100, start_label=0),  # its default finds too few here
    )
    weights = np.array([weight for _, weight in sorted(found.local_exp[0])])
    return (weights / np.bincount(found.segments.ravel()))[found.segments]


def deletion_score(function: Function, one: Any, values: np.ndarray) -> float:
    ranks = np.argsort(np.argsort(-values, axis=None, kind="stable")).reshape(values.shape)
    masks = [ranks >= count for count in np.linspace(0, values.size / 2, 21)]
    if isinstance(one, str):
        return function([" ".join(itertools.compress(one.split(), m)) for m in masks]).mean()
    return function(np.array(masks)[..., None] * one).mean()


def measured(method: Method, model: Function, inputs: Any) -> tuple[float, float]:
    """The mean deletion score, and own milliseconds for each input after the first."""
    scores, times = [], []
    for one in inputs:
        function = Metered(model, [one])
        start = time.perf_counter()
        values = method(function, one)
        times.append(time.perf_counter() - start - function.seconds)
        assert function.copies <= BUDGET + 12, function.copies  # shap finishes its last batch
        scores.append(deletion_score(function, one, values))
    return float(np.mean(scores)), 1e3 * float(np.mean(times[1:]))


def compared(
    case: str, model: Function, inputs: Any, masker: Any, peers: dict[str, Method]
) -> Iterator[Result]:
    theirs = {name: measured(method, model, inputs) for name, method in peers.items()}
    for name, method in ours(masker).items():
        score, own_time = measured(method, model, inputs)
        for peer, (their_score, their_time) in theirs.items():
            if name != "LimeExplainer" or peer == "lime":
                yield Result(f"{case}, {name}: deletion", peer, score, their_score, 1, "")
                yield Result(f"{case}, {name}: own time", peer, own_time, their_time, 5, "ms")


def error_against_kernel(name: str, model: Function, documents: list[str]) -> Result:
    import shap

    errors = []
    for seed, text in enumerate(documents):
        function, words = Metered(model, [text]), text.split()
        exact = cuexplain.Explainer(function, maskers.Text(), algorithm="exact")(text).values
        found = cuexplain.Explainer(function, maskers.Text())(text, max_evals=BUDGET).values

        def on_masks(masks: np.ndarray, function: Any = function, words: Any = words) -> np.ndarray:
            return function([" ".join(itertools.compress(words, mask)) for mask in masks])

        np.random.seed(seed)  # noqa: NPY002
        theirs = shap.KernelExplainer(on_masks, np.zeros((1, len(words)))).shap_values(
            np.ones(len(words)), nsamples=BUDGET - 2, l1_reg=False, silent=True
        )
        errors.append(
            np.linalg.norm([found - exact, theirs - exact], axis=1) / np.linalg.norm(exact)
        )
    case = f"Text of 11 to 14 words, tf-idf of {name}, Explainer: relative error"
    return Result(case, "shap Kernel", *np.mean(errors, axis=0), 2, "")


def run(quick: bool = False) -> Iterator[Result]:
    import shap

    count, model = 2 if quick else 20, text_model(quick)
    short = reviews(count // 2, (11, 15), 2)[0]
    yield error_against_kernel("words", text_model(quick, 1), short)
    yield error_against_kernel("word pairs", model, short)
    peers = {"shap Partition": shap_partition(shap.maskers.Text()), "lime": lime_text}
    for low, high in [(20, 60), (300, 400)]:
        documents = reviews(count if low < 100 else max(2, count // 3), (low, high), 3)[0]
        yield from compared(
            f"Text of {low} to {high} words", model, documents, maskers.Text(), peers
        )
    images, shape = digits_on_photographs(count, 2)[0], (48, 48, 3)
    peers = {"shap Partition": shap_partition(shap.maskers.Image(0, shape)), "lime": lime_image}
    yield from compared(
        "48 x 48 images", image_model(quick), images, maskers.Image(0, shape), peers
    )
