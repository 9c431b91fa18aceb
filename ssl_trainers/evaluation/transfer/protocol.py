"""The settings of a transfer, which hold alike for the pretrained and the random start."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ssl_trainers.core.config.settings import Settings, flag, setting
from ssl_trainers.evaluators.probes.splits import SplitSettings
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.preprocess.views import USUAL_CROP
from ssl_trainers.tasks.base import Model, Task
from ssl_trainers.utils.errors import UserError

_TRAINED = {"finetune", "augmented"}
_APPLIES_TO = {
    "layers": {"knn", "linear", "augmented"},
    "pool": {"knn", "linear", "augmented"},
    "neighbours": {"knn"},
    "augment": {"augmented"},
    "load_layers": {"finetune"},
    "train_layers": {"finetune"},
    **dict.fromkeys(("learning_rates", "steps", "epochs", "batch_size", "training"), _TRAINED),
}


class TransferProtocol(SplitSettings):
    mode: Literal["knn", "linear", "finetune"] = setting("linear", "what is learned from labels")
    image_size: tuple[int, ...] | None = setting(
        None,
        "a side, or a height and a width; by default the run's, or 224",
        at_least=8,
        at_most=4096,
    )
    crop: float | None = setting(
        None,
        f"share of each side that is tested; 1, or {USUAL_CROP} with --ten-crop or --augment",
        above=0,
        at_most=1,
    )
    ten_crop: bool = setting(False, "average over the centre, the corners and their mirror images")

    layers: tuple[str, ...] = setting(
        (FEATURES,), "knn, linear: the layers to probe, such as conv1, features or all"
    )
    pool: bool = setting(True, "knn, linear: average each map down to about 1,000 values")
    neighbours: int | None = setting(
        None, "knn: the number of neighbours; by default tuned", at_least=1
    )
    augment: bool = setting(False, "linear: train by SGD on random crops and mirror images")

    load_layers: int | None = setting(
        None, "finetune: load only the first N layers; by default all", at_least=1
    )
    train_layers: int | None = setting(
        None, "finetune: train only the last N layers; by default all", at_least=0
    )
    learning_rates: tuple[float, ...] = setting((), "finetune, --augment: rates to try", above=0)
    steps: int | None = setting(
        None, "finetune, --augment: training steps; by default 300 to 2000", at_least=1
    )
    epochs: float | None = setting(
        None, "finetune, --augment: passes over the data, in place of --steps", above=0
    )
    batch_size: int | None = setting(
        None, "finetune, --augment: examples per step; by default 64, or 16 clips", at_least=1
    )
    training: tuple[str, ...] = setting((), "finetune, --augment: other settings, as mirror=false")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kinds in _APPLIES_TO.items():
            if getattr(self, name) != getattr(TransferProtocol, name) and self.kind not in kinds:
                needs_augment = self.kind == "linear" and kinds == _TRAINED
                remedy = "Add --augment, or leave it out." if needs_augment else "Leave it out."
                raise UserError(f"{flag(name)} has no effect with --mode {self.mode}. {remedy}")
        if self.ten_crop and self.crop == 1:
            raise UserError("--ten-crop needs a margin. Give a --crop below 1.")
        if not self.layers:
            raise UserError("--layers is empty. Name a layer, or all.")

    def make_task(self) -> Task:
        task = super().make_task()
        if self.mode == "knn" and "neighbours" not in task.accepts:
            raise UserError(f"--task {self.task} has no kNN probe. Give --mode linear or finetune.")
        return task

    def require_fit_for_videos(self) -> None:
        task = self.make_task()
        if task.is_dense or (self.mode == "finetune" and not task.has_classes):
            raise UserError(
                f"--task {self.task} with --mode {self.mode} is for images, not videos."
            )
        for name in ("image_size", "crop", "ten_crop", "augment"):
            if getattr(self, name):
                raise UserError(
                    f"{flag(name)} is for images; clips are cut as in the run. Drop it."
                )

    @property
    def kind(self) -> str:
        return "augmented" if self.mode == "linear" and self.augment else self.mode

    @property
    def trains_a_network(self) -> bool:
        return self.kind in _TRAINED

    @property
    def test_crop(self) -> float:
        return self.crop or (USUAL_CROP if self.ten_crop or self.augment else 1.0)


class Starts(Settings):
    """This is no part of the protocol, because it changes nothing that either start learns."""

    baseline: bool = setting(True, "also learn from a random start, and report the gain over it")


@dataclass(frozen=True)
class ProbeResult:
    """One probe's predictions. Its `layer` and settings were `chosen` without the test set."""

    predictions: dict[str, np.ndarray]  # by layer: a decoded prediction per test example
    layer: str
    chosen: dict[str, Any] = field(default_factory=dict)
    model: Model | None = None  # if a plot can call it again
