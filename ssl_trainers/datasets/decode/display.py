"""A display turns images with any number of channels into RGB for montages and plots."""

from typing import NamedTuple

import numpy as np

_STRETCHED = 0.5, 99.5  # the percentiles that become black and white


class Display(NamedTuple):
    channels: tuple[int, ...] = ()  # positions; by default the first three
    stretch: bool = False

    def __call__(self, images: np.ndarray, black: float = 0.0, white: float = 1.0) -> np.ndarray:
        """Return uint8 [..., 3]. One channel is grey, and two are magenta and green."""
        chosen = list(self.channels or range(min(images.shape[-1], 3)))
        shown = np.nan_to_num(images[..., (chosen * 3)[:3]].astype(np.float32))
        low, high = np.full(3, black), np.full(3, white)
        if self.stretch and shown.size:  # over all the images, which so stay comparable
            first, last = np.percentile(shown.reshape(-1, 3), _STRETCHED, axis=0)
            low, high = np.where(last > first, first, low), np.where(last > first, last, high)
        return np.rint((shown - low) * (255 / (high - low))).clip(0, 255).astype(np.uint8)
