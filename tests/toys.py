"""Methods small enough for their updates to be worked out in NumPy."""

from typing import ClassVar

import numpy as np

from ssl_trainers import SGD, Config, Hook, Montage, Outcome, Part, Phase, Trainer, models
from ssl_trainers.utils.deferred import keras, ops


def dense(name):
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="dense")], name=name)


def colours(batch):
    return ops.mean(batch.images, axis=(1, 2))


class LineConfig(Config):
    batch_size: int = 8
    schedule: str = "constant"
    pull: float = 1.0
    fails_at: int = -1


class Line(Trainer[LineConfig]):
    """L = pull · mean((c·W + b − 1)²), for the mean colour c."""

    def build_model(self):
        self.line = dense("line")
        return [self.main_part("line", self.line)]

    def compute_losses(self, batch):
        loss = self.config.pull * ops.mean(ops.square(self.line(colours(batch)) - 1))
        spike = ops.where(ops.equal(batch.step + 1, self.config.fails_at), float("inf"), 0.0)
        scalars = {"losses/fit": loss, "losses/spike": spike}
        return Outcome({"line": loss}, scalars, {"imgs/train": Montage(batch.images)})


class Noisy(Line):
    """Its updates depend on the random keys too."""

    def compute_losses(self, batch):
        outputs = self.line(batch.random.dropout(colours(batch), 0.5))
        return Outcome({"line": ops.mean(ops.square(outputs - batch.random.normal((2,))))})


class Game(Trainer[LineConfig]):
    """Each player's loss is the product of both players' summed biases, less its own."""

    order: ClassVar = [("first", "second")]

    def build_model(self):
        self.players = {name: dense(name) for name in ("first", "second")}
        return [Part(name, [network], SGD(0.1)) for name, network in self.players.items()]

    def phases(self, parts):
        return [Phase("+".join(names), names) for names in self.order]

    def compute_losses(self, batch):
        a, b = (ops.sum(player(ops.zeros((1, 3)))) for player in self.players.values())
        return Outcome({"first": a * b - a, "second": a * b - b})


class TakingTurns(Game):
    order: ClassVar = [("first",), ("first",), ("second",)]


class Rivals(Trainer[LineConfig]):
    """A shared network with batch norm, whose target is a network that each tower owns."""

    def build_model(self):
        layers = [keras.Input((3,)), keras.layers.Dense(2, use_bias=False), models.BatchNorm()]
        self.shared, self.own = keras.Sequential(layers, name="shared"), dense("own")
        own = Part("own", [self.own], SGD(0.01, 0.9), per_tower=True)
        return [self.main_part("shared", self.shared), own]

    def compute_losses(self, batch):
        x = batch.random.dropout(colours(batch), 0.2)
        loss = ops.mean(ops.square(self.shared(x, training=True) - self.own(x)))
        return Outcome({"shared": loss, "own": loss})


class Squares:
    """A data set that is built from the config, with nested and lazy values."""

    def __init__(self, config=None):
        self.count = ((config and config.options) or {}).get("count", 10)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        def pixels():
            return np.random.default_rng(index).integers(0, 256, (16, 16, 3), np.uint8)

        return {"frame": {"rgb": pixels}, "pid": index % 2, "pose": {"angle": index / 10}}


def small_network(config):
    channels = config.options["network"]["channels"]
    return keras.Sequential(
        [keras.layers.Conv2D(channels, 3, 2), models.BatchNorm(), keras.layers.ReLU()]
    )


class Diary(Hook):
    entries: ClassVar = []

    def before_epoch(self, status):
        self.entries.append(f"({status.epoch}")

    def before_step(self, status):
        self.entries.append(f"<{status.step}")

    def after_step(self, status):
        assert status.scalars["losses/fit"] > 0
        self.entries.append(f"{status.step}>")

    def after_epoch(self, status):
        self.entries.append(f"{status.epoch})")
