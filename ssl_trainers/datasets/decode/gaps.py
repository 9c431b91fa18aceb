"""Gaps are values that were not measured: NaN, infinity, or the nodata that a file declares."""

from collections.abc import Sequence

import numpy as np

from ssl_trainers.datasets.decode.pictures import DecodeError


def filled(
    image: np.ndarray, nodata: float | None = None, channels: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray | None]:
    """Give each gap of [H, W, C] the mean of its channel's other values, which is within their
    range and so sets no level. Only `channels`, counted from 1, are filled if any are named.

    The second result is [H, W] and counts each pixel's gaps. It is None if there are none.
    """
    counts = None
    if nodata is None and image.dtype.kind != "f":
        return image, counts
    for number in channels or range(1, image.shape[-1] + 1):
        if not (gaps := _gaps(image[..., number - 1], nodata)).any():
            continue
        if counts is None:
            counts = np.zeros(image.shape[:2], np.uint16)
            image = image.copy()
        counts += gaps
        plane = image[..., number - 1]
        if not gaps.all():
            mean = plane.mean(where=~gaps, dtype=np.float64)
            plane[gaps] = mean if image.dtype.kind == "f" else np.rint(mean)
        elif nodata != 0 or plane.any():  # a band of zeros may simply be dark
            raise DecodeError(f"channel {number} holds only NaN or nodata")
    return image, counts


def _gaps(plane: np.ndarray, nodata: float | None) -> np.ndarray:
    gaps = ~np.isfinite(plane)
    if nodata is not None:
        # A float is compared in the plane's own precision, to which its writer rounded it.
        with np.errstate(over="ignore"):
            gaps |= plane == nodata
    return gaps
