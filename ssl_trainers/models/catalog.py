"""What can be said of each backbone without building it."""

from typing import Literal, NamedTuple

BackboneName = Literal["convnet4", "alexnet", "resnet18", "resnet50", "encoder5"]
ResNetVariant = Literal["small", "torchvision"]

FEATURES = "features"  # the global mean of a backbone's last layer
SMALL_STEM_UP_TO = 64  # pixels


class Outline(NamedTuple):
    depth: int
    stride: int  # input pixels per cell of the last layer

    @property
    def layers(self) -> list[str]:
        return [f"conv{number}" for number in range(1, self.depth + 1)]


def outline(name: str, variant: str | None = None) -> Outline:
    if name.startswith("resnet"):
        return Outline(5, 8 if variant == "small" else 32)
    return Outline(4, 8) if name == "convnet4" else Outline(5, 16)
