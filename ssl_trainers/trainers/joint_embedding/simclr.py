"""Chen, Kornblith, Norouzi and Hinton, "A Simple Framework for Contrastive Learning of Visual
Representations", ICML 2020.
"""

from ssl_trainers.core.config.settings import setting
from ssl_trainers.losses.joint_embedding import nt_xent_loss
from ssl_trainers.models.catalog import BackboneName
from ssl_trainers.trainers.joint_embedding.base import JointEmbedding, JointEmbeddingConfig
from ssl_trainers.utils.deferred import Tensor


class SimCLRConfig(JointEmbeddingConfig):
    model: BackboneName = "dctnet"
    batch_size: int = 128
    learning_rate: float = 2e-2
    temperature: float = setting(0.2, "τ, which divides the cosines", above=0)


class SimCLR(JointEmbedding[SimCLRConfig]):
    """Find the other view of an image among the views of the whole batch."""

    def embedding_loss(self, z: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        loss = nt_xent_loss(z, self.config.temperature)
        return loss, {"nt_xent": loss}
