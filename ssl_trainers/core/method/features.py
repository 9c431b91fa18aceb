"""A backbone's layers as vectors."""

from collections.abc import Sequence

from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.method.encoder import as_vectors, require_backbone
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.engines.base import Engine
from ssl_trainers.utils.deferred import Tensor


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
