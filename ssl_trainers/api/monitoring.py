"""Which monitors a run gets."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ssl_trainers.core.training.monitors import Monitor
from ssl_trainers.datasets.checks.overlap import warn_of_overlap
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Engine
from ssl_trainers.evaluation.identities import IdentityMonitor
from ssl_trainers.evaluation.measure import ValidationMonitor
from ssl_trainers.evaluation.memorisation import MemorisationMonitor
from ssl_trainers.evaluation.tracking import SampleMonitor
from ssl_trainers.evaluation.watching import FeatureMonitor, Watched
from ssl_trainers.report.feature_space import illustrate, scatter
from ssl_trainers.report.skeletons import SkeletonMonitor
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.gan.gan import Adversarial
from ssl_trainers.trainers.metric.metric import Metric
from ssl_trainers.trainers.posefix.posefix import PoseFix
from ssl_trainers.trainers.runs.launch import Plan
from ssl_trainers.trainers.supervised.bilevel import Bilevel
from ssl_trainers.trainers.supervised.supervised import Supervised
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError


class Monitoring:
    """Opens and checks its data at once, before any engine starts."""

    def __init__(
        self,
        plan: Plan,
        trainer: Trainer[Any],
        training: ImageSet,
        set_aside: ImageSet | None,
        open_data: Callable[..., ImageSet],
    ) -> None:
        self._plan, self._trainer, self._training = plan, trainer, training
        sources = plan.sources
        validation = set_aside
        if sources.val_data:
            validation = open_data(sources.val_data, root=sources.val_image_root)
        is_given = sources.val_data and not isinstance(trainer, PoseFix)
        self.warnings = warn_of_overlap(training, validation) if is_given and validation else []
        self.held_out = (
            None
            if validation is None
            else plan.data_spec.evaluation_examples(validation, trainer.data)
        )
        self._learns_features = not isinstance(trainer, PoseFix) and not trainer.precomputation()
        if not self._learns_features:
            self._labelled = []
        elif sources.labelled_data:
            known = open_data(sources.labelled_data).labelled()
            self._labelled = [known]
            if validation and validation.classes:
                self._labelled.append(validation.labelled_like(known.classes))
        elif isinstance(trainer, Metric):  # its validation ranks, which says more than a probe
            self._labelled = []
        else:
            self._labelled = _sets_that_happen_to_have_labels(training, validation)

    def monitors(self, engine: Engine) -> list[Monitor]:
        runtime, monitors = self._plan.runtime, list[Monitor]()
        if not self._plan.cluster.is_chief:
            return monitors
        if isinstance(self._trainer, Adversarial):
            real = self.held_out or self._training
            monitors.append(SampleMonitor(engine, real, runtime.score_images))
        elif self.held_out and isinstance(self._trainer, Metric):
            monitors.append(IdentityMonitor(engine, self._trainer, self.held_out, scatter))
        elif self.held_out:
            monitors.append(ValidationMonitor(engine, self.held_out))
        if isinstance(trainer := self._trainer, PoseFix):
            monitors.append(SkeletonMonitor(engine, trainer, self.held_out or self._training))
        if isinstance(trainer, Bilevel) or (
            isinstance(trainer, Supervised) and trainer.config.label_noise
        ):
            monitors.append(MemorisationMonitor(engine, trainer, self._training))
        if runtime.monitor_images != 0 and self._learns_features:
            watched = Watched.choose(self._training, self._labelled, runtime.monitor_images)
            pictures = partial(illustrate, self._plan.run.tensorboard)
            monitors.append(FeatureMonitor(engine, watched, pictures))
        return monitors


def _sets_that_happen_to_have_labels(
    training: ImageSet, validation: ImageSet | None
) -> list[ImageSet]:
    """Nobody asked for a probe by name, so labels that cannot serve are no error."""
    if validation is None:
        return []
    if len(validation.classes) < 2:
        log.info(f"No kNN probe: {validation.source} does not have two classes.")
        return []
    try:
        known = training.labelled()
        return [known, validation.labelled_like(known.classes)]
    except UserError:
        log.info(
            f"{training.source} lacks the classes of --val-data, so the kNN probe learns from two "
            "thirds of --val-data. --labelled-data would give it labels of its own."
        )
        return [validation.labelled()]
