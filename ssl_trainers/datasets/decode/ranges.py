"""Pictures are commonly held in one of three ranges, between which this module converts."""

from typing import Literal

import numpy as np

from ssl_trainers.utils.errors import UserError

RangeName = Literal["-1->1", "0->1", "0->255"]
_ENDS = {"-1->1": (-1, 1), "0->1": (0, 1), "0->255": (0, 255)}


def convert_range(images: np.ndarray, source: str, target: str, clip: bool = True) -> np.ndarray:
    """Convert between `-1->1`, `0->1` and `0->255`. The last is uint8, rounded and clipped."""
    if unknown := [name for name in (source, target) if name not in _ENDS]:
        raise UserError(f"Unknown range '{unknown[0]}'. Choose from {', '.join(_ENDS)}.")
    (a, b), (c, d) = _ENDS[source], _ENDS[target]
    converted = c + (np.asarray(images, np.float32) - a) * np.float32((d - c) / (b - a))
    if target == "0->255":
        return np.rint(converted).clip(c, d).astype(np.uint8)
    return converted.clip(c, d) if clip else converted
