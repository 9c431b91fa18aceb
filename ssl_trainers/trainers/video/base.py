"""The video methods share this base, which opens videos, crops clips and builds the network."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

from ssl_trainers import models
from ssl_trainers.core.config.method import Config, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.core.method.parts import Part
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.datasets.video.loading import CLIP_FRAMES, LARGEST_DEFAULT_SIDE, open_videos
from ssl_trainers.datasets.video.video_set import VideoSet
from ssl_trainers.models.catalog import FEATURES, VideoBackboneName
from ssl_trainers.preprocess.clips import centre_clip_crop, jitter_frames, random_clip_crop
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike

CLIP_SETTINGS = ("frames", "frame_rate", "crop")  # with the size, they decide what a network sees
SHOWN_CLIPS = 8
_SMALLEST_CROP = 8  # pixels


class VideoConfig(Config):
    model: VideoBackboneName = setting("motion4", "the backbone")
    image_size: tuple[int, ...] | None = setting(
        None,
        f"of the frames: a side, or a height and a width; by default up to {LARGEST_DEFAULT_SIDE}",
        at_least=8,
        at_most=4096,
    )
    learning_rate: float = 2e-3
    warmup: float = 0.03
    beta2: float = 0.99
    weight_decay: float = 1e-4
    frames: int = setting(CLIP_FRAMES, "frames in a clip", at_least=4, at_most=256)
    frame_rate: float | None = setting(
        None, "frames per second; by default the videos' own, up to 30", above=0, at_most=1000
    )
    crop: float = setting(0.875, "share of the short side in a clip's square", above=0, at_most=1)
    min_scale: float = setting(
        1.0, "rescale each clip by this to 1 before the crop", above=0, at_most=1
    )
    mirror: bool = setting(True, "mirror half of the videos")
    colour_jitter: bool = setting(False, "vary each frame's colours, and turn a fifth grey")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_for("Videos")
        for_images = self.stretch or self.image_interpolation or self.input_scaling
        if for_images or self.preset not in (None, "photo"):
            raise UserError(
                "--stretch, --image-interpolation, --input-scaling and --preset are for images. "
                "Leave them out."
            )
        if self.min_scale < self.crop:
            raise UserError("--min-scale must leave room for the crop. Raise it, or lower --crop.")

    def resolved(self, data: DataInfo) -> Self:
        return super().resolved(data).replace(frame_rate=data.frame_rate)


VideoConfigT = TypeVar("VideoConfigT", bound=VideoConfig)


class Videos(DataSpec[VideoConfigT]):
    kind = "videos"

    def open(self, source: PathLike, like: DataInfo | None, **options: Any) -> VideoSet:
        size = (like.height, like.width) if like else self.config.size
        rate = (like or self.config).frame_rate
        options |= self.opening or {}
        return open_videos(source, size, frames=self.config.frames, frame_rate=rate, **options)


class VideoTrainer(Trainer[VideoConfigT]):
    trial_settings: ClassVar[Mapping[str, Any]] = {"frames": 8}

    def __init__(self, config: VideoConfigT, data: DataInfo) -> None:
        super().__init__(config, data)
        self.side = round(config.crop * min(data.height, data.width))
        if self.side < _SMALLEST_CROP:
            raise UserError(f"Clips of {self.side} px are too small. Raise --image-size or --crop.")

    @classmethod
    def inherited_settings(
        cls, stored: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        if not (inherited := super().inherited_settings(stored, given)):
            return {}
        return inherited | {name: stored[name] for name in (*CLIP_SETTINGS, "image_size")}

    def build_classifier(self, head: str, outputs: int) -> Part:
        """Build the networks. Each method names its `head`, so --init loads all but that layer."""
        design, shape = architecture(self.config), (self.config.frames, self.side, self.side, 3)
        self.backbone = models.video_backbone(design, shape)
        features = self.backbone.output[FEATURES].shape[-1]
        self.neck = models.video_neck(design, features)
        inputs = self.neck.output_shape[-1] if self.neck else features
        self.head = models.dense_head(head, inputs, outputs)
        networks = filter(None, (self.backbone, self.neck, self.head))
        return self.main_part("classifier", *networks)

    def logits(self, clips: Tensor, training: bool = False) -> tuple[Tensor, Mapping[str, Tensor]]:
        """Return the logits [N, outputs] of clips [N, T, H, W, C], and the backbone's maps."""
        maps = self.backbone(clips, training=training)
        hidden = self.neck(maps[FEATURES], training=training) if self.neck else maps[FEATURES]
        return self.head(hidden), maps

    def augmented(self, videos: Tensor, random: Random) -> Tensor:
        """Turn K clips of each video, [B, K, T, H, W, C], into [B·K, T, side, side, C]."""
        config, per_video = self.config, videos.shape[1]
        mirrored = ops.repeat(random.coin(0.5 * config.mirror), per_video)
        clips, per_clip = ops.reshape(videos, (-1, *videos.shape[2:])), random.for_each(per_video)
        clips = random_clip_crop(clips, per_clip, self.side, config.min_scale, mirrored)
        return jitter_frames(clips, per_clip) if config.colour_jitter else clips

    def test_view(self, images: Tensor, mirrored: bool = False) -> Tensor:
        """Crop the centre, at the mean of the scales that training sees."""
        return centre_clip_crop(images, self.side, (1 + self.config.min_scale) / 2, mirrored)
