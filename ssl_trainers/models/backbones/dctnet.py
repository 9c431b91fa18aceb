"""`dctnet` learns in few steps, because its first layer is fixed and whitens the image.

Jordan, "94% on CIFAR-10 in 3.29 Seconds on a Single GPU" (2024), whitens patches by the
eigenvectors of the data. Those of most images are close to the discrete cosine transform (DCT), so
its filters and a batch norm serve for any data, and the starting weights need no images.
"""

from functools import partial
from typing import Any

import numpy as np

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, Layer, numbered
from ssl_trainers.utils.deferred import Tensor, keras, ops

_PATCH = 6  # pixels along a side
_FILTERS, _FILTERS_PER_FURTHER_CHANNEL = 48, 4
# With this gain, the batch norm's epsilon damps only what is fainter than one of 255 levels.
_GAIN = 4.0


class DCTNet(Backbone):
    names = ("dctnet",)
    layers = numbered("conv", 4)
    stride = 8
    gains_by_cpu_bfloat16 = True

    def stages(self, channels: int) -> list[Layer]:
        return [
            self._whitening(channels),
            models.conv_block("conv2", self.scaled(128), 3, 2),
            models.conv_block("conv3", self.scaled(256), 3, 2),
            models.conv_block("conv4", self.scaled(768), 1),
        ]

    def pooling(self) -> Layer:
        return keras.layers.Lambda(
            _root_mean_square, lambda shape: (shape[0], shape[-1]), dtype="float32"
        )

    def _whitening(self, channels: int) -> Layer:
        """Nothing here is trained, which also spares the next layer its gradient of the input."""
        count = self.scaled(_FILTERS) + _FILTERS_PER_FURTHER_CHANNEL * max(channels - 3, 0)
        filters = _GAIN * dct_filters(_PATCH, channels, count)
        kernel = np.concatenate([filters, -filters], axis=-1)  # so that the ReLU loses nothing
        conv = models.Conv2D(
            kernel.shape[-1],
            _PATCH,
            2,
            use_bias=False,
            kernel_initializer=keras.initializers.Constant(kernel),
            trainable=False,
            name="conv",
        )
        padding = keras.layers.Lambda(_mirrored_borders, partial(_padded_shape, _PATCH - 1))
        norm = models.BatchNorm(scale=False, center=False, name="norm")
        return models.ConvBlock([padding, conv, norm, keras.layers.ReLU()], name=self.layers[0])


class FineDCTNet(DCTNet):
    """`conv3` neither strides nor pads. A view of 16 px then costs as much as in `dctnet`, but the
    features of a whole image are pooled from more cells, and are better for it.
    """

    names = ("dctnet-fine",)
    stride = 4
    least_grid_side = 16

    def stages(self, channels: int) -> list[Layer]:
        unpadded: dict[str, Any] = {"padding": "valid", "before": (models.AtLeastCells(3),)}
        smooth = [
            models.conv_block("conv2", self.scaled(128), 3, 2, slope=None),
            models.conv_block("conv3", self.scaled(256), 3, slope=None, **unpadded),
        ]
        for block in smooth:
            block.add(keras.layers.Activation("silu"))
        return [self._whitening(channels), *smooth, models.conv_block("conv4", self.scaled(768), 1)]

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        """The last two maps get their borders back, so that they line up with the image."""
        maps = super().outputs(x)
        for name in self.layers[2:]:
            bordered = keras.layers.Lambda(_repeated_borders, partial(_padded_shape, 2))
            maps[name] = bordered(maps[name])
        return maps


def dct_filters(side: int, channels: int, count: int) -> np.ndarray:
    """Return the coarsest orthonormal DCT filters, as [side, side, channels, at most `count`].

    A difference between channels counts as twice as fine as their sum, as colour does in JPEG.
    """
    from scipy.fft import idctn

    shape = side, side, channels
    down, across, colour = frequencies = np.indices(shape).reshape(3, -1)
    fineness = (np.sqrt(down**2 + across**2) + 0.5) * np.where(colour, 2, 1)
    kept = frequencies[:, np.argsort(fineness, kind="stable")[:count]]
    spectra = np.zeros((*shape, kept.shape[1]), np.float32)
    spectra[*kept, np.arange(kept.shape[1])] = 1
    return idctn(spectra, axes=(0, 1, 2), norm="ortho")


def _mirrored_borders(images: Tensor) -> Tensor:
    """Zeros would draw an edge around the image, which would outweigh a faint texture."""
    margins = _PATCH // 2 - 1, _PATCH // 2
    return ops.pad(images, ((0, 0), margins, margins, (0, 0)), mode="reflect")


def _repeated_borders(maps: Tensor) -> Tensor:
    maps = ops.concatenate([maps[:, :1], maps, maps[:, -1:]], axis=1)
    return ops.concatenate([maps[:, :, :1], maps, maps[:, :, -1:]], axis=2)


def _padded_shape(added: int, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
    return shape[0], *(side and side + added for side in shape[1:3]), shape[3]


def _root_mean_square(maps: Tensor) -> Tensor:
    """A small object counts for more in this than in the mean."""
    return ops.sqrt(ops.mean(ops.square(maps), axis=(1, 2)) + 1e-6)
