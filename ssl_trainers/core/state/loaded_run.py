"""A loaded run is a run's networks on an engine, with the weights of one step."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.method.encoder import Encoder, backbone_encoder
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.checkpoints import Checkpoint, evaluated_weights
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.preprocess.views import View
from ssl_trainers.utils.deferred import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class LoadedRun:
    """The weights are a copy, so nothing that is done here changes the training."""

    engine: Engine
    networks: Networks
    weights: Arrays = field(default_factory=dict)
    step: int = 0
    batch_size: int | None = None  # of inference; by default it follows the images' size
    quiet: bool = False  # show no progress bar
    _compiled: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    @property
    def trainer(self) -> Any:
        return self.networks.trainer

    def at(self, checkpoint: Checkpoint) -> Self:
        weights = evaluated_weights(checkpoint, self.networks.variables)
        return replace(self, weights=weights, step=checkpoint.step)

    def compiled(self, build: Callable[..., T], *arguments: Hashable) -> T:
        """Call `build(engine, networks, *arguments)` once, for this step and all the others."""
        if (key := (build, *arguments)) not in self._compiled:
            self._compiled[key] = build(self.engine, self.networks, *arguments)
        return self._compiled[key]

    def apply(
        self,
        function: Callable[[Batch], Mapping[str, Tensor]],
        images: ImageSet,
        view: View | None = None,
    ) -> Arrays:
        """Run `function` over `images`. It may call the networks, and gives a row per example."""
        inference = self.compiled(Inference, function, self.batch_size)
        return inference(self.weights, images, view, self.quiet)

    def encoder(self, layers: Sequence[str] = (FEATURES,), pool: bool = True) -> Encoder:
        """With `pool`, each layer's map is averaged down to about 1,000 values."""
        compiled = self.compiled(backbone_encoder, tuple(layers), pool)
        return replace(compiled, weights=self.weights, batch_size=self.batch_size)

    def features(self, images: ImageSet, layer: str = FEATURES) -> np.ndarray:
        """Return the backbone's features of `images`, as float32 [N, D]."""
        return self.encoder([layer])(self.engine, images, quiet=self.quiet)[layer]
