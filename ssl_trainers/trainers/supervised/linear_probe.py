"""A linear probe trains classifiers on a frozen backbone's layers at once, with augmentation.

`transfer --augment` runs this. Without augmentation, features are computed once instead.
"""

from dataclasses import replace
from typing import Literal

from ssl_trainers import models
from ssl_trainers.core.config.method import OptimizerName
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.core.optimization.schedules import ScheduleName
from ssl_trainers.losses import correct
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.preprocess.augment import random_crop, random_mirror
from ssl_trainers.preprocess.views import USUAL_CROP, central_crop, crop_size
from ssl_trainers.trainers.supervised.base import Classifier, ClassWeightsConfig
from ssl_trainers.utils.deferred import Tensor, ops


class LinearProbeConfig(ClassWeightsConfig):
    optimizer: OptimizerName = "nesterov"
    learning_rate: float = 0.1
    schedule: ScheduleName = "probe"
    weight_decay: float = 5e-4
    decay_kind: Literal["decoupled", "loss", "gradient"] = "loss"
    layers: tuple[str, ...] = setting((FEATURES,), "the layers to probe")
    pool: bool = setting(True, "average each map down to about 1,000 values")
    test_crop: float = setting(USUAL_CROP, "share of each side in a crop", above=0, at_most=1)


class LinearProbe(Classifier[LinearProbeConfig]):
    def build_model(self) -> list[Part]:
        config, classes = self.config, len(self.data.classes)
        self.size = crop_size((self.data.height, self.data.width), config.test_crop)
        self.build_backbone()
        shapes = self.map_shapes(*self.size)
        self.heads = {
            layer: models.probe_head(f"probe_{layer}", shapes[layer], classes, config.pool)
            for layer in config.layers
        }
        frozen = Part("backbone", [self.backbone], optimizer=None)
        return [self.main_part("probes", *self.heads.values()), frozen]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = random_mirror(random_crop(batch.images, batch.random, self.size), batch.random)
        maps = self.backbone(x := self.config.reorient(x, batch.random))
        losses, accuracies = {}, {}
        for layer, head in self.heads.items():
            logits, tag = head(maps[layer], training=True), layer.replace("conv", "conv_")
            losses[f"losses/SCE_{tag}"] = self.config.classification_loss(
                logits, batch.labels, self.data
            )
            accuracies[f"accuracy/train_accuracy_{tag}"] = ops.mean(correct(logits, batch.labels))
        return Outcome(
            {"probes": sum(losses.values())}, losses | accuracies, {"imgs/train": Montage(x)}
        )

    def probabilities(self, batch: Batch) -> Tensor:
        centre = replace(batch, images=central_crop(batch.images, self.size))
        return list(self.classify_crops(centre).values())[-1]

    def classify_crops(self, batch: Batch) -> dict[str, Tensor]:
        maps = self.backbone(batch.images)
        return {layer: ops.softmax(head(maps[layer])) for layer, head in self.heads.items()}
