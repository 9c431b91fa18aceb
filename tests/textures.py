"""Images that differ as photographs do, for the tests of copies and other faults."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from tests.helpers import stripes


def clouds(count, seed, side=48):
    """Noise with detail at every scale."""
    noise = np.random.default_rng(seed).normal(size=(count, side, side, 3))
    scales = (scale * gaussian_filter(noise, (0, scale, scale, 1)) for scale in (0.5, 1.5, 4))
    return (128 + 110 * sum(scales)).clip(0, 255).astype(np.uint8)


def striped_clouds(count, seed, side=48):
    """The direction of the stripes is the class."""
    images, labels = stripes(count, seed, side)
    return images // 2 + clouds(count, seed, side) // 2, labels


def alike(count, seed, side=48):
    """One bright object on every image, and only faint speckle to tell them apart."""
    rows, columns = np.indices((side, side)) - side / 2
    bright = 170 * ((np.abs(rows + columns / 2) < 4) & (np.abs(columns) < 9))
    return (bright[..., None] + clouds(count, seed, side) / 3).astype(np.uint8)


def changed(pixels, change, seed=0):
    """Apply one of the benchmarks' faults, and restore the size."""
    image = change(Image.fromarray(pixels), np.random.default_rng(seed))
    return np.asarray(image.resize(pixels.shape[1::-1], Image.Resampling.BILINEAR))
