"""Several methods share these settings, heads and checks."""

from typing import Any, Literal

from ssl_trainers import models
from ssl_trainers.core.config.method import Config, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.optimization.schedules import Schedule, ScheduleName, drops, staircase
from ssl_trainers.preprocess.augment import (
    inception_box,
    inception_crop,
    inception_jitter,
    random_mirror,
)
from ssl_trainers.preprocess.random import Random
from ssl_trainers.preprocess.resample import crop_nearest
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError


class AugmentedConfig(Config):
    min_crop_area: float = setting(
        0.333, "least share of the image in a random crop; 1 turns cropping off", above=0, at_most=1
    )
    mirror: bool = setting(True, "mirror half of the images")
    colour_jitter: bool = setting(True, "vary brightness and saturation")

    def augment(self, images: Tensor, random: Random) -> Tensor:
        if self.min_crop_area < 1:
            images = inception_crop(images, random, self.min_crop_area, images.shape[1:3])
        images = self._flipped(images, random)
        return inception_jitter(images, random) if self.colour_jitter else images

    def move(self, maps: Tensor, random: Random) -> Tensor:
        """Crop and flip maps of targets as `augment` does their images, given the same draws."""
        if self.min_crop_area < 1:
            corners, extents, _ = inception_box(random, self.min_crop_area, maps.shape[1:3])
            maps = crop_nearest(maps, corners, extents, maps.shape[1:3])
        return self._flipped(maps, random)

    def _flipped(self, images: Tensor, random: Random) -> Tensor:
        return self.reorient(random_mirror(images, random) if self.mirror else images, random)


class EpochDecayConfig(Config):
    schedule: Literal[ScheduleName, "staircase", "piecewise"] = "cosine"  # type: ignore[assignment]
    lr_decay_factor: float = setting(
        0.1, "the rate's factor at each drop of staircase and piecewise", above=0, at_most=1
    )
    lr_decay_epochs: tuple[float, ...] = setting(
        (1.0,), "staircase's period, or the epochs at which piecewise drops", above=0
    )

    def make_schedule(self, examples: int) -> Schedule:
        steps = [int(epochs * examples / self.batch_size) for epochs in self.lr_decay_epochs]
        if self.schedule == "staircase" and steps:
            return staircase(self.lr_decay_factor, min(steps))
        if self.schedule in ("staircase", "piecewise"):  # With no epochs, the rate never drops.
            return drops(self.lr_decay_factor, steps)
        return super().make_schedule(examples)


def require_up(config: Config, remedy: str) -> None:
    if not config.has_up:
        raise UserError(f"No network can tell the turns of images that have no up. {remedy}")


def last_layer(config: Config) -> str:
    return architecture(config).layers[-1]


def standard_head(trainer: Trainer[Any], name: str, size: tuple[int, int], classes: int) -> Any:
    """Build the backbone's usual classifier: AlexNet's two wide layers, else a global mean."""
    config = trainer.config
    shape = trainer.map_shapes(*size)[last_layer(config)]
    hidden = [max(1, round(n * config.width)) for n in architecture(config).family.classifier_units]
    return models.classifier_head(name, shape, classes, flatten=bool(hidden), hidden=hidden)


def discriminator_scalars(real: Tensor, fake: Tensor) -> dict[str, Tensor]:
    terms = {"real": real, "fake": fake, "total": real + fake}
    return {f"losses/disc_{name}_loss": value for name, value in terms.items()}
