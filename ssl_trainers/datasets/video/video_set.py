"""A VideoSet holds videos, and the rule by which clips are drawn from them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.sampling.draws import Purpose, generator
from ssl_trainers.datasets.video.clips import ClipRule
from ssl_trainers.datasets.video.frames import VideoFrames
from ssl_trainers.utils.cores import usable_cores


@dataclass(frozen=True, kw_only=True)
class VideoSet(ImageSet):
    """A row is a video. `take` gives its middle frame, and `examples` clips of it."""

    noun: ClassVar[str] = "videos"
    is_excerpted: ClassVar[bool] = True

    pixels: VideoFrames
    rule: ClipRule

    @property
    def streamed(self) -> bool:
        return not self.pixels.cached

    @property
    def example_shape(self) -> tuple[int, ...]:
        return *self.rule.shape, *self.pixels.shape[1:]

    @property
    def native_sizes(self) -> np.ndarray:
        """The array [N, 2] holds each video's height and width, as a player shows it."""
        notes = (self.pixels.notes[row] for row in self.rows)
        return np.array([(note["height"], note["width"]) for note in notes]).reshape(-1, 2)

    def info(self) -> DataInfo:
        return replace(super().info(), frame_rate=self.pixels.rate)

    def with_clip_rule(self, rule: ClipRule) -> Self:
        return replace(self, rule=rule)

    def examples(self, positions: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pixels = np.empty((*positions.shape, *self.example_shape), np.uint8)
        labels = np.empty(positions.shape, np.int32)

        def fill(index: tuple[int, ...]) -> None:
            row, label = self.rows[positions[index]], self.labels[positions[index]]
            random = np.random.default_rng(keys[index])
            clip = self.rule.draw(int(self.pixels.lengths[row]), label, random)
            pixels[index], labels[index] = self.pixels.frames(row, clip.frames), clip.label

        with ThreadPoolExecutor(usable_cores() if self.streamed else 1) as pool:
            list(pool.map(fill, np.ndindex(positions.shape)))
        return pixels, labels

    def test_clips(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels and labels of one video's test clips, the same in every set."""
        row = self.rows[position]
        random = generator(0, Purpose.CLIPS, int(self.checksums[row]), 0)
        clips = self.rule.tests(int(self.pixels.lengths[row]), self.labels[position], random)
        frames, labels = zip(*clips, strict=True)
        return self.pixels.frames(row, np.stack(frames)), np.array(labels, np.int32)
