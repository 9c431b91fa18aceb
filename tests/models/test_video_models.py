import keras
import numpy as np
import pytest

from ssl_trainers import models
from ssl_trainers.models.catalog import Architecture
from ssl_trainers.models.video_layers import ColourAndChange, MaxPool3D, stacked_conv
from tests.helpers import numpy, tensor

rng = np.random.default_rng(0)
CLIPS = rng.normal(size=(2, 7, 9, 8, 3)).astype("f4")


@pytest.mark.parametrize(
    ("model", "side", "maps", "features"),
    [
        ("c3d", 112, [(16, 112, 8), (16, 56, 16), (8, 28, 32), (4, 14, 32), (2, 7, 32)], 4096 / 8),
        (
            "c3d-large",
            112,
            [(16, 112, 8), (16, 56, 16), (8, 28, 32), (4, 14, 64), (2, 7, 64)],
            1024,
        ),
        ("r3d18", 128, [(16, 64, 8), (16, 31, 8), (16, 16, 16), (8, 8, 32), (4, 4, 64)], 64),
        ("r2plus1d18", 112, [(16, 56, 8), (16, 56, 8), (8, 28, 16), (4, 14, 32), (2, 7, 64)], 64),
        ("motion4", 32, [(16, 16, 2), (8, 8, 4), (4, 4, 8), (2, 2, 16)], 16),
    ],
)
def test_layer_sizes_at_an_eighth_of_the_width(model, side, maps, features):
    architecture = Architecture(model, 1 / 8)
    backbone = models.video_backbone(architecture, (16, side, side, 3))
    expected = {n: (t, s, s, c) for n, (t, s, c) in zip(architecture.layers, maps, strict=True)}
    found = {name: tuple(output.shape[1:]) for name, output in backbone.output.items()}
    assert found == expected | {"features": (features,)}
    if model.startswith("r"):  # a projection only where the shape changes
        assert sum(tuple(w.shape[:3]) == (1, 1, 1) for w in backbone.weights) == 3


def test_a_new_factorised_layers_temporal_convolution_is_the_identity():
    backbone = models.video_backbone(Architecture("r2plus1d18", 1 / 32), (4, 8, 8, 3))
    temporal = backbone.get_layer("conv1").get_layer("conv").get_layer("temporal")
    np.testing.assert_allclose(numpy(temporal(CLIPS[..., :2])), CLIPS[..., :2], atol=1e-6)


@pytest.mark.parametrize("length", [1, 6, 7])
@pytest.mark.parametrize("size", [(3, 3, 3), (1, 7, 7), (3, 1, 1), (1, 1, 1)])
@pytest.mark.parametrize("strides", [(1, 1, 1), (1, 2, 2), (2, 2, 2)])
def test_the_2d_form_is_the_3d_convolution(length, size, strides):
    clips, kernel = tensor(CLIPS[:, :length]), tensor(rng.normal(size=(*size, 3, 4)).astype("f4"))
    expected = keras.ops.conv(clips, kernel, strides, "same")
    np.testing.assert_allclose(numpy(stacked_conv(clips, kernel, strides)), expected, atol=1e-4)


@pytest.mark.parametrize(
    "shape", [(2, 2, "same"), ((1, 2, 2), None, "same"), ((1, 3, 3), (1, 2, 2))]
)
def test_the_2d_form_is_the_3d_pool(shape):
    clips = CLIPS.clip(0)
    np.testing.assert_array_equal(
        MaxPool3D(*shape)(clips), keras.layers.MaxPooling3D(*shape)(clips)
    )


def test_dark_footage_looks_like_bright_and_a_still_shows_no_change():
    bright, dark = (numpy(ColourAndChange()(x)) for x in (CLIPS, CLIPS / 8 - 0.9))
    np.testing.assert_allclose(dark, bright, rtol=0.01, atol=1e-3)
    assert not numpy(ColourAndChange()(CLIPS[:, [0, 0, 0]]))[..., 3].any()
