"""The model that `fit` stores: frozen encoders side by side, and a linear head on their features.

The features of each layer form a block. A block is standardised and scaled to unit length, so that
all blocks count alike until the head weighs them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ssl_trainers import models
from ssl_trainers.core.config.method import Config
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.models.catalog import FEATURES, Architecture
from ssl_trainers.preprocess.resample import separable
from ssl_trainers.trainers.supervised.base import Classifier
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError


@dataclass(frozen=True)
class Branch:
    """A branch is one encoder of the model. config.yaml stores these fields."""

    origin: str  # a name on Hugging Face, a run, or what `fit` made itself
    architecture: dict[str, Any] | None  # None stands for each channel's mean and deviation
    side: int  # of the images that it sees
    channels: int
    layers: list[str]

    def build(self, name: str) -> Any:
        if self.architecture is None:
            return None
        network = Architecture(**self.architecture)
        config = Config.parse({k: v for k, v in self.architecture.items() if v is not None})
        return models.backbone(network, self.channels, name=name, config=config)

    def features(self, backbone: Any, images: Tensor) -> dict[str, Tensor]:
        """Return [B, D] for each layer. A map is averaged over its cells."""
        if backbone is None:
            moments = ops.mean(images, axis=(1, 2)), ops.std(images, axis=(1, 2))
            return {self.layers[0]: ops.concatenate(moments, axis=1)}
        if (count := images.shape[-1]) != self.channels:
            images = ops.matmul(images, _channel_means(count, self.channels))
        if tuple(images.shape[1:3]) != (self.side, self.side):
            images = separable(images, *(bicubic(side, self.side) for side in images.shape[1:3]))
        maps = backbone(images)
        return {
            layer: ops.mean(maps[layer], axis=(1, 2)) if maps[layer].ndim == 4 else maps[layer]
            for layer in self.layers
        }

    def widths(self, backbone: Any) -> list[int]:
        if backbone is None:
            return [2 * self.channels]
        return [backbone.output[layer].shape[-1] for layer in self.layers]


class FittedConfig(Config):
    branches: dict[str, Any] | None = setting(None, "the encoders, by the names of their networks")
    prototypes: int = setting(1, "training images that new ones are compared with", at_least=1)
    group_by: str | None = setting(None, "a manifest's column, whose groups intervals count")


class Fitted(Classifier[FittedConfig]):
    """Classify by frozen encoders. Only `fit` makes such runs."""

    learns_features = False
    has_one_backbone = False

    def build_model(self) -> list[Part]:
        stored = sorted((self.config.branches or {}).items())
        branches = {name: Branch(**fields) for name, fields in stored}
        self.encoders = [(branch, branch.build(name)) for name, branch in branches.items()]
        widths = [width for branch, network in self.encoders for width in branch.widths(network)]
        self.head = models.JoinedHead(widths, len(self.data.classes), self.config.prototypes)
        networks = [network for _, network in self.encoders if network is not None]
        self.backbone = networks[0]
        return [Part("model", [*networks, self.head], optimizer=None)]

    def compute_losses(self, batch: Batch) -> Outcome:
        raise UserError("This model was made by 'fit', and takes no steps. Repeat 'fit' instead.")

    def head_outputs(self, images: Tensor) -> dict[str, Tensor]:
        features = (branch.features(network, images) for branch, network in self.encoders)
        return self.head([block for by_layer in features for block in by_layer.values()])

    def probabilities(self, batch: Batch) -> Tensor:
        return ops.softmax(self.head_outputs(batch.images)["logits"])

    def probabilities_and_familiarity(self, batch: Batch) -> dict[str, Tensor]:
        outputs = self.head_outputs(batch.images)
        probabilities = ops.softmax(outputs["logits"])
        return {"probabilities": probabilities, "familiarity": outputs["familiarity"]}

    def feature_maps(self, images: Tensor) -> Mapping[str, Tensor]:
        return {FEATURES: self.head_outputs(images)["embedding"]}


def _channel_means(old: int, new: int) -> np.ndarray:
    """Return [old, new]. Of three new channels, the first is the mean of channels 1, 4, 7, ..."""
    belongs = np.arange(old)[:, None] % new == np.arange(new) % old
    return (belongs / belongs.sum(axis=0)).astype(np.float32)


def bicubic(old: int, new: int) -> np.ndarray:
    """Return Pillow's bicubic resize along one axis, as a matrix [new, old]."""
    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    return np.array(identity.resize((old, new), Image.Resampling.BICUBIC))
