"""transformers and timm state how the images were prepared that weights were trained on.

These functions read config.json and preprocessor_config.json, either of which may be empty.
"""

import numpy as np
from PIL import Image

from ssl_trainers.models.backbones.weight_table import Description, UnknownNetwork
from ssl_trainers.models.scaling import moments_of, scaling_by

_CUBIC = ("bicubic", "lanczos", Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)


def stated_scaling(
    description: Description, preprocessor: Description, channels: int
) -> str | None:
    timm, white = description.get("pretrained_cfg", description), 1.0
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
    # What `export` wrote of a run on measurements is in the sensor's units.
    lows, highs = np.transpose(description.get("pixel_ranges", [(0, white)]))
    moments = np.stack(np.broadcast_arrays(mean - lows, deviation)) / (highs - lows)
    if channels == 3:
        moments = np.broadcast_to(moments, (2, 3))
    elif moments.shape[1] != 3:  # Three are ImageNet's, which a library filled in by default.
        if not np.allclose(moments, moments[:, :1]):
            raise UnknownNetwork(f"each of its {channels} channels has a scale of its own")
        moments = moments[:, :1]
    scaling = scaling_by(*moments.tolist())
    moments_of(scaling)  # raises a ValueError for a deviation of zero, and the like
    return scaling


def stated_interpolation(description: Description, preprocessor: Description) -> str | None:
    """Return `bicubic`, or None for `bilinear`, which is how we read images by default."""
    stated = description.get("pretrained_cfg", description).get("interpolation")
    if preprocessor and not stated:  # Of transformers' processors, only ViT's starts as bilinear.
        is_vit = description.get("model_type", "").startswith("vit")
        stated = preprocessor.get("resample", "bilinear" if is_vit else "bicubic")
    return "bicubic" if stated in _CUBIC else None
