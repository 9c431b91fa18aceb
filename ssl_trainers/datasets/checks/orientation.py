"""This check tells whether images have an "up", so that rotating them changes their statistics."""

import numpy as np

_MIN_IMAGES = 30  # images
_MIN_EFFECT_SIZE, _MIN_Z_SCORE = 0.2, 3.5  # in deviations over the images; in standard errors


def has_upright_orientation(images: np.ndarray) -> bool | None:
    """Judge images [N, H, W, C]. The result is None if they are too few to tell."""
    if len(images) < _MIN_IMAGES:
        return None
    grey = images.mean(axis=-1, dtype=np.float32)
    down, across = np.diff(grey, axis=1), np.diff(grey, axis=2)
    vertical, horizontal = (np.abs(change).mean(axis=(1, 2)) for change in (down, across))
    # Each has a mean of zero over images that are as likely in any turn.
    signs = np.sign(
        [
            _top_minus_bottom(grey),
            _top_minus_bottom(np.abs(across)),
            (down**3).mean(axis=(1, 2)),  # light from above
            vertical - horizontal,
        ]
    )
    least = max(_MIN_EFFECT_SIZE, _MIN_Z_SCORE / np.sqrt(len(images)))
    return bool(np.abs(signs.mean(axis=1)).max() > least)


def _top_minus_bottom(maps: np.ndarray) -> np.ndarray:
    half = maps.shape[1] // 2
    return (maps[:, :half] - maps[:, ::-1][:, :half]).mean(axis=(1, 2))
