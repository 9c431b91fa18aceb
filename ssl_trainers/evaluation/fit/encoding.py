"""The stage of `fit` that takes nearly all its time: encoding the images, and pretraining."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.evaluation.fit.budget import Clock, plan_encoding
from ssl_trainers.evaluation.fit.candidates import PRETRAINED, STATISTICS
from ssl_trainers.evaluation.fit.pretraining import has_up, pretrain, reading_side, workspace
from ssl_trainers.evaluation.fit.sets import FitSets
from ssl_trainers.trainers.supervised.branches import TrainedBranch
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


def encode(
    given: list[TrainedBranch], sets: FitSets, runtime: Runtime, clock: Clock, with_details: bool
) -> Encoded:
    """`with_details`, the first encoder reads more of each image, and so fewer of the pool."""
    if with_details and given:
        given = [given[0].with_details(has_up(sets.for_pretraining)), *given[1:]]
    engine, labelled = runtime.start(), sets.labelled
    folder = workspace_of(given, sets, runtime, clock)
    needed = len(labelled) + len(sets.validation or ())
    plan = memoised(
        folder / ".encoding.json", lambda: plan_encoding(engine, given, labelled, needed, clock)
    )
    if not plan["is_flipped"]:
        given = [one.changed(flips=None) for one in given]
    if (size := plan["size"]) < 1:
        log.info(f"There are many labels for this time, so images shrink to {size:.0%} of the side")
        given = [one.shrunk(size) for one in given]
    encoded = Encoded(sets, sets.pool_sample(plan["pool"]))
    for number, one in enumerate(given, 1):
        encoded.add(engine, f"encoder{number:02d}", one)

    scores = encoded.training_count * max(1, len(labelled.classes))
    seconds = memoised(folder / ".seconds.json", lambda: clock.left_for_pretraining(scores))
    if not given or (seconds and sum(map(len, sets.for_pretraining)) >= _FEWEST_PRETRAINED):
        own = own_backbone(folder, sets, seconds or _LEAST_SECONDS, runtime)
        encoded.add(engine, PRETRAINED, own.changed(side=reading_side(own.branch.side or 0)))
    if labelled.reading.is_measured:
        encoded.add(engine, STATISTICS, TrainedBranch.of_statistics(labelled))
    return encoded


def workspace_of(given: list[TrainedBranch], sets: FitSets, runtime: Runtime, clock: Clock) -> Path:
    costs = [replace(one.branch, origin="") for one in given]
    device = runtime.start().description, runtime.precision
    return workspace(sets.for_pretraining, seconds=clock.total, branches=costs, device=device)


def own_backbone(folder: Path, sets: FitSets, seconds: float, runtime: Runtime) -> TrainedBranch:
    compute = {name: getattr(runtime, name) for name in ("backend", "devices", "precision")}
    run = pretrain(folder, sets.for_pretraining, seconds, compute)
    return TrainedBranch.open(str(run)).changed(origin="its own pretraining")
