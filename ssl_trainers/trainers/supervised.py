"""An ordinary classifier. With --init and --train-scopes, this is also fine-tuning."""

from dataclasses import replace
from typing import Literal

from ssl_trainers import models
from ssl_trainers.core.batch import Batch, Montage, Outcome
from ssl_trainers.core.parts import Part
from ssl_trainers.core.settings import setting
from ssl_trainers.core.trainer import Trainer
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.deferred import Tensor, ops
from ssl_trainers.losses import correct, cross_entropy
from ssl_trainers.preprocess.views import fixed_views, resize
from ssl_trainers.trainers.shared import AugmentedConfig, LabelsConfig, last_layer, standard_head


class SupervisedConfig(LabelsConfig, AugmentedConfig):
    learning_rate: float = 3e-3
    warmup: float = 0.05
    weight_decay: float = 1e-4
    min_crop_area: float = 0.6
    head: Literal["standard", "mean", "flatten"] = setting(
        "standard", "the backbone's usual head, or one dense layer on its mean or its whole map"
    )
    test_crop: float = setting(1.0, "central share of each side that is tested", above=0, at_most=1)


class Supervised(Trainer[SupervisedConfig]):
    """Learn the images' own classes."""

    needs_labels = True

    @classmethod
    def select_examples(cls, config: SupervisedConfig, images: ImageSet) -> ImageSet:
        return config.chosen_from(images)

    def build_model(self) -> list[Part]:
        config, classes = self.config, len(self.data.classes)
        self.size = self.data.height, self.data.width
        self.build_backbone()
        if config.head == "standard":
            self.head = standard_head(self, "head", self.size, classes)
        else:
            shape = self.map_shapes(*self.size)[last_layer(config)]
            flatten = config.head == "flatten"
            self.head = models.classifier_head("head", shape, classes, flatten=flatten)
        return [self.main_part("classifier", self.backbone, self.head)]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = self.config.augment(batch.images, batch.random)
        maps = self.backbone(x, training=True)
        logits = self.head(maps[last_layer(self.config)], training=True)
        loss = cross_entropy(logits, batch.labels)
        accuracy = ops.mean(correct(logits, batch.labels))
        return Outcome(
            {"classifier": loss},
            {"losses/softmax_loss": loss, "accuracy/train_accuracy": accuracy},
            {"imgs/train": Montage(x)},
            maps,
        )

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        (centre,) = fixed_views(self.size, self.config.test_crop)
        (probabilities,) = self.classify(replace(batch, images=centre.cut(batch.images))).values()
        return {"accuracy": correct(probabilities, batch.labels)}

    def classify(self, batch: Batch) -> dict[str, Tensor]:
        """Class probabilities for a crop of any size, under the name of the layer they read."""
        layer = last_layer(self.config)
        return {
            layer: ops.softmax(self.head(self.backbone(resize(batch.images, self.size))[layer]))
        }
