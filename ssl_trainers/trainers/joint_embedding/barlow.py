"""Zbontar et al., "Barlow Twins: Self-Supervised Learning via Redundancy Reduction", ICML 2021:
L = Σᵢ (1 − Cᵢᵢ)² + λ·Σᵢ Σⱼ≠ᵢ Cᵢⱼ², for the cross-correlation C of two views' embeddings.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from ssl_trainers.core.config.settings import setting
from ssl_trainers.losses.joint_embedding import barlow_terms
from ssl_trainers.models.catalog import BackboneName
from ssl_trainers.trainers.joint_embedding.base import (
    SMALLEST_TRIAL,
    JointEmbedding,
    JointEmbeddingConfig,
)
from ssl_trainers.utils.deferred import Tensor


class BarlowConfig(JointEmbeddingConfig):
    model: BackboneName = "dctnet"
    projector: tuple[int, ...] = (256, 512)
    redundancy_weight: float = setting(0.02, "λ, which decorrelates the dimensions", at_least=0)


class Barlow(JointEmbedding[BarlowConfig]):
    """Make the cross-correlation of two views' embeddings the identity (Barlow Twins)."""

    trial_settings: ClassVar[Mapping[str, Any]] = SMALLEST_TRIAL

    def embedding_loss(self, z: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        invariance, redundancy = terms = barlow_terms(z)
        return invariance + self.config.redundancy_weight * redundancy, terms._asdict()
