"""These checks find blank and blurred images. Each judges an image beside the rest of its set."""

import numpy as np

from ssl_trainers.datasets.checks.thumbnails import grey_blocks
from ssl_trainers.datasets.image_set import ImageSet

_FLAT_MEASURED, _FLAT, _FAINT = 1e-5, 0.5 / 255, 5 / 255  # ranges of a thumbnail, where white is 1
_FAINT_SHARE = 0.05  # of the range of the set's more varied images
_EXTREME = 0.03  # A brightness so near to black or white is that of a failed exposure.
_SURELY_BLURRED, _NEVER_BLURRED, _BLUR_DEVIATIONS = 0.5, 0.7, 6  # of the set's median sharpness
_DEVIATIONS_PER_MAD = 1.4826


def blankness(images: ImageSet, thumbnails: np.ndarray) -> np.ndarray:
    """Return [N]: 0 for an image that shows something, and about 1 for a blank.

    A faint image is no blank if the set runs down to it, as satellite images do to open sea.
    """
    ranges = np.ptp(thumbnails, axis=(1, 2)).astype(float)
    is_faint = ranges <= min(_FAINT, _FAINT_SHARE * np.quantile(ranges, 0.9))
    # Measurements are finer than eight bits, and their darkest values are as real as any.
    is_picture = not images.reading.is_measured
    is_blank = is_faint & (ranges < (_FLAT if is_picture else _FLAT_MEASURED))
    if is_picture and len(unsure := np.flatnonzero(is_faint & ~is_blank)):
        blocks = grey_blocks(images.subset(unsure), "Measuring brightness")
        brightness = np.concatenate([grey.mean(axis=(1, 2)) for grey in blocks])
        is_blank[unsure] = np.abs(brightness - 0.5) > 0.5 - _EXTREME
    if not is_blank.all():
        is_blank |= is_faint & (ranges < np.quantile(ranges[~is_blank], 0.05) / 10)
    return is_blank * (1 - ranges)


def blurriness(images: ImageSet) -> np.ndarray:
    """Return [N]: 0 for a sharp image, and else the share of the usual sharpness that it lacks."""
    # At half the size, noise and a JPEG's blocks no longer pass for detail.
    blocks = grey_blocks(images, "Measuring sharpness")
    by_size = np.hstack([[_sharpness(grey), _sharpness(_halved(grey))] for grey in blocks])
    return np.maximum(*map(_blur, by_size))


def robust_deviation(values: np.ndarray) -> float:
    """Estimate the standard deviation so that a few extreme values have no part in it."""
    return float(_DEVIATIONS_PER_MAD * np.median(np.abs(values - np.median(values))))


def _blur(sharpness: np.ndarray) -> np.ndarray:
    relative = (sharpness + 1e-6) / (np.median(sharpness) + 1e-6)
    limit = 1 - _BLUR_DEVIATIONS * robust_deviation(relative)
    return (relative < np.clip(limit, _SURELY_BLURRED, _NEVER_BLURRED)) * (1 - relative)


def _halved(grey: np.ndarray) -> np.ndarray:
    rows = grey[:, :-1:2] + grey[:, 1::2]
    return rows[:, :, :-1:2] + rows[:, :, 1::2]


def _sharpness(grey: np.ndarray) -> np.ndarray:
    """Return curvature over slope, which falls with the width of edges, whatever their contrast.

    Fourth powers let the strongest edges decide, so a sharp subject on a soft ground is sharp.
    """
    slope, curvature = (
        sum(np.square(np.square(np.diff(grey, order, axis))).sum(axis=(1, 2)) for axis in (1, 2))
        for order in (1, 2)
    )
    return np.asarray(curvature / (slope + np.float32(1e-20))) ** 0.25
