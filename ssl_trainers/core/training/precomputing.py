"""The outputs of a method's frozen networks are computed once, and kept in the cache."""

import zlib
from pathlib import Path

import numpy as np

from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.datasets.cache.entries import cached_entry
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.utils.keys import content_key


def precomputed(
    engine: Engine, networks: Networks, precision: str, state: Arrays, images: ImageSet
) -> Arrays:
    """Return the frozen networks' outputs by name, with a row for each of `images`."""
    trainer = networks.trainer
    if (precomputation := trainer.precomputation()) is None:
        return {}
    function, settings = precomputation
    weights = {name: state[name] for name in networks.variables}
    frozen = [values for name, values in weights.items() if name not in networks.changing]
    # Whatever changes the rounding is in the key, so that a resumed run gets the same bits.
    key = content_key(
        method=type(trainer).__name__,
        data=trainer.data,
        network=architecture(trainer.config),
        reading=trainer.config.reading,
        settings=settings,
        frozen_weights=[zlib.crc32(values.tobytes()) for values in frozen],
        arithmetic=[engine.name, engine.accelerator, engine.threads, precision],
    )

    def build(entry: Path) -> None:
        for name, values in Inference(engine, networks, function)(weights, images).items():
            np.save(entry / name, values)

    entry = cached_entry(["precomputed", key], stamp="", build=build)
    return {file.stem: np.load(file, mmap_mode="r") for file in sorted(entry.glob("*.npy"))}
