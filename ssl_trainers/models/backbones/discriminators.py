"""`dcgan` and `sngan` are the discriminators of those papers. Their depth follows the images."""

from functools import cached_property
from typing import Any

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, Layer, numbered, scaled
from ssl_trainers.utils.deferred import keras

_FIRST_CHANNELS, _MOST_CHANNELS = 64, 1024


class _Discriminator(Backbone):
    layers_per_halving: int

    @cached_property
    def layers(self) -> tuple[str, ...]:  # type: ignore[override]
        return numbered("conv", 1 + self.layers_per_halving * (self.config.halvings or 0))

    @cached_property
    def stride(self) -> int:  # type: ignore[override]
        return 1 << (self.config.halvings or 0)

    def defaults(self, side: int) -> dict[str, Any]:
        return {"halvings": halvings_to_four(side)}

    def _conv(self, level: int, kernel: int, stride: int, **options: Any) -> Layer:
        # With a bias of zero, blanked pixels would lie on the leaky ReLU's kink, where the
        # engines' slopes differ.
        options["bias_initializer"] = keras.initializers.Constant(-1e-6)
        filters = channels_at(level, self.config.width)
        return models.Conv2D(filters, kernel, stride, "same", name="conv", **options)


class DCGAN(_Discriminator):
    names = ("dcgan",)
    layers_per_halving = 1

    def stages(self, channels: int) -> list[Layer]:
        first = [self._conv(0, 3, 1, **dcgan_initializer()), keras.layers.LeakyReLU(0.2)]
        stages = [keras.Sequential(first, name="conv1")]
        for level, name in enumerate(self.layers[1:], 1):
            filters = channels_at(level, self.config.width)
            stages.append(models.conv_block(name, filters, 4, 2, slope=0.2, **dcgan_initializer()))
        return stages


class SNGAN(_Discriminator):
    names = ("sngan",)
    layers_per_halving = 2
    has_spectral_norm = True

    def stages(self, channels: int) -> list[Layer]:
        stages = []
        for index, name in enumerate(self.layers):
            level, is_strided = divmod(index, 2)
            conv = self._conv(level, 4, 2) if is_strided else self._conv(level, 3, 1)
            layers = [models.SpectralNorm(conv, name="spectral"), keras.layers.LeakyReLU(0.1)]
            stages.append(keras.Sequential(layers, name=name))
        return stages


def halvings_to_four(side: int) -> int:
    """Count how often a side can be halved and keep four cells. The least result is one."""
    return max(1, side.bit_length() - 3)


def channels_at(level: int, width: float) -> int:
    """Return the channels of a map that has been halved `level` times."""
    return scaled(min(_FIRST_CHANNELS << level, _MOST_CHANNELS), width)


def dcgan_initializer() -> dict[str, Any]:
    return {"kernel_initializer": keras.initializers.RandomNormal(stddev=0.02)}
