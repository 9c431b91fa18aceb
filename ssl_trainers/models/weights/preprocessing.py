"""transformers and timm state the mean and deviation that weights were trained with."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ssl_trainers.models.scaling import moments_of, scaling_by


def stated_scaling(description: Mapping[str, Any], preprocessor: Mapping[str, Any]) -> str | None:
    """Read an input scaling from config.json and preprocessor_config.json, which may be empty."""
    timm, white = dict(description.get("pretrained_cfg", {})), 1.0
    mean, deviation = timm.get("mean"), timm.get("std")
    if mean is None:
        # transformers multiplies the bytes by a factor, and then normalises them.
        is_rescaled = preprocessor.get("do_rescale", True)
        white = 255 * (preprocessor.get("rescale_factor", 1 / 255) if is_rescaled else 1)
        mean, deviation = preprocessor.get("image_mean"), preprocessor.get("image_std")
        if not preprocessor.get("do_normalize", True):
            mean, deviation = 0, 1
    if mean is None or deviation is None:
        return None
    scaling = scaling_by(*((np.broadcast_to(n, 3) / white).tolist() for n in (mean, deviation)))
    moments_of(scaling)  # raises a ValueError for a deviation of zero, and the like
    return scaling
