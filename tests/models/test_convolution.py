from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

from ssl_trainers import models
from ssl_trainers.models.convolution import convolve
from ssl_trainers.models.windows import window_taps
from ssl_trainers.models.winograd import best_tile, convolve_tiles
from ssl_trainers.utils.tower import Tower
from tests.helpers import numpy, tensor


def draw(*shape):
    return tensor(np.random.default_rng(0).normal(size=shape).astype(np.float32))


def on_cpu(trains):
    tower = Tower()
    tower.trains_on_cpu, tower.infers_on_cpu = trains, not trains
    return tower.entered()


def with_drawn_weights(block, images):
    block(images)
    random = np.random.default_rng(1)
    for weight in block.weights:
        least = 0.5 if weight.name == "moving_variance" else -0.5
        weight.assign(random.uniform(least, least + 1, weight.shape).astype(np.float32))
    return block


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("size", "window", "padding"),
    [
        ((4, 4), (3, 3), "same"),
        ((3, 5), (4, 4), "same"),
        ((1, 2), (3, 3), "same"),
        ((1, 1), (5, 5), "same"),
        ((4, 3), (1, 1), "same"),
        ((5, 6), (3, 3), "valid"),
        ((2, 3, 2), (3, 3, 3), "same"),
    ],
)
def test_a_small_map_takes_a_product_that_equals_the_convolution(
    size, window, padding, stride, monkeypatch
):
    maps, kernel = draw(3, *size, 5), draw(*window, 5, 48)
    expected = numpy(ops.conv(maps, kernel, stride, padding))
    monkeypatch.delattr(ops, "conv")
    with on_cpu(trains=True):
        found = convolve(maps, kernel, (stride,) * len(size), padding)
    np.testing.assert_allclose(numpy(found), expected, atol=1e-4)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("size", "window"),
    [((2, 40), (3, 3)), ((5, 6), (1, 7)), ((6, 5, 4), (3, 3, 3)), ((6, 5, 4), (1, 1, 1))],
)
def test_thin_maps_and_clips_are_padded_beforehand(size, window, stride, monkeypatch):
    def valid_only(*arguments, conv=ops.conv):
        assert arguments[-1] == "valid"
        return conv(*arguments)

    maps, kernel = draw(3, *size, 5), draw(*window, 5, 2)
    expected = numpy(ops.conv(maps, kernel, stride, "same"))
    monkeypatch.setattr(ops, "conv", valid_only)
    with on_cpu(trains=True):
        found = convolve(maps, kernel, (stride,) * len(size), "same")
    np.testing.assert_allclose(numpy(found), expected, atol=1e-4)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_convolution_of_a_small_map_equals_that_of_keras(stride):
    layer, maps = models.DepthwiseConv2D(3, stride, "same", use_bias=False), draw(3, 2, 4, 5)
    with on_cpu(trains=True):
        found = numpy(layer(maps))
    expected = keras.layers.DepthwiseConv2D.call(layer, maps)
    np.testing.assert_allclose(found, numpy(expected), atol=1e-5)


@pytest.mark.parametrize("kind", ["plain", "grouped", "depthwise", "patches"])
def test_a_folded_batch_norm_gives_the_same_outputs(kind, monkeypatch):
    if kind == "depthwise":
        conv = models.DepthwiseConv2D(3, 2, depth_multiplier=2, use_bias=False, name="conv")
        block = models.ConvBlock([conv, models.BatchNorm(scale=False, name="norm")])
    else:
        options = {"conv": models.GroupedConv, "groups": 2} if kind == "grouped" else {}
        padding = (keras.layers.ZeroPadding2D(1),)
        stride = 3 if kind == "patches" else 1
        block = models.conv_block("block", 6, 3, stride, slope=0.2, before=padding, **options)
    images = draw(3, 12, 11, 4)
    expected = numpy(with_drawn_weights(block, images)(images))
    in_training = numpy(block(images, training=True))
    with on_cpu(trains=False):  # as when the statistics are measured afresh
        np.testing.assert_allclose(numpy(block(images, training=True)), in_training, atol=1e-4)
        with_drawn_weights(block, images)
        monkeypatch.delattr(models.BatchNorm, "call")
        np.testing.assert_allclose(numpy(block(images)), expected, atol=1e-4)


