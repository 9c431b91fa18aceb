"""Jenni, Meishvili and Favaro, "Video Representation Learning by Recognizing Temporal
Transformations", ECCV 2020.

A network tells how a clip was cut from its video: at a constant speed, out and back, shuffled, or
with uneven gaps. To do so it must know how things move. `datasets/video/clips.py` cuts the clips.

    L = CE(transformation; all clips) + CE(speed κ; the speed and periodic clips)
"""

import numpy as np

from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.video.clips import TransformedClips
from ssl_trainers.datasets.video.video_set import VideoSet
from ssl_trainers.engines.base import Arrays
from ssl_trainers.losses import correct, cross_entropy
from ssl_trainers.trainers.video.base import SHOWN_CLIPS, VideoConfig, Videos, VideoTrainer
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

TAGS = {"speed": "orig", "periodic": "foba", "shuffle": "shuffle", "warp": "warp"}


class VideoSpeedConfig(VideoConfig):
    batch_size: int = setting(8, "videos per step; each gives a clip per class", at_least=1)
    periodic: bool = setting(True, "the class of clips that run forwards, then backwards")
    shuffle: bool = setting(True, "the class of shuffled clips")
    warp: bool = setting(True, "the class of clips with uneven gaps")
    speeds: int = setting(4, "playback speeds: 1, 2, 4 and so on", at_least=1, at_most=8)
    predict_speed: bool = setting(True, "the head that tells the speed")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.kinds) == 1 and not (self.predict_speed and self.speeds > 1):
            raise UserError(
                "video-speed has nothing to tell apart. Leave on one of --periodic, --shuffle and "
                "--warp, or --predict-speed with two --speeds or more."
            )

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of clip are listed in the order of their labels."""
        return tuple(kind for kind in TAGS if getattr(self, kind, True))


class TransformedVideos(Videos[VideoSpeedConfig]):
    def training_examples(self, images: ImageSet) -> VideoSet:
        assert isinstance(images, VideoSet)
        config = self.config
        return images.with_clip_rule(TransformedClips(config.frames, config.speeds, config.kinds))

    def evaluation_examples(self, images: ImageSet, trained_on: DataInfo) -> VideoSet:
        return self.training_examples(images)


class VideoSpeed(VideoTrainer[VideoSpeedConfig]):
    """Tell a clip's speed, and whether it was reversed, shuffled or warped in time."""

    data_spec_class = TransformedVideos

    def chance_levels(self) -> dict[str, float]:
        kinds, speeds = len(self.config.kinds), self.config.speeds
        if kinds > 1:
            return {"accuracy/all_transforms": 1 / kinds}
        return {"accuracy/skip_pred": 1 / speeds}

    def build_model(self) -> list[Part]:
        config = self.config
        outputs = len(config.kinds) + config.speeds * config.predict_speed
        return [self.build_classifier("motion_head", outputs)]

    def compute_losses(self, batch: Batch) -> Outcome:
        kinds = self.config.kinds
        clips = self.augmented(batch.images, batch.random)
        logits, maps = self.logits(clips, training=True)
        transformation, speed = self.tasks(logits, kappa=batch.labels)
        loss = cross_entropy(*transformation)
        hits = ops.reshape(correct(*transformation), (-1, len(kinds)))
        scalars = {"losses/loss_transform": loss, "accuracy/all_transforms": ops.mean(hits)}
        scalars |= {f"accuracy/{TAGS[k]}": ops.mean(hits[:, n]) for n, k in enumerate(kinds)}
        if speed:
            scalars["losses/loss_skip"] = cross_entropy(*speed)
            scalars["accuracy/skip_pred"] = ops.mean(correct(*speed))
            loss = loss + scalars["losses/loss_skip"]
        firsts = len(kinds) * np.arange(min(SHOWN_CLIPS, batch.images.shape[0]), dtype=np.int32)
        montages = {
            f"imgs/{TAGS[kind]}": Montage(ops.take(clips, firsts + n, axis=0), 1, SHOWN_CLIPS)
            for n, kind in enumerate(kinds)
        }
        return Outcome({"classifier": loss}, scalars, montages, maps, {"skip_label": batch.labels})

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        count = batch.images.shape[0]
        clips = self.test_view(ops.reshape(batch.images, (-1, *batch.images.shape[2:])))
        transformation, speed = self.tasks(self.logits(clips)[0], kappa=batch.labels)
        hits = ops.reshape(correct(*transformation), (count, -1))
        figures = {"accuracy": ops.mean(hits, axis=1)}
        figures |= {f"{kind}_clip_accuracy": hits[:, n] for n, kind in enumerate(self.config.kinds)}
        if speed:
            figures["speed_accuracy"] = ops.mean(ops.reshape(correct(*speed), (count, -1)), axis=1)
            figures |= {f"share/{k}": ops.equal(batch.labels, k) for k in range(self.config.speeds)}
        return figures

    def overall_figures(self, measured: Arrays) -> dict[str, float]:
        """Add the commonest speed's share, which beats chance as short videos allow few speeds."""
        means = super().overall_figures(measured)
        figures = {name: value for name, value in means.items() if not name.startswith("share/")}
        shares = [value for name, value in means.items() if name not in figures]
        return figures | ({"commonest_speed_share": max(shares)} if shares else {})

    def tasks(self, logits: Tensor, kappa: Tensor) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Return logits and labels for each head. `logits` [B·K, K + S] go video by video."""
        config, count = self.config, len(self.config.kinds)
        transformation = logits[:, :count], ops.tile(ops.arange(count), [kappa.shape[0]])
        if not config.predict_speed:
            return transformation, ()
        evenly_spaced = 1 + config.periodic  # these kinds come first
        speed = ops.reshape(logits[:, count:], (-1, count, config.speeds))[:, :evenly_spaced]
        speed = ops.reshape(speed, (-1, config.speeds))
        return transformation, (speed, ops.repeat(kappa, evenly_spaced))
