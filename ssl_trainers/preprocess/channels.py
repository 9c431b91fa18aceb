"""This function gives images the number of channels that a pretrained network takes."""

import numpy as np

from ssl_trainers.utils.deferred import Tensor, ops


def with_channel_count(images: Tensor, count: int) -> Tensor:
    """Grey is repeated. Of three new channels, the first is the mean of channels 1, 4, 7, ..."""
    if (old := images.shape[-1]) == count:
        return images
    belongs = np.arange(old)[:, None] % count == np.arange(count) % old
    return ops.matmul(images, (belongs / belongs.sum(axis=0)).astype(np.float32))
