"""The run that `transfer` keeps of a linear or kNN probe on videos."""

from typing import Any

from ssl_trainers import models
from ssl_trainers.core.config.method import architecture
from ssl_trainers.trainers.supervised.base import ChosenLabels
from ssl_trainers.trainers.supervised.probe import FittedProbe, ProbeConfig
from ssl_trainers.trainers.video.base import VideoConfig, Videos, VideoTrainer


class VideoProbeConfig(VideoConfig, ProbeConfig):
    pass


class _VideosWithTargets(Videos[VideoProbeConfig], ChosenLabels):
    pass


class VideoProbe(VideoTrainer[VideoProbeConfig], FittedProbe[VideoProbeConfig]):
    data_spec_class = _VideosWithTargets

    def build_backbone(self) -> Any:
        shape = self.config.frames, self.side, self.side, 3
        self.backbone = models.video_backbone(architecture(self.config), shape)
        return self.backbone
