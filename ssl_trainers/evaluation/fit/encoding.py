"""The stage of `fit` that takes nearly all its time: encoding the images, and pretraining."""

from dataclasses import dataclass, field, replace

from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.evaluation.fit.budget import Clock, plan_encoding
from ssl_trainers.evaluation.fit.candidates import (
    PRETRAINED,
    STATISTICS,
)
from ssl_trainers.evaluation.fit.encoders import TrainedBranch
from ssl_trainers.evaluation.fit.pretraining import pretrain, workspace
from ssl_trainers.evaluation.fit.sets import FitSets
from ssl_trainers.utils.console import log
from ssl_trainers.utils.memo import memoised

_FEWEST_PRETRAINED = 50  # images; fewer teach nothing that given encoders lack
_LEAST_SECONDS = 1.0  # of pretraining, if there is no other encoder


@dataclass
class Encoded:
    """Each block has rows for the labelled images, the pool's sample and the validation set."""

    sets: FitSets
    pools: list[ImageSet]  # the sample
    branches: dict[str, TrainedBranch] = field(default_factory=dict)
    blocks: Arrays = field(default_factory=dict)  # under `branch/layer`

    @property
    def training_count(self) -> int:
        """Return the number of rows before those of the validation set."""
        return len(self.sets.labelled) + sum(map(len, self.pools))

    def add(self, engine: Engine, name: str, encoder: TrainedBranch) -> None:
        sets = [self.sets.labelled, *self.pools, *filter(None, [self.sets.validation])]
        log.info(f"Encoding {sum(map(len, sets)):,} images by {encoder.branch.origin}")
        self.branches[name] = encoder
        self.blocks |= {f"{name}/{k}": v for k, v in encoder.features(engine, sets).items()}


def encode(given: list[TrainedBranch], sets: FitSets, runtime: Runtime, clock: Clock) -> Encoded:
    engine, labelled = runtime.start(), sets.labelled
    images = [one for one in (labelled, *sets.pools) if len(one)]
    costs = [replace(one.branch, origin="") for one in given]
    folder = workspace(images, seconds=clock.total, branches=costs, device=engine.description)
    needed = len(labelled) + len(sets.validation or ())
    plan = memoised(
        folder / ".sizes.json", lambda: plan_encoding(engine, given, labelled, needed, clock)
    )
    if (size := plan["size"]) < 1:
        log.info(f"There are many labels for this time, so images shrink to {size:.0%} of the side")
        given = [one.shrunk(size) for one in given]
    encoded = Encoded(sets, sets.pool_sample(plan["pool"]))
    for number, one in enumerate(given, 1):
        encoded.add(engine, f"encoder{number:02d}", one)

    scores = encoded.training_count * len(labelled.classes)
    seconds = memoised(folder / ".seconds.json", lambda: clock.left_for_pretraining(scores))
    if not given or (seconds and sum(map(len, images)) >= _FEWEST_PRETRAINED):
        compute = {name: getattr(runtime, name) for name in ("backend", "devices", "precision")}
        run = pretrain(folder, images, seconds or _LEAST_SECONDS, compute)
        own = TrainedBranch.open(str(run)).changed(origin="its own pretraining")
        encoded.add(engine, PRETRAINED, own)
    if labelled.reading.is_measured:
        encoded.add(engine, STATISTICS, TrainedBranch.of_statistics(labelled))
    return encoded
