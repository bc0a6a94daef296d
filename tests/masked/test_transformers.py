"""Tiny untrained networks. The manual's examples run the pretrained ones."""

import numpy as np
import pytest

import cuexplain as cx
from cuexplain import CuexplainError, maskers
from tests.masked.games import shapley

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "film", "un", "##fair", "!"]
LABELS = {0: "bad", 1: "good"}


@pytest.fixture(scope="module")
def bert():
    torch.manual_seed(0)
    sizes = {"dim": 8, "hidden_dim": 8, "n_layers": 1, "n_heads": 1, "max_position_embeddings": 16}
    config = transformers.DistilBertConfig(
        vocab_size=len(WORDS), id2label=LABELS, initializer_range=0.5, **sizes
    )
    tokenizer = transformers.BertTokenizer({word: at for at, word in enumerate(WORDS)})
    return transformers.DistilBertForSequenceClassification(config).eval(), tokenizer


def test_a_models_tokens_are_replaced_by_its_mask_token(bert):
    model, tokenizer = bert
    e = cx.Explainer(model, maskers.Text(tokenizer))([" Unfair  film!"])[0]

    def logits(kept):
        pieces = [own if keep else "[MASK]" for own, keep in zip(e.data, kept, strict=True)]
        ids = tokenizer("".join(pieces), return_tensors="pt")["input_ids"]
        return model(ids).logits[0].detach().numpy()

    assert e.data.tolist() == [" Un", "fair  ", "film", "!"]
    assert (e.output_names, e.scale) == (["bad", "good"], "logit")
    np.testing.assert_allclose(e.values, shapley(logits, 4), atol=1e-5)
    with pytest.raises(CuexplainError, match="its tokenizer"):
        cx.Explainer(model, maskers.Text())


def test_a_pipeline_is_explained_by_its_own_scores(bert):
    pipeline = transformers.pipeline("text-classification", bert[0], tokenizer=bert[1])
    documents = ["a film", "unfair " * 40]
    e = cx.Explainer(pipeline)(documents, max_evals=40)
    for row, scores in enumerate(pipeline(documents, top_k=None, truncation=True, max_length=16)):
        for score in scores:
            own = e[row, :, score["label"]]
            assert own.base_values + own.values.sum() == pytest.approx(score["score"], abs=1e-5)


def test_an_image_model_and_its_pipeline():
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], id2label=LABELS
    )
    model = transformers.ResNetForImageClassification(config).eval()
    image = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    pixels = torch.tensor(image).permute(2, 0, 1) / 255
    e = cx.Explainer(model, maskers.Image(0, (3, 16, 16), n_segments=4))(pixels)
    logits = model(pixels[None]).logits[0].detach()
    np.testing.assert_allclose(e.base_values + e.values.sum(axis=(0, 1)), logits, atol=1e-5)

    processor = transformers.ConvNextImageProcessorPil(do_resize=False, do_normalize=False)
    pipeline = transformers.pipeline("image-classification", model, image_processor=processor)
    e = cx.Explainer(pipeline, maskers.Image(0, image.shape, n_segments=4))(image)
    np.testing.assert_allclose(e.base_values + e.values.sum((0, 1)), logits.softmax(0), atol=1e-5)
