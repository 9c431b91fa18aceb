"""These functions turn a DICOM frame's stored numbers into colours, or the modality's units."""

from typing import Any

import numpy as np

from ssl_trainers.datasets.decode.formats.base import Window, range_of

_PALETTE, _INVERTED = "PALETTE COLOR", "MONOCHROME1"


def decoded_type(dataset: Any) -> tuple[int, np.dtype]:
    """Return the channels and the dtype of what `displayed` gives.

    Deep grey is always float32, so that signed, unsigned and rescaled files make one set.
    """
    if dataset.PhotometricInterpretation == _PALETTE:
        return 3, np.dtype(np.uint8)
    if dataset.SamplesPerPixel > 1:
        return int(dataset.SamplesPerPixel), np.dtype(f"u{dataset.BitsAllocated // 8}")
    is_plain = dataset.BitsAllocated <= 8 and not dataset.get("PixelRepresentation")
    rescaling = _of_frame(dataset, 0, "PixelValueTransformationSequence")
    is_plain &= _line(rescaling) == (1, 0) and not rescaling.get("ModalityLUTSequence")
    return 1, np.dtype(np.uint8 if is_plain else np.float32)


def displayed(stored: np.ndarray, dataset: Any, frame: int) -> tuple[np.ndarray, Window | None]:
    """Return a frame's values and, for measurements, the window in which a viewer shows them."""
    from pydicom.pixels import apply_color_lut

    channels, dtype = decoded_type(dataset)
    if dataset.PhotometricInterpretation == _PALETTE:
        palette = apply_color_lut(np.arange(2**dataset.BitsStored, dtype=stored.dtype), dataset)
        # Some files have entries of 16 bits, and use only the lower eight.
        return (palette >> 8 if palette.max() > 255 else palette).astype(dtype)[stored, :3], None
    if channels > 1:
        return stored.astype(dtype, copy=False), None
    values, window = _in_units(stored, dataset, frame), _window(dataset, frame)
    if dataset.PhotometricInterpretation == _INVERTED:  # mirrored within what the bits can hold
        lowest = -(2 ** (dataset.BitsStored - 1)) if dataset.PixelRepresentation else 0
        ends = np.array([lowest, lowest + 2**dataset.BitsStored - 1])
        total = float(_in_units(ends, dataset, frame).sum())
        values, window = total - values, window and (total - window[1], total - window[0])
    if (padding := _padding(stored, dataset)) is not None:
        values[padding] = values[~padding].min()
    if dtype == np.uint8:
        return (values * 255 if dataset.BitsAllocated == 1 else values).astype(dtype), None
    return values.astype(dtype), window or range_of(values)


def _in_units(stored: np.ndarray, dataset: Any, frame: int) -> np.ndarray:
    from pydicom.pixels import apply_modality_lut

    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(stored.astype(np.int32), dataset).astype(np.float64)
    slope, intercept = _line(_of_frame(dataset, frame, "PixelValueTransformationSequence"))
    return stored.astype(np.float64) * slope + intercept


def _line(item: Any) -> tuple[float, float]:
    return _first_number(item, "RescaleSlope") or 1, _first_number(item, "RescaleIntercept") or 0


def _window(dataset: Any, frame: int) -> Window | None:
    """Return the ends of the first linear window, as in PS3.3 C.11.2.1.2 of the standard."""
    item = _of_frame(dataset, frame, "FrameVOILUTSequence")
    centre, width = _first_number(item, "WindowCenter"), _first_number(item, "WindowWidth")
    if centre is None or width is None or width <= 1:
        return None
    return centre - width / 2, centre + width / 2 - 1


def _padding(stored: np.ndarray, dataset: Any) -> np.ndarray | None:
    """Mark the pixels that were not measured, such as those around the circle of a CT slice."""
    stated = (dataset.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    if not (ends := [end for end in stated if isinstance(end, int)]):
        return None
    # Files often state a signed value as unsigned, so it is cast to the type of the pixels.
    low, high = np.sort(np.array(ends).astype(stored.dtype))[[0, -1]]
    padding = (low <= stored) & (stored <= high)
    # A value amid the others, as after lossy compression, cannot be told from a measured one.
    is_apart = (stored < low).any() != (stored > high).any()
    return padding if is_apart else None


def _of_frame(dataset: Any, frame: int, keyword: str) -> Any:
    """Return where a frame's attributes are. An enhanced file has them per frame, or shared."""
    own = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
    for group in (*own, *(dataset.get("SharedFunctionalGroupsSequence") or [])):
        if items := group.get(keyword):
            return items[0]
    return dataset


def _first_number(item: Any, keyword: str) -> float | None:
    value = item.get(keyword)
    return None if value is None or value == "" else float(np.ravel(value)[0])
