"""Chen, Kornblith, Norouzi and Hinton, "A Simple Framework for Contrastive Learning of Visual
Representations", ICML 2020.
"""

from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.losses.joint_embedding import nt_xent
from ssl_trainers.trainers.joint_embedding.base import JointEmbedding, ViewsConfig


class SimCLRConfig(ViewsConfig):
    batch_size: int = 128
    learning_rate: float = 2e-2
    temperature: float = setting(0.2, "τ, which divides the cosines", above=0)


class SimCLR(JointEmbedding[SimCLRConfig]):
    """Find the other view of an image among the views of the whole batch."""

    def build_model(self) -> list[Part]:
        return [self.main_part("encoder", *self.build_encoder())]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = self.usual_views(batch)
        z, maps = self.embed(x, self.config.views)
        z = batch.from_all_towers(z)
        loss = nt_xent(z, self.config.temperature)
        return self.outcome(loss, {"losses/nt_xent": loss}, x, z, maps)
