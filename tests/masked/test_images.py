import numpy as np
import pytest
from scipy import ndimage

import cuexplain as cx
from cuexplain import CuexplainError, maskers, plots
from cuexplain.core.device import is_device_array, to_host
from tests.masked.games import Recorded, mean_steps, orders_of, shapley

RNG = np.random.default_rng(0)
IMAGES = RNG.random((2, 8, 12, 3))
WEIGHTS = RNG.normal(size=(8, 12, 3))
METHODS = [cx.Explainer, cx.PartitionExplainer, cx.LimeExplainer]


def network(images):
    return np.tanh((images * WEIGHTS).sum(axis=(1, 2)) / 4).prod(axis=1)


def test_regions_get_their_shapley_and_owen_values():
    labels = np.arange(8)[:, None] // 4 * 2 + np.arange(12) // 6
    masker = maskers.Image(0.5, (8, 12, 3), segments=labels * 7)

    def game(kept):
        return network(np.where(np.take(kept, labels)[..., None], IMAGES[0], 0.5)[None])[0]

    truths = shapley(game, 4), mean_steps(game, orders_of(((0, 2), (1, 3))))
    for method, truth in zip(METHODS, truths, strict=False):
        e = method(network, masker)(IMAGES)
        np.testing.assert_allclose(e.values[0], truth[labels] / 24, atol=1e-14)
        assert e.base_values[0] == pytest.approx(game([0] * 4))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("layout", ["last", "first", "grey"])
@pytest.mark.parametrize("fill", ["number", "channels", "image", "box", "blur"])
def test_a_linear_model_gives_each_pixel_its_own_term(method, layout, fill):
    def laid(array):
        return {"last": array, "first": np.moveaxis(array, -1, 0), "grey": array[..., 0]}[layout]

    image, colors = IMAGES[0], [0.1] if layout == "grey" else [0.1, 0.2, 0.3]

    def blurred(blur):
        return blur(image) / blur(np.ones_like(image))

    given, hidden = {
        "number": (0.25, 0.25),
        "channels": (colors, np.array(colors)),
        "image": (laid(IMAGES[1]), IMAGES[1]),
        "box": (
            "blur(5, 3)",
            blurred(lambda a: ndimage.uniform_filter(a, (3, 5, 1), mode="constant")),
        ),
        "blur": (
            "blur",
            blurred(lambda a: ndimage.gaussian_filter(a, (1, 1, 0), mode="constant", radius=3)),
        ),
    }[fill]
    masker = maskers.Image(given, laid(image).shape, n_segments=96)
    e = method(lambda x: (x * laid(WEIGHTS)).reshape(len(x), -1).sum(axis=1), masker)(laid(image))
    terms = (image - hidden) * WEIGHTS
    np.testing.assert_allclose(
        e.values, terms[..., 0] if layout == "grey" else terms.sum(2), atol=1e-5
    )


def test_a_small_patch_is_found_in_a_large_image_of_bytes():
    image = RNG.integers(1, 256, (128, 128, 3), np.uint8)
    counted = Recorded(lambda x: x[:, 70:76, 30:34].sum(axis=(1, 2, 3)))
    e = cx.Explainer(counted, maskers.Image(0, image.shape))(image, max_evals=120, batch_size=7)
    assert counted.count <= 120
    assert {(batch.dtype.name, len(batch) <= 7) for batch in counted.batches} == {("uint8", True)}
    assert (
        e.values[70:76, 30:34].sum()
        == abs(e.values).sum()
        == pytest.approx(image[70:76, 30:34].sum())
    )


def test_superpixels_follow_the_colours():
    pytest.importorskip("skimage")
    image, is_disc = np.zeros((40, 40, 3)), np.hypot(*(np.indices((40, 40)) - 17)) < 9
    image[is_disc, 0] = 1
    masker = maskers.Image(0, image.shape, segments="slic", n_segments=16)
    e = cx.Explainer(lambda x: x.sum(axis=(1, 2, 3)), masker)(image)
    np.testing.assert_allclose(e.values, is_disc, atol=1e-9)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fill", [0.5, "blur"])
def test_masked_images_are_built_on_the_gpu_and_stay_there(method, fill, cupy):
    weights, masker = cupy.asarray(WEIGHTS), maskers.Image(fill, (8, 12, 3), n_segments=6)

    def on_gpu(images):
        assert is_device_array(images)
        return cupy.tanh((images * weights).sum(axis=(1, 2)) / 4).prod(axis=1)

    truth, downloads = method(network, masker)(IMAGES).values, getattr(cupy, "downloaded", [])
    from_device = method(on_gpu, masker)(cupy.asarray(IMAGES))
    from_host = method(on_gpu, masker, is_gpu_model=True)(IMAGES)
    assert max(downloads, default=0) < IMAGES[0].nbytes
    assert (from_device.device.is_gpu, from_host.device.is_gpu) == (True, False)
    for e in (from_device, from_host, method(network, masker, device="cuda")(IMAGES)):
        np.testing.assert_allclose(to_host(e.values), truth, atol=1e-7)


