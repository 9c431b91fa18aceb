"""Caron et al., "Unsupervised Learning of Visual Features by Contrasting Cluster Assignments",
NeurIPS 2020 (SwAV): L = ℓ(z_t, q_s) + ℓ(z_s, q_t). The codes q share the images equally among the
prototypes, and each view predicts the codes of the others.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from ssl_trainers import models
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.losses.joint_embedding import sinkhorn, swav_loss
from ssl_trainers.trainers.joint_embedding.base import SMALLEST_TRIAL
from ssl_trainers.trainers.joint_embedding.clustering import Clustering, ClusteringConfig
from ssl_trainers.utils.deferred import Tensor, ops


class SwAVConfig(ClusteringConfig):
    prototypes: int = 256
    temperature: float = setting(0.1, "τ, which divides the cosines of the prediction", above=0)
    sinkhorn_epsilon: float = setting(0.05, "ε; a lower one gives sharper codes", above=0)
    sinkhorn_iterations: int = setting(3, "rounds that balance the codes", at_least=1, at_most=100)
    freeze_prototypes: float = setting(
        0.01, "share of the run before the prototypes learn", at_least=0, at_most=1
    )
    queue: int = setting(
        0, "earlier images that are balanced with the batch", at_least=0, at_most=2**16
    )
    queue_start: float = setting(
        0.05, "share of the run before the queue is used", at_least=0, at_most=1
    )


class SwAV(Clustering[SwAVConfig]):
    """Sort the views of an image into the same prototypes, which share the batch equally."""

    part_names = "encoder", "prototypes"
    trial_settings: ClassVar[Mapping[str, Any]] = {**SMALLEST_TRIAL, "prototypes": 4, "queue": 12}

    def build_model(self) -> list[Part]:
        config, size = self.config, self.config.projector[-1]
        self.head = models.Prototypes(size, config.prototypes, has_centre=False, name="prototypes")
        networks = self.build_encoder()
        if config.queue:
            self.queue = models.Queue((config.queue, config.views, size), name="queue")
            networks.append(self.queue)
        encoder = self.main_part("encoder", *networks)

        def frozen_at_first(step: int, total: int) -> float:
            return encoder.schedule(step, total) * (step >= config.freeze_prototypes * total)

        return [encoder, replace(self.main_part("prototypes", self.head), schedule=frozen_at_first)]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = self.draw_views(batch)
        local_z = self.embed_local_views(batch)
        z, maps = self.embed(x)
        every_z = batch.from_all_towers(ops.concatenate([z, *local_z], axis=1))
        z = every_z[:, : self.config.views]
        q = self.codes(z, batch.progress)
        loss = swav_loss(self.head(every_z), q, self.config.temperature)
        entropy = -ops.mean(ops.sum(q * ops.log(q + 1e-30), axis=-1))
        return self._outcome(loss, {"losses/swav": loss, "codes/entropy": entropy}, x, z, maps)

    def codes(self, z: Tensor, progress: Tensor) -> Tensor:
        """Return the codes [B, views, K] of the global batch, which then joins the queue."""
        config, count, counted = self.config, z.shape[0], None
        if config.queue:
            earlier, is_filled = self.queue(z)
            is_used = is_filled * ops.cast(progress >= config.queue_start, "float32")
            z, counted = ops.concatenate([z, earlier]), ops.concatenate([ops.ones(count), is_used])
        scores = self.head(z)
        q = sinkhorn(scores, config.sinkhorn_epsilon, config.sinkhorn_iterations, counted)
        return q[:count]
