"""Frozen branches give maps, from which pixels are sampled, and to which heads are applied."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ssl_trainers import models
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.tasks.base import Model
from ssl_trainers.tasks.masks.pixels import MASKS, Pixels, sample_pixels
from ssl_trainers.trainers.supervised.branches import TrainedBranch, stored_branches
from ssl_trainers.utils.console import with_progress
from ssl_trainers.utils.deferred import ops

_PIXELS_AT_ONCE = 4 * 224 * 224  # of the images whose maps are held together


class FrozenMaps:
    """The maps come in the order of a stored `FittedSegmenter`: by branch, and then by layer."""

    def __init__(self, engine: Engine, branches: Mapping[str, TrainedBranch], side: int) -> None:
        self._engine, self.branches = engine, dict(sorted(branches.items()))
        self._encoders = {
            n: one.encoder_of(one.branch.maps, side) for n, one in self.branches.items()
        }
        self._last: tuple[bytes, list[np.ndarray]] = b"", []
        self.widths: list[int] = []  # of the maps, once some have been computed

    def with_weights(self, name: str, weights: Arrays) -> "FrozenMaps":
        """Return a twin that shares the compiled networks."""
        twin = copy(self)
        twin._encoders = self._encoders | {name: replace(self._encoders[name], weights=weights)}
        twin._last = b"", []
        return twin

    def __call__(self, images: ImageSet) -> list[np.ndarray]:
        """The last result is kept, so that several heads can be tested for the price of one."""
        if (key := images.raw(np.arange(len(images))).tobytes()) != self._last[0]:
            self._last = b"", []
            found = {n: one(self._engine, images, quiet=True) for n, one in self._encoders.items()}
            self._last = (
                key,
                [
                    found[n][layer]
                    for n, one in self.branches.items()
                    for layer in one.branch.layers
                ],
            )
            self.widths = [values.shape[-1] for values in self._last[1]]
        return self._last[1]

    def sample(self, examples: ImageSet, count: int, seed: int) -> list[Pixels]:
        """Draw `count` pixels from each of the task's `training_examples`."""
        emphasis, samples = np.array(examples.target_info["class_weights"]), []
        at_once = max(4, _PIXELS_AT_ONCE // math.prod(examples.size))
        starts = range(0, len(examples), at_once)
        for start in with_progress(starts, "Sampling pixels", len(starts)):
            part = examples.subset(np.arange(start, min(start + at_once, len(examples))))
            maps = self(part.like(part.raw(np.arange(len(part)))))
            for row, *own in zip(part.rows.tolist(), *maps, strict=True):
                mask, random = (
                    part.annotations[MASKS][np.array(row)],
                    generator(seed, Purpose.PIXELS, row),
                )
                samples.append(sample_pixels(own, mask, emphasis, count, random))
        return samples

    def model(self, variables: Arrays) -> Model:
        """Return the model with this head. It runs the very layer that a run will store."""
        hidden = len(variables.get("output_kernel", ()))
        classes = len(variables.get("output_bias", variables["bias"]))

        def probabilities(images: ImageSet) -> np.ndarray:
            maps = self(images)
            head = models.PixelHead(self.widths, hidden, classes, images.size)
            head.set_weights([variables[weight.name] for weight in head.weights])
            return ops.convert_to_numpy(ops.softmax(head(list(map(ops.convert_to_tensor, maps)))))

        return probabilities

    def stored(self, head: Arrays) -> tuple[dict[str, Any], Arrays]:
        """Return the settings and the weights of the `FittedSegmenter` with this head."""
        settings, weights = stored_branches(self.branches)
        weights |= {f"head/{name}": values for name, values in head.items()}
        return settings | {"hidden": len(head.get("output_kernel", ()))}, weights