def three_outputs(images):
    return images.mean(axis=(1, 2)) + np.array([0, 2, 1])


def test_outputs_are_chosen_and_results_slice_save_and_load(tmp_path):
    explainer = cx.Explainer(three_outputs, maskers.Image(0, (8, 12, 3), n_segments=6))
    e, best = explainer(IMAGES), explainer(IMAGES, top=2)
    assert (e.shape, best.output_names) == ((2, 8, 12, 3), [1, 2])
    np.testing.assert_allclose(best.values, e.values[..., 1:])
    np.testing.assert_allclose(explainer(IMAGES, outputs=0).values, e.values[..., 0])
    np.testing.assert_array_equal(e[1, 2:5, 3:, 0].data, IMAGES[1, 2:5, 3:])
    for part in (e, e[1], e[..., 2]):
        part.save(tmp_path / "e.parquet")
        loaded = cx.Explanation.load(tmp_path / "e.parquet")
        assert loaded.axes == part.axes
        for name in ("values", "data", "base_values", "error_std"):
            np.testing.assert_array_equal(getattr(loaded, name), getattr(part, name))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: cx.Explainer(network, maskers.Image(0, (8, 8, 3)))(IMAGES), r"\(2, 8, 12, 3\)"),
        (lambda: cx.Explainer(lambda x: [0], maskers.Image(IMAGES[0]))(IMAGES), r"\(1,\) for 2"),
        (lambda: maskers.Image(np.zeros((4, 4)), (8, 12, 3)), "fill has shape"),
        (lambda: maskers.Image("inpaint", (8, 12, 3)), "'blur'"),
        (lambda: maskers.Image(0), "shape must be"),
        (lambda: maskers.Image(0, (8, 12), segments=np.zeros((8, 8), int)), "each pixel"),
        (
            lambda: cx.Explainer(network, maskers.Image(-1, (8, 12, 3)))(IMAGES.astype("u1")),
            "0 to 255",
        ),
        (lambda: cx.KernelExplainer(network, maskers.Image(0, (8, 12))), "For images use"),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(CuexplainError, match=cause):
        make()


def test_the_plot_draws_each_images_highest_outputs():
    pytest.importorskip("matplotlib")
    e = cx.Explainer(three_outputs, maskers.Image(0, (8, 12, 3), n_segments=6))(IMAGES)
    axes = plots.image(e, max_outputs=2, show=False)
    assert [panel.get_title() for panel in axes[1]] == ["", "1", "2"]
    np.testing.assert_allclose(axes[1, 0].images[0].get_array(), IMAGES[1])
    np.testing.assert_allclose(axes[1, 2].images[0].get_array(), e.values[1, ..., 2])
    best = cx.Explainer(three_outputs, maskers.Image(0, (8, 12, 3)))(IMAGES[0], max_evals=8, top=2)
    assert [panel.get_title() for panel in plots.image(best, show=False)[0]] == ["", "1", "2"]
    axes = plots.image(IMAGES - 1, IMAGES, show=False)
    np.testing.assert_allclose(axes[0, 1].images[0].get_array(), IMAGES[0].sum(axis=2) - 3)


def test_a_torch_network_and_its_gradient_methods():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layers = (
        torch.nn.Conv2d(3, 2, 3),
        torch.nn.Dropout(),
        torch.nn.Flatten(),
        torch.nn.Linear(120, 2),
    )
    module, images = torch.nn.Sequential(*layers), torch.tensor(IMAGES).float().permute(0, 3, 1, 2)
    masker = maskers.Image(0, (3, 8, 12))
    masked = cx.Explainer(module, masker)(images)
    assert module.training
    wrapped = cx.Explainer(lambda batch: module.eval()(batch), masker)(images)
    np.testing.assert_allclose(wrapped.values, masked.values, atol=1e-5)
    for method in (cx.IntegratedGradients, cx.DeepExplainer):  # all agree on a linear network
        axes = plots.image(method(module, images[:1] * 0)(images), show=False)
        np.testing.assert_allclose(
            axes[1, 1].images[0].get_array(), masked.values[1, ..., 1], atol=1e-5
        )
        np.testing.assert_allclose(axes[1, 0].images[0].get_array(), IMAGES[1], atol=1e-6)
