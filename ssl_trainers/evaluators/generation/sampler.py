"""A sampler draws a generator's images. Sample i of a seed is the same however many are drawn."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ssl_trainers.core.logs.montage import to_bytes
from ssl_trainers.core.method.batch_norm import BatchNormCalibration
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.engines.base import Arrays, Engine, Tensors
from ssl_trainers.evaluators.protocols import generated_classes
from ssl_trainers.utils.deferred import ops

Generate = Callable[[np.ndarray], np.ndarray]  # from latents [N, Z] to uint8 [N, H, W, C]

_PIXELS_PER_BATCH, _SMALLEST_BATCH = 128 * 32 * 32, 16
_CALIBRATION_BATCHES = 4
_GOLDEN = (5**0.5 - 1) / 2  # Any run of its multiples spreads evenly from 0 to 1.


class Sampler:
    """A sampler is compiled once, and serves any weights of its networks."""

    def __init__(self, engine: Engine, networks: Networks) -> None:
        trainer: Any = networks.trainer  # It `Generates`.
        self._engine, self._latent_size, data = engine, trainer.latent_size, trainer.data
        self.classes = generated_classes(trainer)
        counts = data.class_counts if self.classes == data.classes else np.ones(len(self.classes))
        self._cumulative_shares = np.cumsum(counts) / np.sum(counts)
        self._shape = data.height, data.width, data.channels
        self._batch = max(_SMALLEST_BATCH, _PIXELS_PER_BATCH // (self._shape[0] * self._shape[1]))
        self._calibration = BatchNormCalibration(
            engine, networks, lambda inputs: trainer.generate(inputs["latents"], training=True)
        )

        def generate(weights: Tensors, inputs: Tensors) -> Tensors:
            with networks.bound_to(weights):
                return {"images": ops.cast(trainer.generate(inputs["latents"]), "float32")}

        self._generate = engine.inference(generate)

    def latents(self, seed: int, numbers: np.ndarray, classes: Sequence[int] = ()) -> np.ndarray:
        """The `classes` take turns. By default, each is as common as it was in training."""
        draws = (generator(seed, Purpose.LATENTS, int(number)) for number in numbers)
        z = np.stack([draw.standard_normal(self._latent_size, np.float32) for draw in draws])
        return self._with_classes(z, numbers, classes)

    def _with_classes(
        self, z: np.ndarray, numbers: np.ndarray, classes: Sequence[int] = ()
    ) -> np.ndarray:
        if not self.classes:
            return z
        if len(classes):
            labels = np.take(classes, numbers, mode="wrap")
        else:
            labels = np.searchsorted(self._cumulative_shares, numbers * _GOLDEN % 1, "right")
        return np.hstack([z, labels[:, None] == np.arange(len(self.classes))], dtype=np.float32)

    def with_weights(self, weights: Arrays, rounded: bool = True) -> Generate:
        """Return a function from latents to images: bytes if `rounded`, else from -1 to 1."""
        run = self._generate(self.calibrated(weights))

        def generate(latents: np.ndarray) -> np.ndarray:
            batches = []
            for start in range(0, len(latents), self._batch):
                rows = latents[start : start + self._batch]
                full = np.resize(rows, (self._batch, latents.shape[1]))
                with self._engine.explaining_failures():
                    batches.append(run({"latents": full})["images"])
            images = np.concatenate(batches)[: len(latents)]
            return to_bytes(images) if rounded else images

        return generate

    def image_set(
        self, generate: Generate, count: int, seed: int, classes: Sequence[int] = ()
    ) -> ImageSet:
        """Return a set whose images are generated as they are read, and quantised as files are."""
        pixels = _GeneratedPixels(
            lambda rows: generate(self.latents(seed, rows, classes)), (count, *self._shape)
        )
        names = [f"{number:06d}.png" for number in range(count)]
        labels = np.full(count, UNLABELLED, np.int32)
        return ImageSet("the samples", pixels, names, np.zeros(count), np.arange(count), labels, ())

    def calibrated(self, weights: Arrays) -> Arrays:
        """Measure batch-norm statistics afresh: the stored ones do not fit averaged weights."""
        shape = _CALIBRATION_BATCHES * self._batch, self._latent_size
        z = generator(0, Purpose.EVALUATION, 2).standard_normal(shape, np.float32)
        batches = np.split(self._with_classes(z, np.arange(len(z))), _CALIBRATION_BATCHES)
        return self._calibration(weights, ({"latents": batch} for batch in batches))

    def walks(self, ends: np.ndarray, steps: int) -> np.ndarray:
        """Return latents [N − 1, steps, Z] from each of `ends` to the next. Classes are blended."""
        z, one_hot = np.split(ends, [self._latent_size], axis=1)
        blends = np.linspace(one_hot[:-1], one_hot[1:], steps, axis=1, dtype=np.float32)
        return np.concatenate([interpolate(z[:-1], z[1:], steps), blends], axis=2)


class _GeneratedPixels:
    dtype = np.dtype(np.uint8)

    def __init__(self, make: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> None:
        self._make, self.shape = make, shape

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self._make(rows.ravel()).reshape(*rows.shape, *self.shape[1:])


def interpolate(starts: np.ndarray, ends: np.ndarray, steps: int) -> np.ndarray:
    """Return latents [N, steps, Z] along arcs; on a line they would be shorter than any drawn."""
    lengths = np.linalg.norm(starts, axis=1) * np.linalg.norm(ends, axis=1)
    angles = np.arccos(np.clip(np.sum(starts * ends, axis=1) / lengths, -0.999999, 0.999999))
    angles, t = angles[:, None, None], np.linspace(0, 1, steps)[:, None]
    arcs = np.sin((1 - t) * angles) * starts[:, None] + np.sin(t * angles) * ends[:, None]
    return (arcs / np.sin(angles)).astype(np.float32)


def by_class(classes: int, rows: int, columns: int) -> np.ndarray:
    """Number the samples of a montage, so that each row has one of the classes that take turns."""
    return (np.arange(rows)[:, None] + classes * np.arange(columns)).ravel()
