import keras
import numpy as np
import pytest
from PIL import Image

from ssl_trainers import models
from ssl_trainers.core.method.variables import initial_value
from ssl_trainers.models.catalog import Architecture
from ssl_trainers.models.convolution import GroupedConv
from ssl_trainers.models.doubling import DoubleSize
from ssl_trainers.models.layers import LocalResponseNorm, SpectralNorm
from ssl_trainers.utils.tower import Tower
from tests.helpers import numpy, tensor

rng = np.random.default_rng(0)
X = rng.normal(1, 2, (4, 6, 5, 4)).astype("f4")


def shapes(backbone, side):
    return {k: tuple(v.shape[1:]) for k, v in backbone(keras.Input((side, side, 3))).items()}


def trainable_count(model):
    return sum(np.prod(weight.shape) for weight in model.trainable_weights)


@pytest.mark.parametrize(
    ("architecture", "side", "sides", "channels"),
    [
        (Architecture("convnet4"), 32, [32, 16, 8, 4], [32, 64, 128, 256]),
        (Architecture("alexnet"), 64, [16, 8, 4, 4, 4], [96, 256, 384, 384, 256]),
        (Architecture("alexnet-lrn"), 96, [24, 12, 6, 6, 6], [96, 256, 384, 384, 256]),
        (Architecture("dcgan", halvings=3), 32, [32, 16, 8, 4], [64, 128, 256, 512]),
        (
            Architecture("dcgan", 1 / 32, halvings=5),
            128,
            [128, 64, 32, 16, 8, 4],
            [2, 4, 8, 16, 32, 32],
        ),
        (
            Architecture("sngan", halvings=3),
            32,
            [32, 16, 16, 8, 8, 4, 4],
            [64, 64, 128, 128, 256, 256, 512],
        ),
        (Architecture("encoder5"), 96, [96, 48, 24, 12, 6], [32, 64, 128, 256, 512]),
        (Architecture("resnet18", 1, "small"), 32, [32, 32, 16, 8, 4], [64, 64, 128, 256, 512]),
        (Architecture("resnet50"), 224, [112, 56, 28, 14, 7], [64, 256, 512, 1024, 2048]),
        (Architecture("resnet18", 0.125, "slim"), 64, [32, 8, 4, 2, 2], [8, 8, 16, 32, 64]),
        (Architecture("resnet20"), 32, [32, 32, 16, 8], [16, 16, 32, 64]),
        (Architecture("mobilenet"), 224, [112, 56, 28, 14, 7], [64, 128, 256, 512, 1024]),
    ],
)
def test_layer_sizes(architecture, side, sides, channels):
    layers = architecture.layers
    expected = {layer: (s, s, c) for layer, s, c in zip(layers, sides, channels, strict=True)}
    found = shapes(models.backbone(architecture, 3), side)
    assert found == expected | {"features": (channels[-1],)}
    assert side // sides[-1] == architecture.stride


@pytest.mark.parametrize(
    ("name", "count"), [("resnet18", 11_176_512), ("resnet50", 23_508_032), ("resnet20", 269_072)]
)
def test_resnets_have_the_published_parameter_counts(name, count):
    assert trainable_count(models.backbone(Architecture(name), 3)) == count


def test_alexnet_has_two_groups_and_centres_its_input():
    backbone = models.backbone(Architecture("alexnet"), 3)
    kernels = [tuple(w.shape) for w in backbone.weights if w.name == "kernel"]
    assert [shape[2] for shape in kernels] == [3, 48, 256, 192, 192]
    centred = backbone.get_layer("conv1").layers[0](np.ones((1, 1, 1, 3), "f4"))
    assert numpy(centred).ravel() == pytest.approx([255 - 123.68, 255 - 116.78, 255 - 103.94])


def test_local_response_norm_against_a_loop():
    x = rng.normal(0, 200, (2, 3, 3, 7)).astype("f4")
    sums = [np.sum(x[..., max(c - 2, 0) : c + 3] ** 2, axis=-1) for c in range(7)]
    expected = x / (1 + 2e-5 * np.stack(sums, axis=-1)) ** 0.75
    np.testing.assert_allclose(numpy(LocalResponseNorm()(x)), expected, rtol=1e-4)


def test_the_generator_has_the_papers_layers_and_takes_other_shapes():
    generator = models.generator("generator", 128, (32, 32, 3), width=1)
    found = [tuple(layer.output.shape[1:]) for layer in generator.layers[:-1]]
    assert found == [(4, 4, 512), (8, 8, 256), (16, 16, 128), (32, 32, 64), (32, 32, 3)]
    for shape in [(8, 8, 1), (16, 64, 5)]:
        assert models.generator("generator", 3, shape, 0.05).output_shape[1:] == shape


