"""What can be said of each backbone without building it."""

import math
from dataclasses import dataclass
from typing import Literal

BackboneName = Literal[
    "convnet4",
    "alexnet",
    "alexnet-lrn",
    "resnet18",
    "resnet50",
    "encoder5",
    "dcgan",
    "sngan",
    "vit4",
    "vit12",
]
TransformerName = Literal["vit4", "vit12"]
VideoBackboneName = Literal["motion4", "c3d", "c3d-large", "r3d18", "r2plus1d18"]
ResNetVariant = Literal["small", "torchvision"]

DISCRIMINATORS = ("dcgan", "sngan")  # their depth follows the size of the images
TRANSFORMERS = {"vit4": 4, "vit12": 12}  # and their numbers of blocks
FEATURES = "features"  # the global mean of a backbone's last layer
SMALL_STEM_UP_TO = 64  # pixels


@dataclass(frozen=True)
class Architecture:
    """The settings that decide a backbone's variables, under the names that runs store."""

    model: str
    width: float = 1.0  # multiplies every layer's channels
    resnet_variant: str | None = None
    halvings: int | None = None
    vit_patch: int | None = None

    @property
    def layers(self) -> list[str]:
        if blocks := TRANSFORMERS.get(self.model):
            return ["patches", *(f"block{number}" for number in range(1, blocks + 1))]
        halvings = self.halvings or 0
        depths = {"convnet4": 4, "motion4": 4, "dcgan": halvings + 1, "sngan": 2 * halvings + 1}
        return [f"conv{number}" for number in range(1, depths.get(self.model, 5) + 1)]

    @property
    def stride(self) -> int:
        """Input pixels per cell of the last layer."""
        if self.model in DISCRIMINATORS:
            return 1 << (self.halvings or 0)
        if self.model in TRANSFORMERS:
            return self.vit_patch or 1
        if self.model.startswith("resnet"):
            return 8 if self.resnet_variant == "small" else 32
        return 8 if self.model == "convnet4" else 16


def usual_patch(side: int) -> int:
    """The power of two that cuts a side into about eight, up to the papers' 16 pixels."""
    return 2 ** min(max(round(math.log2(side / 8)), 1), 4)


def halvings_to_four(side: int) -> int:
    """How often a side can be halved and keep four cells; at least once."""
    return max(1, side.bit_length() - 3)
