"""Jenni and Favaro, "Deep Bilevel Learning", ECCV 2018. A batch is cut into groups, and each
group's gradient counts by its agreement with the first's. Wrong labels tend to disagree.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from ssl_trainers.console import log
from ssl_trainers.core.config import OptimizerName
from ssl_trainers.core.settings import setting
from ssl_trainers.datasets.groups import StratifiedGroups
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling import Sampler
from ssl_trainers.deferred import Tensor
from ssl_trainers.engines.base import Tensors
from ssl_trainers.errors import UserError, first_few
from ssl_trainers.losses.noisy_labels import agreement
from ssl_trainers.trainers.supervised import Supervised, SupervisedConfig


class BilevelConfig(SupervisedConfig):
    optimizer: OptimizerName = "momentum"
    learning_rate: float = 0.1
    weight_decay: float = 5e-4
    decay_kind: Literal["decoupled", "loss", "gradient"] = "gradient"
    groups: int = setting(8, "k, into which a batch is cut; the first is held out", at_least=2)
    damping: float = setting(0.01, "μ, added to each gradient's squared length", at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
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


class Bilevel(Supervised):
    """Learn the images' classes although many labels are wrong, and list those that look it."""

    config: BilevelConfig
    config_class = BilevelConfig
    weighs_groups = True
    trial_settings: ClassVar[Mapping[str, Any]] = {"groups": 4}

    def sampler(self, images: ImageSet) -> Sampler:
        k, counts = self.config.groups, np.bincount(images.labels)
        if few := [images.classes[c] for c in np.flatnonzero((counts > 0) & (counts < k))]:
            log.warning(
                f"These classes have fewer examples than there are --groups, so groups share "
                f"images and agree too easily: {first_few(few)}."
            )
        return StratifiedGroups(images.labels, k, self.config.batch_size // k, self.config.seed)

    def group_weight(self, held_out: Tensors, own: Tensors) -> Tensor:
        return agreement(held_out, own, self.config.damping)
