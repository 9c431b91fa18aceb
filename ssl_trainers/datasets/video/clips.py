"""A clip rule says which frames of a video form a clip, given its length and label.

Its `draw` returns a training example, and its `tests` those over which test results are averaged.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_LONGEST_STRIDE = 4
_TEST_STARTS = 32  # there are fewer than twice as many
_TEST_DRAWS = 16
_SPEEDS_FOR_GAPS = 3  # with fewer, a warp takes frames from the whole video


class Clip(NamedTuple):
    frames: np.ndarray  # numbers, in the rule's shape
    label: int


@dataclass(frozen=True)
class ActionClips:
    """This rule takes evenly spaced frames, as far apart as the video allows, up to four."""

    frames: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.frames,)

    def draw(self, length: int, label: int, random: np.random.Generator) -> Clip:
        offsets, starts = self._spacing(length)
        return Clip(random.integers(starts) + offsets, label)

    def tests(self, length: int, label: int, random: np.random.Generator) -> list[Clip]:
        offsets, starts = self._spacing(length)
        return [Clip(s + offsets, label) for s in range(0, starts, max(starts // _TEST_STARTS, 1))]

    def _spacing(self, length: int) -> tuple[np.ndarray, int]:
        stride = min(length // self.frames, _LONGEST_STRIDE)
        return stride * np.arange(self.frames), length - self.frames * stride + 1


@dataclass(frozen=True)
class TransformedClips:
    """This rule takes a clip of each kind. The label is κ, and speeds skip by s = 2^κ frames."""

    frames: int
    speeds: int
    kinds: tuple[str, ...]  # of speed, periodic, shuffle and warp

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.kinds), self.frames

    def draw(self, length: int, label: int, random: np.random.Generator) -> Clip:
        kappa = _between(random, 0, self._fastest(length))
        clips = [getattr(self, f"_{kind}")(length, 1 << kappa, random) for kind in self.kinds]
        return Clip(np.stack(clips), kappa)

    def tests(self, length: int, label: int, random: np.random.Generator) -> list[Clip]:
        return [self.draw(length, label, random) for _ in range(_TEST_DRAWS)]

    def _fastest(self, n: int) -> int:
        return min((n // self.frames).bit_length(), self.speeds) - 1

    def _speed(self, n: int, s: int, random: np.random.Generator) -> np.ndarray:
        return _between(random, 0, n - self.frames * s) + s * np.arange(self.frames)

    def _periodic(self, n: int, s: int, random: np.random.Generator) -> np.ndarray:
        """Play forwards and then back. δ puts the return trip on other frames."""
        delta = _between(random, 1, s - 1) if s > 1 else _between(random, 0, 1)
        outward = s * np.arange(self.frames - 2)
        trip = np.concatenate([outward, outward[::-1] + delta])
        window = trip[_between(random, 0, self.frames - 4) :][: self.frames]
        return _between(random, 0, n - (self.frames - 1) * s) + window

    def _shuffle(self, n: int, s: int, random: np.random.Generator) -> np.ndarray:
        return random.permutation(self._speed(n, 1, random))

    def _warp(self, n: int, s: int, random: np.random.Generator) -> np.ndarray:
        if self._fastest(n) + 1 < _SPEEDS_FOR_GAPS:
            return np.sort(random.choice(n, self.frames, replace=False))
        widest = 1 << self._fastest(n)
        gaps = random.integers(1, widest, self.frames, endpoint=True)
        return _between(random, 0, n - self.frames * widest) + np.cumsum(gaps) - 1


ClipRule = ActionClips | TransformedClips


def _between(random: np.random.Generator, low: int, high: int) -> int:
    return int(random.integers(low, high, endpoint=True))
