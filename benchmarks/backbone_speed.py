"""Every image backbone at four sizes, in training and inference, beside its PyTorch twin.

python benchmarks/backbone_speed.py --torch-python PYTHON [--models resnet18] [--sides 64]

PYTHON has torch and timm. The two sides take short turns, and each counts its fastest, as
the first turns still claim memory. Training is a step of Adam on ten classes.
Neither side augments or compiles by hand.
"""

import argparse
import itertools
import json
import math
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ssl_trainers import Batch, Config, Outcome, Part, Trainer
from ssl_trainers.cli.main import collect_garbage_rarely
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.method.encoder import backbone_encoder
from ssl_trainers.core.method.inference import BatchedFunction
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.training.step import TrainingStep
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.engines.base import Engine
from ssl_trainers.engines.sharing import dealt_out
from ssl_trainers.models.backbones.resnet import SMALL_STEM_UP_TO
from ssl_trainers.models.catalog import FEATURES, Architecture, BackboneName
from ssl_trainers.utils.deferred import keras, ops

SIDES = (32, 64, 112, 224)
MODES = ("training", "inference")
SMALL_STEM = "resnet18-small"  # the other ResNets have the stem of the published weights
DEEPER = ("resnet34", "resnet101", "resnet152", "dinov2-large")  # they repeat others' layers
MODELS = (*get_args(BackboneName), SMALL_STEM)
FORWARD_FLOP = 10e9  # of a batch, which has 2 to 32 images
TURN_SECONDS, ROUNDS = 0.2, 6
CLASSES = 10


class Plain(Trainer[Config]):
    def build_model(self) -> list[Part]:
        features = self.build_backbone().output[FEATURES].shape[1:]
        self.head = keras.Sequential(
            [keras.Input(features), keras.layers.Dense(CLASSES)], name="head"
        )
        return [self.main_part("classifier", self.backbone, self.head)]

    def compute_losses(self, batch: Batch) -> Outcome:
        logits = self.head(self.backbone(batch.images, training=True)[FEATURES])
        losses = ops.sparse_categorical_crossentropy(batch.labels, logits, from_logits=True)
        return Outcome({"classifier": ops.mean(losses)})


def networks_of(model: str, side: int, precision: str) -> Networks:
    settings: dict[str, Any] = {
        "model": model.removesuffix("-small") if model == SMALL_STEM else model
    }
    if model.startswith("resnet") and model != "resnet20":
        settings["resnet_variant"] = "small" if model == SMALL_STEM else "torchvision"
    data = DataInfo(1000, side, side, channels=3)
    config = Config.parse({**settings, "image_size": side, "learning_rate": 1e-4}).resolved(data)
    return Networks(Plain(config, data), precision)


def our_call(
    engine: Engine, networks: Networks, size: int, trains: bool
) -> Callable[[int], object]:
    """Return a function that runs a number of batches."""
    side, weights = networks.trainer.data.height, networks.initial_weights(0)
    pixels = np.random.default_rng(0).integers(256, size=(size, side, side, 3), dtype=np.uint8)
    rows = np.arange(size, dtype=np.int32)
    if not trains:
        encoder = backbone_encoder(engine, networks, [FEATURES])
        function = BatchedFunction(
            engine, lambda w, batch: encoder.network(w, batch.images), 1, size
        )
        encode = function.on_one_tower(weights, None)
        images = ImageSet("", pixels, [""] * size, rows, rows, rows, ())
        return lambda count: list(dealt_out(engine, encode, [images] * count))
    program = engine.program(TrainingStep(networks, 255), 1, {})
    program.write([networks.fresh_state(weights)])
    passes = {"images": pixels, "labels": rows % CLASSES, "keys": rows.astype(np.uint32)}
    inputs = {name: values[None, None, None, None] for name, values in passes.items()}
    inputs |= dict.fromkeys(("step", "progress"), np.zeros((1, 1), np.float32))
    inputs["multipliers"] = np.ones((1, 1, 1), np.float32)
    return lambda count: [program.run(inputs).scalars() for _ in range(count)]


@contextmanager
def pytorch(python: str) -> Iterator[Callable[[Any], Any]]:
    """Yield a function that sends a request to torch_backbones.py, and returns its answer."""
    command = python, Path(__file__).with_name("torch_backbones.py")
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as torch:

        def ask(request: Any) -> Any:
            print(json.dumps(request), file=torch.stdin, flush=True)
            return json.loads(torch.stdout.readline())

        yield ask


def race(
    engine: Engine, networks: Networks, cell: dict[str, Any], ask: Callable[[Any], Any]
) -> tuple[int, float, float]:
    """Return the batch size, our images per second, and our speed over PyTorch's."""
    config = asdict(architecture(networks.trainer.config))
    twin = ask({**cell, "config": config, "flop": FORWARD_FLOP})
    # Twins differ a little, as in how they store positions.
    ours = sum(math.prod(weight.shape) for weight in networks.trainer.backbone.trainable_weights)
    if not math.isclose(ours, twin["weights"], rel_tol=0.06):
        raise SystemExit(f"{config['model']}: {ours} weights here, {twin['weights']} in PyTorch.")
    call = our_call(engine, networks, twin["batch_size"], cell["trains"])
    call(1)
    count, times = max(round(TURN_SECONDS / ask(1)), 1 if cell["trains"] else 2), []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        call(count)
        times.append((time.perf_counter() - start, ask(count)))
    own, theirs = np.min(times, axis=0)
    return twin["batch_size"], count * twin["batch_size"] / own, theirs / own


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-python", required=True)
    usual = [model for model in MODELS if model not in DEEPER]
    parser.add_argument("--models", nargs="+", choices=MODELS, default=usual)
    parser.add_argument("--sides", nargs="+", type=int, default=SIDES)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    args = parser.parse_args()
    collect_garbage_rarely()
    with pytorch(args.torch_python) as ask:
        engine, ratios = Compute(devices="cpu").start(), []
        for model, side in itertools.product(args.models, args.sides):
            is_too_large = model == SMALL_STEM and side > SMALL_STEM_UP_TO
            if is_too_large or side < Architecture(model).least_side:
                continue
            networks = networks_of(model, side, args.precision)
            for mode in args.modes:
                cell = {"side": side, "trains": mode == "training", "precision": args.precision}
                size, speed, ratio = race(engine, networks, cell, ask)
                ratios.append(ratio)
                print(
                    f"{model}, {side} px, {mode}, batch {size}: {speed:,.1f} images/s, "
                    f"ratio {ratio:.2f}",
                    flush=True,
                )
    mean = np.exp(np.log(ratios).mean())
    print(f"{len(ratios)} cells: the geometric mean is {mean:.2f}, and the least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
