import keras
import numpy as np
import pytest
import tensorflow as tf

from ssl_trainers import MaxPool
from ssl_trainers.utils.tower import Tower


def values_and_gradient(layer, images):
    with tf.GradientTape() as tape:
        tape.watch(images)
        pooled = layer(images)
        weighted = pooled * np.arange(np.prod(pooled.shape), dtype=np.float32).reshape(pooled.shape)
    return pooled, tape.gradient(weighted, images)


@pytest.mark.parametrize("side", [(1, 2), (7, 8)])
@pytest.mark.parametrize("shape", [(3, 2, "same"), (1, 2, "same"), (3, 1, "same"), ((1, 2), 2)])
def test_slices_give_the_kernels_values_and_gradient_even_among_ties(shape, side):
    images = tf.constant(np.random.default_rng(0).integers(-3, 0, (2, *side, 3)), tf.float32)
    under_xla = Tower()
    under_xla.trains_under_xla = True
    with under_xla.entered():
        ours = tf.function(values_and_gradient, autograph=False)
        graph = ours.get_concrete_function(layer := MaxPool(*shape), images).graph
    assert not any(operation.type.startswith("MaxPool") for operation in graph.get_operations())
    theirs = values_and_gradient(keras.layers.MaxPooling2D(*shape), images)
    for found, expected in zip(ours(layer, images), theirs, strict=True):
        np.testing.assert_array_equal(found, expected)
