"""A student's data: images whose annotations hold what the teacher made of them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from ssl_trainers.core.config.method import Config, preset_for
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.sampling.draws import Sampler, batch_positions
from ssl_trainers.tasks.registry import TaskSettings

TEACHER_FEATURES, TEACHER_ANSWERS = "teacher/features", "teacher/answers"  # annotations
TEACHER_LAYER = "teacher"  # the student's estimate of the teacher's features
TEACHER_MOMENTS = "teacher_moments"  # the layer that holds the mean and deviation of those
_HELD_OUT_SHARE, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.05, 10, 500


class TeacherInfo(NamedTuple):
    """A run remembers this much of its teacher, in its data's `target_info`."""

    checksum: str  # of its weights
    features: int
    answers: bool  # whether it is a classifier
    has_up: bool  # whether the images may have an upright orientation

    @classmethod
    def of(cls, data: DataInfo) -> Self:
        return cls(**data.target_info["teacher"])


class TaughtConfig(TaskSettings, Config):
    teacher: str | None = setting(None, "a run, weights on Hugging Face, or an ONNX file")
    teacher_images: int | None = setting(
        None, "images to learn from; by default all, or what half of --minutes allows", at_least=2
    )
    mirror: bool = setting(True, "mirror half of the views, and turn them if they show no up")

    def resolved(self, data: DataInfo) -> Self:
        has_up = TeacherInfo.of(data).has_up or not self.mirror
        preset = self.preset or preset_for(bool(data.levels), has_up)
        chosen = self.replace(preset=preset, teacher_images=self.teacher_images or data.count)
        return super(TaughtConfig, chosen).resolved(data)


@dataclass
class TaughtImages(DataSpec[TaughtConfig]):
    def __post_init__(self) -> None:
        if self.opening is None:
            self.opening = self.config.make_task().opening

    def sampler(self, images: ImageSet) -> Sampler:
        first, config = held_out_count(len(images)), self.config
        count = len(images) - first
        return lambda draw: first + batch_positions(count, config.batch_size, config.seed, draw)

    def evaluation_examples(self, images: ImageSet, trained_on: DataInfo) -> ImageSet:
        if not TeacherInfo.of(trained_on).answers:
            return images.each_tile()
        return self.config.make_task().with_targets(images, trained_on)


def held_out_count(count: int) -> int:
    """So many of the first images are never trained on, and show how faithful the student is."""
    share = min(round(_HELD_OUT_SHARE * count), _MOST_HELD_OUT)
    return share if share >= _FEWEST_HELD_OUT else 0
