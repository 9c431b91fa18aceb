"""A pretext task of your own: do the left and the right half come from the same image?

cd examples
ssl-trainers check halves.Halves
ssl-trainers train halves.Halves --data PHOTOS --out runs/halves --minutes 2
"""

import keras
from keras import ops

from ssl_trainers import Config, Montage, Outcome, Trainer, setting


class HalvesConfig(Config):
    gap: int = setting(2, "columns left out, so that the seam tells nothing", at_least=0)
    temperature: float = setting(0.1, "of the softmax", above=0)


class Halves(Trainer[HalvesConfig]):
    """Find each left half's right half among those of the batch."""

    def build_model(self):
        backbone = self.build_backbone()
        features = keras.Input(backbone.output["features"].shape[1:])
        self.head = keras.Sequential([features, keras.layers.Dense(64)], name="head")
        return [self.main_part("matcher", backbone, self.head)]

    def compute_losses(self, batch):
        side = (self.data.width - self.config.gap) // 2
        halves = ops.concatenate([batch.images[:, :, :side], batch.images[:, :, -side:]])
        # Each half loses its mean colour, which would solve the task.
        halves -= ops.mean(halves, axis=(1, 2), keepdims=True)
        z = ops.normalize(self.head(self.backbone(halves, training=True)["features"]))
        left, right = map(batch.from_all_towers, ops.split(z, 2))
        logits = ops.matmul(left, ops.transpose(right)) / self.config.temperature
        loss = -ops.mean(ops.diagonal(ops.log_softmax(logits)))
        return Outcome({"matcher": loss}, images={"imgs/halves": Montage(halves)})
