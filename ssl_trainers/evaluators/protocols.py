"""A trainer may offer these protocols. Commands ask for them, never for a class of trainer."""

from typing import Protocol, runtime_checkable

from ssl_trainers.core.method.batch import Batch
from ssl_trainers.datasets.poses.skeletons import Skeleton
from ssl_trainers.utils.deferred import Tensor


@runtime_checkable
class Classifies(Protocol):
    """Such a trainer's runs serve `predict`, and `export` writes their classifier."""

    def probabilities(self, batch: Batch) -> Tensor:
        """Return [B, classes] for whole examples, or what the trainer's `task` predicts."""


@runtime_checkable
class ClassifiesCrops(Protocol):
    """Such a classifier's runs also serve --ten-crop. Its config has a `test_crop`."""

    def classify_crops(self, batch: Batch) -> dict[str, Tensor]:
        """Return [B, classes] for crops of any size, by the layer that each head reads."""


@runtime_checkable
class ClassifiesFeatures(Protocol):
    """Such a classifier judges a video or a tiled image by the mean of its parts' features."""

    @property
    def probed(self) -> tuple[str, bool]:
        """Return the layer that the head reads, and whether its map is pooled."""

    def classify_features(self, features: Tensor) -> Tensor:
        """Return [B, classes] for the features [B, D] that the run's encoder gives."""


@runtime_checkable
class Generates(Protocol):
    """Such a trainer's runs serve `sample` and `score`, and `export` writes their generator."""

    latent_size: int

    def generate(self, latents: Tensor, training: bool = False) -> Tensor:
        """Map standard normal [B, latent_size] to images of the data's shape, from -1 to 1."""


def generated_classes(trainer: object) -> tuple[str, ...]:
    """A generator with `generated_classes` takes a one-hot class after its latent vector."""
    return tuple(getattr(trainer, "generated_classes", ()))


@runtime_checkable
class RefinesPoses(Protocol):
    """Such a trainer's runs serve `refine`."""

    skeleton: Skeleton

    def refined(self, images: Tensor, pose: Tensor, flip_test: bool = False) -> Tensor:
        """Correct the poses [B, joints, 3] of the people in these crops."""


@runtime_checkable
class DetectsNovelty(Protocol):
    """`predict` marks the examples that resemble nothing that its run was trained on."""

    def probabilities_and_familiarity(self, batch: Batch) -> dict[str, Tensor]:
        """Return `probabilities` [B, classes], and `familiarity` [B], negative for a novel one."""
