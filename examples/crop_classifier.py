"""A classifier of your own. With `needs_labels` and `probabilities`, it serves predict and export.

cd examples
ssl-trainers train crop_classifier.CropClassifier --data LABELLED --out runs/crops --minutes 2
ssl-trainers predict runs/crops --data PHOTOS --out predictions.csv
"""

import keras
from keras import ops

from ssl_trainers import (
    Classification,
    Config,
    Montage,
    Outcome,
    Trainer,
    central_crop,
    cross_entropy,
    random_crop,
    random_mirror,
)


class CropClassifier(Trainer[Config]):
    """Learn the classes from random crops, and predict them from the central one."""

    needs_labels = True

    def build_model(self):
        self.size = self.data.height * 7 // 8, self.data.width * 7 // 8
        backbone = self.build_backbone()
        features = keras.Input(backbone.output["features"].shape[1:])
        logits = keras.layers.Dense(len(self.data.classes), dtype="float32")
        self.head = keras.Sequential([features, logits], name="head")
        return [self.main_part("classifier", backbone, self.head)]

    def compute_losses(self, batch):
        x = random_mirror(random_crop(batch.images, batch.random, self.size), batch.random)
        loss = cross_entropy(self.head(self.backbone(x, training=True)["features"]), batch.labels)
        return Outcome({"classifier": loss}, images={"imgs/crops": Montage(x)})

    def probabilities(self, batch):
        features = self.backbone(central_crop(batch.images, self.size))["features"]
        return ops.softmax(self.head(features))

    def evaluators(self):
        return [Classification()]
