"""An input scaling says how pixels are shifted and scaled for a backbone's weights.

It is one of `SCALING_NAMES`, or MEAN/DEVIATION on a scale to one, each with one or three numbers.
"""

import math
import statistics
from collections.abc import Sequence

from ssl_trainers.utils.errors import UserError

Moments = tuple[tuple[float, ...], tuple[float, ...]]  # means and deviations, on a scale to 255
_NAMED_MOMENTS: dict[str, Moments] = {
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "imagenet-grey": ((114.495,), (57.63,)),  # the means of the above, for any number of channels
    "vgg": ((123.68, 116.78, 103.94), (1, 1, 1)),
    "unit": ((0, 0, 0), (255, 255, 255)),
    "signed": ((127.5, 127.5, 127.5), (127.5, 127.5, 127.5)),
}
OWN_SCALINGS = ("per-image", "per-channel")  # by each image's own statistics
SCALING_NAMES = (*_NAMED_MOMENTS, *OWN_SCALINGS)


def moments_of(scaling: str) -> Moments:
    """Return one mean and deviation for any number of channels, or three of each for RGB."""
    if scaling in _NAMED_MOMENTS:
        return _NAMED_MOMENTS[scaling]
    means, deviations = (tuple(255 * float(n) for n in ns.split(",")) for ns in scaling.split("/"))
    are_finite = all(map(math.isfinite, means + deviations))
    if not (are_finite and len(means) == len(deviations) in (1, 3) and min(deviations) > 0):
        raise ValueError(f"{scaling} is no mean and deviation")
    return means, deviations


def require_scaling(scaling: str, setting: str) -> None:
    try:
        if scaling not in OWN_SCALINGS:
            moments_of(scaling)
    except ValueError:
        raise UserError(
            f"{setting} takes one of {', '.join(SCALING_NAMES)}, or a mean and a deviation "
            f"such as 0.5/0.25 or 0.5,0.4,0.4/0.2,0.2,0.2, not {scaling!r}."
        ) from None


def scaling_by(means: Sequence[float], deviations: Sequence[float]) -> str:
    """Write moments on a scale to one as an input scaling."""
    text = "/".join(",".join(f"{n:.7g}" for n in numbers) for numbers in (means, deviations))
    return "imagenet" if text == "0.485,0.456,0.406/0.229,0.224,0.225" else text


def treats_channels_alike(scaling: str | None) -> bool:
    return scaling is not None and scaling not in OWN_SCALINGS and len(moments_of(scaling)[0]) == 1


def for_any_channels(scaling: str) -> str | None:
    """Average the moments over red, green and blue. tf-slim's scalings have no such form."""
    if scaling in _NAMED_MOMENTS:
        return "imagenet-grey" if scaling.startswith("imagenet") else None
    return scaling_by(*([statistics.fmean(numbers) / 255] for numbers in moments_of(scaling)))