@pytest.mark.parametrize("size", [(1, 1), (3, 4)])
def test_a_convolution_joined_with_the_doubling_gives_the_same_outputs(size, monkeypatch):
    block = models.conv_block("up", 5, 3, before=(models.DoubleSize(),))
    images = draw(2, *size, 8)
    expected = numpy(with_drawn_weights(block, images)(images))
    monkeypatch.delattr(models.DoubleSize, "call")
    with on_cpu(trains=True):
        np.testing.assert_allclose(numpy(block(images)), expected, atol=1e-4)


def test_a_strided_convolution_trains_by_a_product_in_bfloat16(monkeypatch):
    maps, kernel = draw(2, 12, 12, 32), draw(3, 3, 32, 4)
    expected = numpy(ops.conv(maps, kernel, 2, "same"))
    monkeypatch.delattr(ops, "conv")
    with on_cpu(trains=True):
        found = convolve(ops.cast(maps, "bfloat16"), ops.cast(kernel, "bfloat16"), (2, 2), "same")
    np.testing.assert_allclose(numpy(ops.cast(found, "float32")), expected, atol=0.5)


def values_and_gradients(function, maps, kernel):
    with tf.GradientTape() as tape:
        tape.watch([maps, kernel])
        outputs = function(maps, kernel)
    gradients = tape.gradient(outputs, [maps, kernel], draw(*outputs.shape))
    return [numpy(tf.convert_to_tensor(values)) for values in (outputs, *gradients)]


def assert_same_but_for_rounding(found, expected):
    for own, usual in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, usual, atol=1e-4 * usual.std())


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize("size", [(8, 8), (7, 13)])
@pytest.mark.parametrize(
    ("window", "stride", "tile"), [(3, 1, 4), (3, 1, 5), (3, 1, 6), (5, 1, 6), (4, 2, 3), (4, 2, 6)]
)
def test_winograd_tiles_give_the_convolution_and_its_gradients(window, stride, tile, size, padding):
    maps, kernel = draw(2, *size, 5), draw(window, window, 5, 6)
    taps = [window_taps(side, window, stride, padding) for side in size]
    assert_same_but_for_rounding(
        values_and_gradients(lambda x, k: convolve_tiles(x, k, stride, taps, tile), maps, kernel),
        values_and_gradients(lambda x, k: ops.conv(x, k, stride, padding), maps, kernel),
    )


@pytest.mark.parametrize("trains", [True, False])
def test_a_wide_convolution_takes_tiles(trains, monkeypatch):
    maps, kernel = draw(8, 14, 14, 256), draw(3, 3, 256, 256)
    expected = numpy(ops.conv(maps, kernel, 1, "same"))
    monkeypatch.delattr(ops, "conv")
    with on_cpu(trains):
        assert_same_but_for_rounding([numpy(convolve(maps, kernel, (1, 1), "same"))], [expected])


@pytest.mark.parametrize(
    ("kernel", "strides"),
    [
        ((3, 3, 16, 16), (1, 1)),
        ((3, 3, 256, 256), (2, 2)),
        ((1, 1, 256, 256), (1, 1)),
        ((1, 7, 256, 256), (1, 1)),
        ((7, 7, 256, 256), (1, 1)),
        ((4, 4, 256, 256), (2, 1)),
        ((3, 3, 3, 256, 256), (1, 1, 1)),
    ],
)
def test_tiles_are_not_chosen_where_they_would_lose_or_cannot_serve(kernel, strides):
    assert best_tile(kernel, strides, (32, *[16] * len(strides)), trains=True) is None


@pytest.mark.parametrize("size", [(2, 2), (1, 5), (9, 8)])
@pytest.mark.parametrize("window", [(7, 7), (3, 5)])
def test_a_wide_depthwise_convolution_has_the_gradients_of_that_of_keras(size, window):
    layer = models.DepthwiseConv2D(window, padding="same", use_bias=False)
    maps, kernel = draw(3, *size, 4), draw(*window, 4, 1)
    expected = values_and_gradients(partial(ops.depthwise_conv, padding="same"), maps, kernel)
    with on_cpu(trains=True):
        found = values_and_gradients(layer.convolution_op, maps, kernel)
    assert_same_but_for_rounding(found, expected)
