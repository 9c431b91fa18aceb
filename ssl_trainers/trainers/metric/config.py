"""These are the settings of `metric`."""

import os
from typing import Any, Literal, NamedTuple

from ssl_trainers.core.config.method import Config, OptimizerName, as_size
from ssl_trainers.core.config.settings import flag, setting
from ssl_trainers.core.optimization import schedules
from ssl_trainers.core.optimization.schedules import Schedule, ScheduleName
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.losses.metric import CONTRASTIVE_ROWS, Margin
from ssl_trainers.metrics.ranking import MetricName
from ssl_trainers.preprocess.views import pre_crop_size
from ssl_trainers.utils.errors import UserError

LossName = Literal[
    "batch_hard",
    "hard_triplet",
    "batch_all",
    "weighted_triplet",
    "batch_sample",
    "batch_soft",
    "semi_hard_triplet",
    "random_semi_hard",
    "lifted_loss",
    "contrastive_loss",
    "npairs_loss",
    "angular_loss",
]
HeadName = Literal["direct", "direct_normalize", "fc1024", "fc1024_normalize"]
MetricSchedule = Literal[ScheduleName, "exponential", "staircase", "ramp", "piecewise"]

PAIRWISE = ("npairs_loss", "angular_loss")  # on dot products, with no distance and no margin
_NEEDING_A_NUMBER = ("random_semi_hard", "lifted_loss", "contrastive_loss")
_ROWS = {"contrastive_loss": 4, "npairs_loss": 2, "angular_loss": 2}  # K, where it is fixed
_DECAY_START = 0.6  # share of the run
_LAST_RATE = 1e-7  # of a ramp


class LossDefaults(NamedTuple):
    head: HeadName = "direct"
    metric: MetricName = "euclidean"
    margin: Margin | None = "soft"


_LOSS_DEFAULTS = {
    "batch_all": LossDefaults("direct_normalize", margin=0.1),
    "semi_hard_triplet": LossDefaults("direct_normalize", "sqeuclidean", 0.2),
    "random_semi_hard": LossDefaults("direct_normalize", "sqeuclidean", 0.2),
    "lifted_loss": LossDefaults(margin=1.0),
    "contrastive_loss": LossDefaults("direct_normalize", margin=1.0),
    "npairs_loss": LossDefaults(metric="cosine", margin=None),
    "angular_loss": LossDefaults("direct_normalize", "cosine", None),
}
_BY_LOSS = "; by default what is usual for the loss"


