"""DINO and SwAV share this base, which sorts views of two sizes into prototypes."""

from typing import TypeVar

from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.models.catalog import BackboneName
from ssl_trainers.trainers.joint_embedding.base import JointEmbedding, JointEmbeddingConfig
from ssl_trainers.utils.deferred import Tensor

_LEAST_LOCAL_AREA = 1 / 5  # of the largest


class ClusteringConfig(JointEmbeddingConfig):
    model: BackboneName = "dctnet"
    learning_rate: float = 2e-2
    weight_decay: float = 2e-3
    projector: tuple[int, ...] = (256, 64)
    prototypes: int = setting(1024, "K, the outputs of the head", at_least=2)
    local_views: int = setting(
        0, "smaller views, which learn from the others but give no targets", at_least=0, at_most=32
    )
    local_scale: float = setting(
        0.375, "side of a local view, as a share of the image's", above=0, at_most=1
    )


ConfigT = TypeVar("ConfigT", bound=ClusteringConfig)


class Clustering(JointEmbedding[ConfigT]):
    """The usual views give the targets, which the local views also predict (multi-crop)."""

    def embed_local_views(self, batch: Batch) -> list[Tensor]:
        """Return a list of the embeddings [B, local views, D], which is empty without any."""
        config = self.config
        if not config.local_views:
            return []
        # Their areas end where those of the other views begin.
        areas = _LEAST_LOCAL_AREA * config.min_crop_area, config.min_crop_area
        x = self._random_views(batch, config.local_views, config.local_scale, areas)
        return [self.embed(x)[0]]
