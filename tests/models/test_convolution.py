import numpy as np
import pytest
from keras import ops

from ssl_trainers.models import convolution
from ssl_trainers.utils.tower import Tower
from tests.helpers import numpy, tensor


def draw(*shape):
    return tensor(np.random.default_rng(0).normal(size=shape).astype(np.float32))


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("size", "window", "padding"),
    [
        ((4, 4), (3, 3), "same"),
        ((3, 5), (4, 4), "same"),
        ((1, 2), (3, 3), "same"),
        ((1, 1), (5, 5), "same"),
        ((2, 40), (3, 3), "same"),
        ((5, 5), (1, 7), "same"),
        ((4, 3), (1, 1), "same"),
        ((5, 6), (3, 3), "valid"),
    ],
)
def test_a_small_map_takes_a_product_that_equals_the_convolution(
    size, window, padding, stride, monkeypatch
):
    images, kernel = draw(3, *size, 5), draw(*window, 5, 36)
    expected, on_cpu = numpy(ops.conv(images, kernel, stride, padding)), Tower()
    on_cpu.trains_on_cpu = True
    monkeypatch.delattr(ops, "conv")
    with on_cpu.entered():
        found = convolution.convolve(images, kernel, (stride, stride), padding)
    np.testing.assert_allclose(numpy(found), expected, atol=2e-5)
