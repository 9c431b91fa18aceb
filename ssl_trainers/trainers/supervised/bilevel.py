"""Jenni and Favaro, "Deep Bilevel Learning", ECCV 2018. A batch is cut into groups, and each
group's gradient counts by its agreement with the first's. Wrong labels tend to disagree.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ssl_trainers.core.config.method import OptimizerName
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import Sampler
from ssl_trainers.datasets.sampling.groups import StratifiedGroups
from ssl_trainers.engines.base import Tensors
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.classification import Classification
from ssl_trainers.evaluators.features import FeatureQuality
from ssl_trainers.evaluators.wrong_labels import Memorisation, Suspects
from ssl_trainers.losses.classification import balancing_weights
from ssl_trainers.losses.noisy_labels import agreement, generalised_cross_entropy
from ssl_trainers.trainers.supervised.base import ChosenLabels
from ssl_trainers.trainers.supervised.supervised import Supervised, SupervisedConfig
from ssl_trainers.utils.console import log
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError, first_few


class BilevelConfig(SupervisedConfig):
    batch_size: int = 128
    optimizer: OptimizerName = "muon"
    learning_rate: float = 0.01
    weight_decay: float = 1e-3
    groups: int = setting(4, "k, into which a batch is cut; the first is held out", at_least=2)
    damping: float = setting(0.01, "μ, added to each gradient's squared length", at_least=0)
    loss_power: float = setting(
        0.5, "q of the generalised cross-entropy at the run's end; the paper has 0", at_least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task:
            raise UserError("bilevel learns classes. Leave out --task, or train supervised.")
        if self.batch_size % self.groups:
            raise UserError(f"--batch-size must be a multiple of the {self.groups} --groups.")
        if self.accumulate > 1:
            raise UserError("The groups already pass one at a time. Leave out --accumulate.")
        if self.decay_kind == "loss":
            raise UserError(
                "Decay in the loss would count as agreement. Give another --decay-kind."
            )

    @property
    def passes(self) -> int:
        return self.groups


class AgreeingGroups(ChosenLabels):
    config: BilevelConfig

    def sampler(self, images: ImageSet) -> Sampler:
        k, counts = self.config.groups, np.bincount(images.labels)
        if few := [images.classes[c] for c in np.flatnonzero((counts > 0) & (counts < k))]:
            log.warning(
                f"These classes have fewer examples than there are --groups, so groups share "
                f"images and agree too easily: {first_few(few)}."
            )
        return StratifiedGroups(images.labels, k, self.config.batch_size // k, self.config.seed)


class Bilevel(Supervised):
    """Learn the images' classes although many labels are wrong, and list those that look it."""

    config: BilevelConfig
    config_class = BilevelConfig
    data_spec_class = AgreeingGroups
    weighs_groups = True
    trial_settings: ClassVar[Mapping[str, Any]] = {"groups": 4}

    def loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """q rises from 0, because an untrained network would disbelieve the right labels too."""
        if not (q := self.config.loss_power):
            return super().loss(logits, batch)
        losses = generalised_cross_entropy(logits, batch.labels, q * batch.progress)
        if self.config.class_weights:
            losses *= ops.take(balancing_weights(self.data.class_counts), batch.labels)
        return ops.mean(losses)

    def evaluators(self) -> list[Evaluator]:
        return [Classification(), Memorisation(), FeatureQuality(), Suspects()]

    def group_weight(self, held_out: Tensors, own: Tensors) -> Tensor:
        return agreement(held_out, own, self.config.damping)
