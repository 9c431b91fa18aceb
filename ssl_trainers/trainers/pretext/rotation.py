"""Gidaris, Singh and Komodakis, "Unsupervised Representation Learning by Predicting Image
Rotations", ICLR 2018. To tell which way up an object is, a network must recognise it.
"""

from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.losses import correct, cross_entropy
from ssl_trainers.preprocess.augment import random_crop
from ssl_trainers.preprocess.transformations import quarter_turn, turn_each
from ssl_trainers.preprocess.views import central_crop, crop_size
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.shared import AugmentedConfig, last_layer, require_up, standard_head
from ssl_trainers.utils.deferred import Tensor, ops

TURNS = 4


class RotationConfig(AugmentedConfig):
    batch_size: int = 24
    learning_rate: float = 2e-3
    warmup: float = 0.03
    weight_decay: float = 2e-4
    min_crop_area: float = 1.0
    colour_jitter: bool = False
    crop: float = setting(0.75, "side of the random square that is turned", above=0, at_most=1)
    all_turns: bool = setting(True, "show each image in all four turns, else in a random one")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_up(self, "Choose another method, such as simclr.")


class Rotation(Trainer[RotationConfig]):
    """Tell by how many quarter turns an image was rotated."""

    def chance_levels(self) -> dict[str, float]:
        return {"accuracy/train_accuracy": 1 / TURNS}

    def build_model(self) -> list[Part]:
        side = min(self.data.height, self.data.width)
        self.size = crop_size((side, side), self.config.crop)
        self.build_backbone()
        self.head = standard_head(self, "rotation_head", self.size, TURNS)
        return [self.main_part("classifier", self.backbone, self.head)]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = random_crop(self.config.augment(batch.images, batch.random), batch.random, self.size)
        if self.config.all_turns:
            x, turns = _in_all_turns(x)
        else:
            turns = batch.random.integers(0, TURNS - 1)
            x = turn_each(x, turns)
        maps = self.backbone(x, training=True)
        logits = self.head(maps[last_layer(self.config)], training=True)
        loss = cross_entropy(logits, turns)
        return Outcome(
            {"classifier": loss},
            {"losses/SCE": loss, "accuracy/train_accuracy": ops.mean(correct(logits, turns))},
            {"imgs/rotated": Montage(x)},
            maps,
        )

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        x, turns = _in_all_turns(central_crop(batch.images, self.size))
        logits = self.head(self.backbone(x)[last_layer(self.config)])
        return {"accuracy": ops.mean(ops.reshape(correct(logits, turns), (-1, TURNS)), axis=1)}


def _in_all_turns(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return [4B, ...], with an image's four turns side by side, and their labels."""
    turned = ops.stack([quarter_turn(x, turns) for turns in range(TURNS)], axis=1)
    return ops.reshape(turned, (-1, *x.shape[1:])), ops.tile(ops.arange(TURNS), [x.shape[0]])
