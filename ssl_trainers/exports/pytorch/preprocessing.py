"""Each library has its own way to state how images become the network's input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.models.scaling import moments_of

_BYTES = [0, 255]


@dataclass(frozen=True)
class Preprocessing:
    size: Size  # of what the backbone sees
    crop: float  # its share of each side of the resized image
    fit: str  # scale, stretch, crop or tile
    interpolation: str
    scaling: str
    ranges: list[list[float]]  # each channel's black and white, as the run read them
    channels: int  # of the backbone, which may take a grey image three times

    @property
    def is_picture(self) -> bool:
        return all(ends == _BYTES for ends in self.ranges) and self.channels in (1, 3)

    @property
    def moments(self) -> list[list[float]]:
        """Return the means and deviations: on a scale to one, or in the units of measurements."""
        mean, deviation = np.array(moments_of(self.scaling)) / 255
        lows, highs = np.transpose([(0, 1)] if self.is_picture else self.ranges)
        both = lows + (highs - lows) * mean, (highs - lows) * deviation
        return [[float(f"{n:.9g}") for n in np.broadcast_to(ns, self.channels)] for ns in both]

    def for_timm(self) -> dict[str, Any]:
        """Return these keys of `pretrained_cfg`."""
        mean, deviation = self.moments
        return {
            "input_size": [self.channels, *self.size],
            "interpolation": self.interpolation,
            "crop_pct": self.crop,
            "crop_mode": "squash" if self.fit == "stretch" else "center",
            "mean": mean,
            "std": deviation,
        }

    def for_transformers(self) -> dict[str, Any]:
        """Return preprocessor_config.json. BiT's processor is the plain one that can also crop."""
        (mean, deviation), (height, width) = self.moments, self.size
        resized = {"height": round(height / self.crop), "width": round(width / self.crop)}
        if self.fit != "stretch" and height == width:
            resized = {"shortest_edge": resized["height"]}
        return {
            "image_processor_type": "BitImageProcessor",
            "do_convert_rgb": self.is_picture and self.channels == 3,
            "do_resize": self.fit in ("scale", "stretch"),
            "size": resized,
            "resample": Image.Resampling[self.interpolation.upper()].value,
            "do_center_crop": True,
            "crop_size": {"height": height, "width": width},
            "do_rescale": self.is_picture,
            "rescale_factor": 1 / 255,
            "do_normalize": True,
            "image_mean": mean,
            "image_std": deviation,
        }
