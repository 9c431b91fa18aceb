"""This method classifies videos. With --init, it fine-tunes all but a new last layer."""

import numpy as np

from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.losses import correct
from ssl_trainers.trainers.supervised.base import Classifier, ClassWeightsConfig, LabelsConfig
from ssl_trainers.trainers.video.base import SHOWN_CLIPS, VideoConfig, Videos, VideoTrainer
from ssl_trainers.utils.deferred import Tensor, ops

_SHOWN_FRAMES = 8


class VideoSupervisedConfig(VideoConfig, LabelsConfig, ClassWeightsConfig):
    batch_size: int = 16
    test_mirror: bool = setting(False, "also test the mirror image of each clip")


class LabelledVideos(Videos[VideoSupervisedConfig]):
    def training_examples(self, images: ImageSet) -> ImageSet:
        return self.config.chosen_from(images)


class VideoSupervised(VideoTrainer[VideoSupervisedConfig], Classifier[VideoSupervisedConfig]):
    """Learn the videos' own classes."""

    data_spec_class = LabelledVideos

    def build_model(self) -> list[Part]:
        return [self.build_classifier("head", len(self.data.classes))]

    def compute_losses(self, batch: Batch) -> Outcome:
        clips = self.augmented(batch.images[:, None], batch.random)
        logits, maps = self.logits(clips, training=True)
        loss = self.config.classification_loss(logits, batch.labels, self.data)
        accuracy = ops.mean(correct(logits, batch.labels))
        shown = {"imgs/frames_train": batch.images, "imgs/frames_train_augmented": clips}
        frames = self.config.frames
        times = np.arange(0, frames, max(1, frames // _SHOWN_FRAMES), dtype=np.int32)
        return Outcome(
            {"classifier": loss},
            {"losses/softmax_cross_entropy": loss, "accuracy/train_accuracy": accuracy},
            {tag: Montage(ops.take(x, times, axis=1), 1, SHOWN_CLIPS) for tag, x in shown.items()},
            maps,
            {"vids_train": clips, "labels_train": batch.labels},
        )

    def probabilities(self, batch: Batch) -> Tensor:
        views = [self.test_view(batch.images, bool(n)) for n in range(1 + self.config.test_mirror)]
        return sum(ops.softmax(self.logits(view)[0]) for view in views) / len(views)
