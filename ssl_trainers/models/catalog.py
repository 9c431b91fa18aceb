"""What can be said of each backbone without building it."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import is_dotted

BackboneName = Literal[
    "convnet4",
    "alexnet",
    "alexnet-lrn",
    "resnet18",
    "resnet20",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "mobilenet",
    "inception-v3",
    "inception-small",
    "encoder5",
    "dcgan",
    "sngan",
    "vit4",
    "vit12",
    "dinov2",
    "dinov2-large",
]
TransformerName = Literal["vit4", "vit12"]
VideoBackboneName = Literal["motion4", "c3d", "c3d-large", "r3d18", "r2plus1d18"]
ResNetVariant = Literal["small", "torchvision", "slim", "posefix"]
# One of SCALING_NAMES, or MEAN/DEVIATION on a scale to one, each a number or three with commas.
InputScaling = str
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

RESNETS = {  # units in each stage, and whether they are bottlenecks
    "resnet18": ((2, 2, 2, 2), False),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
}
# For each of conv1 to conv5, the channels of its separable units. All but conv1 start by halving.
MOBILENET_STAGES = ((64,), (128, 128), (256, 256), (512,) * 6, (1024, 1024))
DISCRIMINATORS = ("dcgan", "sngan")  # their depth follows the size of the images
TRANSFORMERS = {"vit4": 4, "vit12": 12}  # and their numbers of blocks
DINOV2 = {"dinov2": (12, 384), "dinov2-large": (24, 1024)}  # blocks and channels
DINOV2_PATCH = 14
OWN_LAYER = "output"  # the one layer that is known of a user's network
FEATURES = "features"  # the global mean of a backbone's last layer
SMALL_STEM_UP_TO = 64  # pixels
_STRIDES = {"convnet4": 8, "resnet20": 4, "mobilenet": 32, "inception-v3": 32, "inception-small": 4}


@dataclass(frozen=True)
class Architecture:
    """The settings that decide a backbone's variables, under the names that runs store."""

    model: str
    width: float = 1.0  # multiplies every layer's channels
    resnet_variant: str | None = None
    halvings: int | None = None
    vit_patch: int | None = None
    input_scaling: str | None = None

    @property
    def layers(self) -> list[str]:
        if is_dotted(self.model):
            return [OWN_LAYER]
        if blocks := TRANSFORMERS.get(self.model) or DINOV2.get(self.model, [0])[0]:
            return ["patches", *(f"block{number}" for number in range(1, blocks + 1))]
        halvings = self.halvings or 0
        depths = {"convnet4": 4, "motion4": 4, "resnet20": 4, "inception-small": 4}
        depths |= {"dcgan": halvings + 1, "sngan": 2 * halvings + 1}
        return [f"conv{number}" for number in range(1, depths.get(self.model, 5) + 1)]

    @property
    def stride(self) -> int:
        """Input pixels per cell of the last layer."""
        if is_dotted(self.model):  # unknown
            return 1
        if self.model in DINOV2:
            return DINOV2_PATCH
        if self.model in DISCRIMINATORS:
            return 1 << (self.halvings or 0)
        if self.model in TRANSFORMERS:
            return self.vit_patch or 1
        if self.model in RESNETS:
            return 8 if self.resnet_variant == "small" else 32
        return _STRIDES.get(self.model, 16)

    @property
    def least_side(self) -> int:
        if self.model in DINOV2:
            return DINOV2_PATCH
        return 75 if self.model == "inception-v3" else 1  # its convolutions do not pad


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


def usual_patch(side: int) -> int:
    """The power of two that cuts a side into about eight, up to the papers' 16 pixels."""
    return 2 ** min(max(round(math.log2(side / 8)), 1), 4)


def halvings_to_four(side: int) -> int:
    """How often a side can be halved and keep four cells; at least once."""
    return max(1, side.bit_length() - 3)
