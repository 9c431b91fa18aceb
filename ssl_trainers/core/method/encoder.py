"""An encoder maps images to feature vectors, for probes, `embed`, `score` and monitors alike."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.method.inference import BatchedFunction, joined_batches
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.datasets.feature_cache import cached_features
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays, Engine, Tensors
from ssl_trainers.engines.sharing import dealt_out
from ssl_trainers.preprocess.views import View
from ssl_trainers.utils.console import with_progress
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.plug_ins import is_dotted

# A network maps weights and images [B, H, W, C] from -1 to 1 to named vectors [B, D].
Network = Callable[[Tensors, Tensor], Mapping[str, Tensor]]
_FEWEST_CACHED_WEIGHTS = 5e6  # Smaller networks are about as fast as the disk.
_CACHED_AT_ONCE = 16  # images; a kill loses no more, and a progress bar moves often
_MOST_CACHED_AT_ONCE = 16_384  # SQLite limits the parameters of a query.


@dataclass(frozen=True)
class Encoder:
    """Runs `network` in batches. `dataclasses.replace` gives it other weights without compiling."""

    network: Network
    weights: Arrays
    pixels: int  # that the network works on per image; they decide the default batch size
    cache_key: str | None = None  # names the network's arithmetic; without it nothing is cached
    batch_size: int | None = None
    _compiled: dict[Any, BatchedFunction] = field(default_factory=dict, repr=False)

    def __call__(
        self, engine: Engine, images: ImageSet, view: View | None = None, quiet: bool = False
    ) -> Arrays:
        """Return float32 [N, D] for each of the network's outputs."""
        return joined_batches(self.batches(engine, images, view, quiet), len(images))

    def batches(
        self, engine: Engine, images: ImageSet, view: View | None = None, quiet: bool = False
    ) -> Iterator[Arrays]:
        """Yield the same rows a few at a time, for sets whose features do not fit in memory."""
        if (place := (engine, self.batch_size)) not in self._compiled:
            self._compiled[place] = BatchedFunction(
                engine, self._of_batch, self.pixels, self.batch_size
            )
        function = self._compiled[place]
        if not self.cache_key or images.is_excerpted:
            return function.batches(self.weights, images, view, quiet)
        arithmetic = [self.cache_key, engine.name, engine.accelerator]
        key = content_key(arithmetic=arithmetic, weights=self.checksum, view=view)

        encode = function.on_one_tower(self.weights, view)

        def of_chunk(positions: np.ndarray, tower: int) -> Arrays:
            return cached_features(key, images.subset(positions), lambda new: encode(new, tower))

        # A chunk holds whole batches, as a short batch costs as much as a full one.
        size = function.batch_size * math.ceil(_CACHED_AT_ONCE / function.batch_size)
        size = min(size, _MOST_CACHED_AT_ONCE)
        chunks = np.split(np.arange(len(images)), range(size, len(images), size))
        results = dealt_out(engine, of_chunk, chunks)
        return results if quiet else iter(with_progress(results, "Encoding", len(chunks)))

    @cached_property
    def checksum(self) -> str:
        content = hashlib.sha256()
        for name in sorted(self.weights):
            content.update(self.weights[name].tobytes())
        return content.hexdigest()[:16]

    def _of_batch(self, weights: Tensors, batch: Batch) -> Mapping[str, Tensor]:
        return self.network(weights, batch.images)


def backbone_encoder(
    engine: Engine, networks: Networks, layers: Sequence[str], pool: bool = True
) -> Encoder:
    """Build the encoder of a method's backbone, which is still to be given its weights."""
    backbone, trainer = require_backbone(networks), networks.trainer

    def network(weights: Tensors, images: Tensor) -> Tensors:
        with networks.bound_to(weights):
            maps = trainer.feature_maps(images)
            return {layer: as_vectors(maps[layer], pool) for layer in layers}

    key = None
    if is_built_in(trainer) and pool and backbone.count_params() > _FEWEST_CACHED_WEIGHTS:
        precision = backbone.dtype_policy.name
        key = content_key(network=architecture(trainer.config), layers=layers, precision=precision)
    return Encoder(network, {}, trainer.data.height * trainer.data.width, key)


def is_built_in(trainer: Any) -> bool:
    """Tell whether no code of a user's runs, which could change under the same name."""
    is_our_method = type(trainer).__module__.startswith("ssl_trainers.")
    return is_our_method and not is_dotted(trainer.config.model)


def require_backbone(networks: Networks) -> Any:
    if networks.trainer.backbone is None:
        raise UserError(
            "The run's method has no backbone to take features from. If the method is your own, "
            "call build_backbone in build_model."
        )
    return networks.trainer.backbone


def backbone_weights(weights: Arrays) -> Arrays:
    return {name: values for name, values in weights.items() if name.startswith("backbone/")}


def as_vectors(values: Tensor, pool: bool = True) -> Tensor:
    if pool and values.ndim == 5:  # over a clip's time
        values = ops.mean(values, axis=1)
    for pooling in models.probe_pooling(values.shape[1:], pool):
        values = pooling(values)
    return ops.reshape(values, (-1, math.prod(values.shape[1:])))
