"""Zbontar et al., "Barlow Twins: Self-Supervised Learning via Redundancy Reduction", ICML 2021.

cd examples
ssl-trainers train barlow_twins.BarlowTwins --data PHOTOS --out runs/barlow --minutes 2
"""

from keras import ops

from ssl_trainers import JointEmbedding, JointEmbeddingConfig, setting


class BarlowTwinsConfig(JointEmbeddingConfig):
    redundancy_weight: float = setting(0.02, "λ, of the terms off the diagonal", at_least=0)


class BarlowTwins(JointEmbedding[BarlowTwinsConfig]):
    """Make the cross-correlation of each view with the next one the identity."""

    def embedding_loss(self, z):
        count, _, size = z.shape
        z = (z - ops.mean(z, axis=0)) / ops.sqrt(ops.var(z, axis=0) + 1e-5)
        correlations = ops.einsum("bvi,bvj->vij", z, ops.roll(z, 1, axis=1)) / count
        errors = ops.mean(ops.square(correlations - ops.eye(size)), axis=0)
        invariance, redundancy = ops.trace(errors), ops.sum(errors) - ops.trace(errors)
        loss = invariance + self.config.redundancy_weight * redundancy
        return loss, {"invariance": invariance, "redundancy": redundancy}
