"""The models that `fit` stores: frozen encoders side by side, and a head on their features.

The features of each layer form a block. A block is standardised and scaled to unit length, so that
all blocks count alike until the head weighs them.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Literal, TypeVar

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.config.method import Config
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.models.catalog import FEATURES, Architecture
from ssl_trainers.preprocess.channels import with_channel_count
from ssl_trainers.preprocess.resample import bicubic_matrix, resize_matrix, separable
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.registry import TaskSettings
from ssl_trainers.trainers.supervised.base import ChosenLabels, Classifier, LabelsConfig
from ssl_trainers.utils.deferred import Tensor, keras, ops
from ssl_trainers.utils.errors import UserError

DEVIATION, UNFLIPPED = " deviation", " unflipped"  # They follow the name of a layer.


@dataclass(frozen=True)
class Branch:
    """A branch is one encoder of the model. config.yaml stores these fields."""

    origin: str  # a name on Hugging Face, a run, or what `fit` made itself
    architecture: dict[str, Any] | None  # None stands for each channel's mean and deviation
    side: int | None  # of the images that it sees, unless it takes them as they are
    channels: int
    layers: list[str]
    deviations: list[str] | None = None  # those of the layers whose spread over the map is read too
    flips: list[int] | None = None  # axes; features are then averaged with the flipped image's
    interpolation: str | None = None  # by which images get their side; None is bicubic

    @property
    def blocks(self) -> list[str]:
        blocks = [*self.layers, *(layer + DEVIATION for layer in self.deviations or ())]
        return blocks + [block + UNFLIPPED for block in blocks if self.flips]

    def build(self, name: str) -> Any:
        if self.architecture is None:
            return None
        network = Architecture(**self.architecture)
        config = Config.parse({k: v for k, v in self.architecture.items() if v is not None})
        return models.backbone(network, self.channels, name=name, config=config)

    def maps(self, backbone: Any, images: Tensor) -> dict[str, Tensor]:
        """Return the outputs of its layers. Without a network, the image is the only one."""
        if backbone is None:
            return {self.layers[0]: images}
        images = with_channel_count(images, self.channels)
        if self.side and tuple(images.shape[1:3]) != (self.side, self.side):
            matrix = resize_matrix if self.interpolation == "bilinear" else bicubic_matrix
            images = separable(images, *(matrix(side, self.side) for side in images.shape[1:3]))
        maps = backbone(images)
        return {layer: maps[layer] for layer in self.layers}

    def features(self, backbone: Any, images: Tensor) -> dict[str, Tensor]:
        """Return [B, D] for each block. A map is averaged over its cells."""
        if backbone is None:
            moments = ops.mean(images, axis=(1, 2)), ops.std(images, axis=(1, 2))
            return {self.layers[0]: ops.concatenate(moments, axis=1)}
        own = self._pooled(self.maps(backbone, images))
        if not self.flips:
            return own
        flipped = self._pooled(self.maps(backbone, reduce(ops.flip, self.flips, images)))
        averaged = {block: (own[block] + flipped[block]) / 2 for block in own}
        return averaged | {block + UNFLIPPED: own[block] for block in own}

    def _pooled(self, maps: Mapping[str, Tensor]) -> dict[str, Tensor]:
        maps = {layer: ops.cast(x, "float32") for layer, x in maps.items()}
        means = {n: ops.mean(x, axis=(1, 2)) if x.ndim == 4 else x for n, x in maps.items()}
        return means | {n + DEVIATION: ops.std(maps[n], axis=(1, 2)) for n in self.deviations or ()}

    def widths(self, backbone: Any, of_maps: bool = False) -> list[int]:
        if backbone is None:
            return [self.channels if of_maps else 2 * self.channels]
        layers = (block.removesuffix(UNFLIPPED).removesuffix(DEVIATION) for block in self.blocks)
        return [backbone.output[layer].shape[-1] for layer in layers]


class BranchesConfig(TaskSettings, LabelsConfig):
    branches: dict[str, Any] | None = setting(None, "the encoders, by the names of their networks")


class FittedConfig(BranchesConfig):
    prototypes: int = setting(1, "training images that new ones are compared with", at_least=1)
    activation: Literal["linear", "sigmoid", "softmax"] = setting("softmax", "of the head")


class FittedSegmenterConfig(BranchesConfig):
    hidden: int = setting(0, "units in the head's hidden layer, if it has one", at_least=0)


BranchesConfigT = TypeVar("BranchesConfigT", bound=BranchesConfig)


class OnFrozenBranches(Classifier[BranchesConfigT]):
    learns_features = False
    has_one_backbone = False
    data_spec_class = ChosenLabels

    @cached_property
    def task(self) -> Task:
        return self.config.make_task()

    @abstractmethod
    def build_head(self, outputs: int) -> Any: ...

    @property
    def branches(self) -> dict[str, Branch]:
        stored = sorted((self.config.branches or {}).items())
        return {name: Branch(**fields) for name, fields in stored}

    def build_model(self) -> list[Part]:
        self.encoders = [(branch, branch.build(name)) for name, branch in self.branches.items()]
        self.head = self.build_head(len(self.task.names(self.data)))
        networks = [network for _, network in self.encoders if network is not None]
        self.backbone = networks[0]
        return [Part("model", [*networks, self.head], optimizer=None)]

    def compute_losses(self, batch: Batch) -> Outcome:
        raise UserError("This model was fitted, and takes no steps. Repeat its command instead.")


class Fitted(OnFrozenBranches[FittedConfig]):
    """Predict a class, tags or numbers by frozen encoders. Only `fit` makes such runs."""

    def build_head(self, outputs: int) -> Any:
        widths = [width for branch, network in self.encoders for width in branch.widths(network)]
        return models.JoinedHead(widths, outputs, self.config.prototypes)

    def head_outputs(self, images: Tensor) -> dict[str, Tensor]:
        features = (branch.features(network, images) for branch, network in self.encoders)
        return self.head([block for by_layer in features for block in by_layer.values()])

    def probabilities(self, batch: Batch) -> Tensor:
        return self.probabilities_and_familiarity(batch)["probabilities"]

    def probabilities_and_familiarity(self, batch: Batch) -> dict[str, Tensor]:
        outputs = self.head_outputs(batch.images)
        probabilities = self.answers(outputs["logits"])
        return {"probabilities": probabilities, "familiarity": outputs["familiarity"]}

    def answers(self, logits: Tensor) -> Tensor:
        answers = keras.activations.get(self.config.activation)(logits)
        if not (ends := self.data.target_info.get("range")):
            return answers
        lowest, highest = np.array(ends, np.float32)
        return ops.minimum(ops.maximum(answers, lowest), highest)

    def feature_maps(self, images: Tensor) -> Mapping[str, Tensor]:
        return {FEATURES: self.head_outputs(images)["embedding"]}


class FittedSegmenter(OnFrozenBranches[FittedSegmenterConfig]):
    """Predict masks by frozen encoders. `fit` makes such runs, and so does a linear `transfer`."""

    def build_head(self, outputs: int) -> Any:
        widths = [n for branch, network in self.encoders for n in branch.widths(network, True)]
        size = self.data.height, self.data.width
        return models.PixelHead(widths, self.config.hidden, outputs, size)

    def probabilities(self, batch: Batch) -> Tensor:
        maps = (branch.maps(network, batch.images) for branch, network in self.encoders)
        return ops.softmax(self.head([one for by_layer in maps for one in by_layer.values()]))

    def feature_maps(self, images: Tensor) -> Mapping[str, Tensor]:
        branch, network = self.encoders[0]
        return replace(branch, layers=[FEATURES]).features(network, images)