class MetricConfig(Config):
    stretch: bool = True
    batch_size: int = setting(128, "images per step over all towers, P·K", at_least=1)
    batch_p: int | None = setting(None, "identities per step; it sets --batch-size", at_least=1)
    batch_k: int | None = setting(None, "images of each identity; by default 4", at_least=2)
    hard_pool_size: int = setting(0, "draw half of a batch from so many look-alikes", at_least=0)
    train_embeddings: str | None = setting(None, "embed's file of --data, to find the look-alikes")
    validation_share: float = setting(
        0.0,
        "share of each identity's images to hold out, in place of --val-data",
        at_least=0,
        below=1,
    )
    validation_batches: int = setting(
        10, "batches over which validation averages the loss", at_least=1
    )

    loss: LossName = setting("batch_all", "the loss, with its way of mining")
    metric: MetricName | None = setting(None, f"the distance{_BY_LOSS}")
    margin: Margin | None = setting(None, f"a number, soft or none{_BY_LOSS}", at_least=0)
    temperature: float = setting(1.0, "τ of weighted_triplet and batch_sample", above=0)
    only_active: bool = setting(False, "average only the terms that are above zero")
    head: HeadName | None = setting(None, f"from features to the embedding{_BY_LOSS}")
    grid: int = setting(
        4, "the head reads means over so many rows and columns of the last map", at_least=1
    )
    embedding_dim: int = setting(128, "the size of the embedding", at_least=1)

    flip_augment: bool = setting(False, "mirror half of the images")
    crop_augment: bool = setting(False, "cut the input out of a larger image, at random")
    pre_crop_size: tuple[int, ...] | None = setting(
        None,
        "the size that --crop-augment cuts from; by default 9/8 of --image-size",
        at_least=8,
        at_most=4608,
    )
    augment: bool = setting(False, "tone, perspective and blotches, in place of flip and crop")
    warp: float | None = setting(
        None,
        "strength of random affine changes; by default 1, but 0 with --crop-augment or --augment",
        at_least=0,
        at_most=3,
    )
    invent: Literal["none", "mirror", "turn"] = setting(
        "turn", "new identities, by mirroring all K images of one, or by turning them too"
    )

    later_loss: LossName | None = setting(None, "a second loss, which takes over at --switch-at")
    switch_at: int = setting(3000, "the step from which --later-loss counts", at_least=0)
    multi_branch: bool = setting(False, "fuse embeddings of the backbone's last four layers")
    reconstruction: float = setting(0.0, "weight of decoding the image; usually 1", at_least=0)
    keypoints: str | None = setting(None, "COCO-style JSON; the network learns their heat maps")
    masks: str | None = setting(None, "a folder of masks, under the images' paths, to learn too")
    keypoint_weight: float = setting(
        1e-7, "weight of the keypoint loss, ½Σerror² over the batch", at_least=0
    )
    mask_weight: float = setting(
        6e-8, "weight of the mask loss, ½Σerror² over the batch", at_least=0
    )
    detailed_logs: bool = setting(False, "keep every step's embeddings, losses and paths")

    optimizer: OptimizerName = "muon"
    learning_rate: float = 1e-2
    warmup: float = 0.03
    weight_decay: float = 1e-3
    schedule: MetricSchedule = "cosine"  # type: ignore[assignment]
    decay_start_iteration: int | None = setting(
        None,
        "the step at which the rate starts to decay; by default at 60%; -1: never",
        at_least=-1,
    )
    lr_decay_factor: float = setting(
        0.1, "the rate's factor at each drop of staircase and piecewise", above=0, at_most=1
    )
    lr_decay_steps: tuple[int, ...] = setting(
        (4000,), "staircase's period, or the steps at which piecewise drops", at_least=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in self._implied().items():
            object.__setattr__(self, name, value)
        if self.image_fit == "tile":
            raise UserError("An identity fills its image, so metric cannot tile. Scale or crop.")
        if not self.has_up and self.invent != "none":
            raise UserError("Turned images with no up are no new identities. Give --invent none.")
        self._check_batches()
        self._check_losses()
        if bool(self.hard_pool_size) != bool(self.train_embeddings):
            raise UserError("--hard-pool-size and --train-embeddings go together. Give both.")
        if self.pre_crop_size and not self.crop_augment:
            raise UserError("--pre-crop-size is what --crop-augment cuts from. Give that too.")
        if self.augment and self.warp:
            raise UserError("--augment has affine changes of its own. Leave out --warp.")
        if (self.keypoints or self.masks) and not self.stretch:
            raise UserError("Keypoints and masks cover the whole image. Leave out --no-stretch.")

    @property
    def losses(self) -> list[LossName]:
        return [self.loss, *([self.later_loss] if self.later_loss else [])]

    @property
    def asked_colour_changes(self) -> list[str]:
        return ["augment"] * self.augment

    @property
    def k(self) -> int:
        return self.batch_k or _ROWS.get(self.loss, 4)

    @property
    def rows(self) -> int:
        """This many images meet in the loss of one pass."""
        return self.batch_size // self.accumulate

    def stored_size(self, size: Size) -> Size:
        """Return the size at which training images are read, for an input of `size`."""
        if self.augment or not self.crop_augment:
            return size
        larger = as_size(self.pre_crop_size) or pre_crop_size(size)
        if larger[0] < size[0] or larger[1] < size[1]:
            raise UserError(f"--pre-crop-size is below the input's {size[0]} {size[1]}. Raise it.")
        return larger

    def make_schedule(self, examples: int) -> Schedule:
        factor, steps = self.lr_decay_factor, self.lr_decay_steps
        if self.schedule == "piecewise":
            return schedules.drops(factor, steps)
        decays = {
            "exponential": schedules.exponential,
            "staircase": schedules.staircase(factor, steps[0]),
            "ramp": schedules.ramp(_LAST_RATE / self.learning_rate),
        }
        if (decay := decays.get(self.schedule)) is None:
            return super().make_schedule(examples)
        return lambda step, total: schedules.delayed(decay, self._decay_start(total))(step, total)

    def _decay_start(self, total: int) -> int:
        """Return the step at which the decay starts, which by default is a share of the run."""
        start = self.decay_start_iteration
        return round(_DECAY_START * total) if start is None else start

    def _implied(self) -> dict[str, Any]:
        usual = _LOSS_DEFAULTS.get(self.loss, LossDefaults())._asdict()
        usual |= {"batch_k": self.k, "warp": float(not (self.crop_augment or self.augment))}
        implied = {name: value for name, value in usual.items() if getattr(self, name) is None}
        for name in ("train_embeddings", "keypoints", "masks"):
            implied[name] = getattr(self, name) and os.path.abspath(getattr(self, name))
        if self.batch_p:
            if self.batch_size not in (MetricConfig.batch_size, self.batch_p * self.k):
                raise UserError("--batch-size is not --batch-p times --batch-k. Leave it out.")
            implied["batch_size"] = self.batch_p * self.k
        return implied

    def _check_batches(self) -> None:
        together = CONTRASTIVE_ROWS if "contrastive_loss" in self.losses else self.k
        if self.batch_size % (multiple := together * self.accumulate) or self.rows < 2 * self.k:
            raise UserError(
                f"--batch-size must be a multiple of {multiple}, with at least two identities of "
                f"{self.k} images in each pass. Change it, --batch-k or --accumulate."
            )
        if not self.lr_decay_steps:
            raise UserError("--lr-decay-steps is empty. Give at least one step.")

    def _check_losses(self) -> None:
        for name, loss in zip(("loss", "later_loss"), self.losses, strict=False):
            named = f"{flag(name)} {loss}"
            if _ROWS.get(loss, self.k) != self.k:
                raise UserError(f"{named} pairs its rows by place. Give --batch-k {_ROWS[loss]}.")
            if loss in _NEEDING_A_NUMBER and not isinstance(self.margin, int | float):
                raise UserError(f"{named} needs a number as --margin, such as 0.2 or 1.")
            if loss not in PAIRWISE and self.margin is None:
                raise UserError(f"{named} needs a --margin: a number, soft or none.")
        if self.margin is not None and set(self.losses) <= set(PAIRWISE):
            raise UserError(f"--loss {self.loss} has no margin. Leave out --margin.")
