"""Measurements are normalised per channel by a low and a high level, which become 0 and 1."""

from collections.abc import Sequence

import numpy as np

_BULK = 0.1, 99.9  # percentiles


def estimate_levels(sample: np.ndarray) -> tuple[float, ...]:
    """Return the low and the high level of each channel of [..., C], in turn.

    They are its extremes, but no further from its bulk than that is wide. A few hot pixels would
    otherwise squeeze everything else into a sliver of the range.
    """
    levels: list[float] = []
    for values in np.moveaxis(sample, -1, 0):
        low, high = float(values.min()), float(values.max())
        first, last = map(float, np.percentile(values.astype(np.float64), _BULK))
        if width := last - first:  # unless the channel is nearly empty
            low, high = max(low, first - width), min(high, last + width)
        levels += [low, high if high > low else low + max(1.0, abs(low))]
    return tuple(levels)


def lows_and_spans(levels: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    lows, highs = np.reshape(levels, (-1, 2)).T
    return lows, highs - lows


def normalised(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Return float32 from 0 to 1. Values beyond the levels saturate."""
    exact = np.result_type(values.dtype, np.float32)
    lows, spans = (part.astype(exact) for part in lows_and_spans(levels))
    return ((values - lows) / spans).clip(0, 1).astype(np.float32, copy=False)


def restored(shares: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    lows, spans = lows_and_spans(levels)
    return (lows + shares * spans).astype(np.float32)


def saturated_shares(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """Return the share of each channel's values that lies beyond its levels, as [C]."""
    lows, highs = np.reshape(levels, (-1, 2)).T
    return ((values < lows) | (values > highs)).reshape(-1, values.shape[-1]).mean(axis=0)
