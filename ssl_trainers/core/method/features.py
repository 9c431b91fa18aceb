"""A backbone's layers as vectors."""

import math
from collections.abc import Sequence
from typing import Any

from ssl_trainers import models
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.engines.base import Engine
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError


def require_backbone(networks: Networks) -> Any:
    if networks.trainer.backbone is None:
        raise UserError(
            "The run's method has no backbone to take features from. If the method is your own, "
            "call build_backbone in build_model."
        )
    return networks.trainer.backbone


def as_vectors(values: Tensor, pool: bool = True) -> Tensor:
    if pool and values.ndim == 5:  # over a clip's time
        values = ops.mean(values, axis=1)
    for pooling in models.probe_pooling(values.shape[1:], pool):
        values = pooling(values)
    return ops.reshape(values, (-1, math.prod(values.shape[1:])))


def feature_extractor(
    engine: Engine,
    networks: Networks,
    layers: Sequence[str],
    pool: bool = True,
    batch_size: int | None = None,
) -> Inference:
    """Yields [N, D] for each of `layers`."""
    require_backbone(networks)

    def vectors(batch: Batch) -> dict[str, Tensor]:
        maps = networks.trainer.feature_maps(batch.images)
        return {layer: as_vectors(maps[layer], pool) for layer in layers}

    return Inference(engine, networks, vectors, batch_size)
