"""Bardes, Ponce and LeCun, "VICReg: Variance-Invariance-Covariance Regularization for
Self-Supervised Learning", ICLR 2022: L = λ·s + μ·v + ν·c.
"""

from collections.abc import Mapping
from typing import Self

from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.logs.diagnosis import collapse_warning
from ssl_trainers.core.optimization.schedules import ScheduleName
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.losses.joint_embedding import vicreg_terms
from ssl_trainers.models.catalog import BackboneName
from ssl_trainers.trainers.joint_embedding.base import JointEmbedding, JointEmbeddingConfig
from ssl_trainers.utils.deferred import Tensor

_COLLAPSED_VARIANCE_LOSS = 0.97
_FINE_VIEW_SIDE, _LEAST_VIEW_SCALE = 20, 20 / 64  # pixels; a share of the image's side


class VICRegConfig(JointEmbeddingConfig):
    model: BackboneName = "dctnet-fine"
    batch_size: int = 128
    schedule: ScheduleName = "linear"
    view_scale: float | None = setting(  # type: ignore[assignment]
        None,
        "side of a view, as a share of the image's; by default 0.5, or less for dctnet-fine",
        above=0,
        at_most=1,
    )
    projector: tuple[int, ...] = (256, 512)
    invariance_weight: float = setting(10.0, "λ, which pulls the views together", at_least=0)
    variance_weight: float = setting(25.0, "μ, which keeps each dimension varied", at_least=0)
    covariance_weight: float = setting(1.0, "ν, which decorrelates the dimensions", at_least=0)

    def resolved(self, data: DataInfo) -> Self:
        """`dctnet-fine` learns sooner from small views than from large ones."""
        side = min(data.height, data.width)
        small = max(_FINE_VIEW_SIDE / side, _LEAST_VIEW_SCALE)
        usual = min(small, 0.5) if self.model == "dctnet-fine" else 0.5
        return super().resolved(data).replace(view_scale=self.view_scale or usual)


class VICReg(JointEmbedding[VICRegConfig]):
    """Embed the views of an image alike, in dimensions that vary and are uncorrelated."""

    def embedding_loss(self, z: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        config = self.config
        s, v, c = terms = vicreg_terms(z)
        loss = (
            config.invariance_weight * s + config.variance_weight * v + config.covariance_weight * c
        )
        return loss, terms._asdict()

    def own_warnings(self, means: Mapping[str, float]) -> dict[str, str]:
        """The embedding can shrink to a point while the directions of its rows still differ."""
        if (shortfall := means.get("losses/variance", 0)) < _COLLAPSED_VARIANCE_LOSS:
            return {}
        return {"collapse": collapse_warning(f"losses/variance is {shortfall:.2f} of at most 1")}