def test_probe_features_have_the_papers_sizes():
    found = shapes(models.backbone(Architecture("alexnet"), 3), 64)
    heads = [models.probe_head("probe", found[f"conv{n}"], 10, pool=True) for n in range(1, 6)]
    assert [head.layers[-1].kernel.shape[0] for head in heads] == [864, 1024, 1536, 1536, 1024]


def test_the_decoder_and_the_inpainter_return_images():
    decoder, inpainter = models.decoder((2, 3, 8), 16, 3, 0.25), models.inpainter(16, 1, 0.1)
    for network, inputs, shape in (
        (decoder, (2, 2, 3, 8), (2, 32, 48, 3)),
        (inpainter, (2, 16, 16, 1), (2, 16, 16, 1)),
    ):
        images = numpy(network(rng.normal(0, 300, inputs).astype("f4")))
        assert images.shape == shape
        assert 0.5 < np.abs(images).max() <= 1


def test_batch_norm_agrees_with_the_stock_layer():
    ours, stock = models.BatchNorm(), keras.layers.BatchNormalization(momentum=0.975)
    for training in (True, True, False):
        np.testing.assert_allclose(
            ours(X, training=training), stock(X, training=training), atol=1e-5
        )
    np.testing.assert_allclose(ours.get_weights(), stock.get_weights(), atol=1e-6)


def test_the_fused_kernel_agrees_with_the_plain_form():
    from ssl_trainers.engines.tensorflow_tower import TensorFlowTower

    arguments = tensor(X), tensor(X[0, 0, 0]), tensor(X[0, 0, 1]), 1e-3, True
    for fused, plain in zip(
        TensorFlowTower(1, False).batch_norm(*arguments),
        Tower().batch_norm(*arguments),
        strict=True,
    ):
        np.testing.assert_allclose(fused, plain, atol=1e-5)


def test_grouped_convolution_agrees_with_the_stock_layer():
    ours, stock = (
        kind(6, 3, padding="same", groups=2) for kind in (GroupedConv, keras.layers.Conv2D)
    )
    expected = stock(X)
    ours.build(X.shape)
    ours.set_weights(stock.get_weights())
    np.testing.assert_allclose(ours(X), expected, atol=1e-5)


def test_doubling_is_bilinear():
    expected = Image.fromarray(X[1, ..., 2]).resize((10, 12), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(numpy(DoubleSize()(X))[1, ..., 2], expected, atol=1e-5)


@pytest.fixture
def normalised():
    layer = SpectralNorm(keras.layers.Dense(3))
    layer.build((None, 4))
    layer.layer.kernel.assign(X[0, 0, :3].T)
    for _ in range(60):
        layer(np.eye(4, dtype="f4"), training=True)
    return layer


def test_spectral_norm_has_unit_gain_and_leaves_the_kernel(normalised):
    effective = numpy(normalised(np.eye(4, dtype="f4")))
    assert np.linalg.norm(effective, 2) == pytest.approx(1, abs=1e-4)
    np.testing.assert_array_equal(normalised.layer.kernel, X[0, 0, :3].T)
    normalised.layer.kernel.assign(7 * X[0, 0, :3].T)
    np.testing.assert_allclose(normalised(np.eye(4, dtype="f4")), effective, atol=1e-5)


def test_the_gradient_passes_through_sigma(normalised):
    import tensorflow as tf

    with tf.GradientTape() as tape:
        total = tf.reduce_sum(normalised(X[0, 0]))
    gradient = numpy(tape.gradient(total, normalised.layer.kernel.value))
    # The output ignores the kernel's scale, so the gradient has no part along the kernel.
    assert np.abs(gradient).max() > 0.1
    assert np.sum(gradient * X[0, 0, :3].T) == pytest.approx(0, abs=1e-4)


def test_the_power_iteration_advances_in_training_only():
    layer = SpectralNorm(keras.layers.Conv2D(3, 3))
    layer.build(X.shape)
    before = numpy(layer.u)
    layer(X, training=False)
    np.testing.assert_array_equal(layer.u, before)
    layer(X, training=True)
    assert not np.allclose(layer.u, before)


@pytest.mark.parametrize(
    "initializer",
    [
        "glorot_uniform",
        "he_normal",
        "orthogonal",
        "random_normal",
        "random_uniform",
        "truncated_normal",
        keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal"),
    ],
)
def test_numpy_draws_what_keras_would(initializer):
    layer = keras.layers.Conv2D(96, 3, kernel_initializer=initializer)
    layer.build((None, 8, 8, 64))
    ours, theirs = initial_value("kernel", layer.kernel, layer, seed=0), numpy(layer.kernel)
    quantiles = [np.quantile(np.abs(values), [0.5, 0.9, 0.99]) for values in (ours, theirs)]
    np.testing.assert_allclose(*quantiles, rtol=0.04)
