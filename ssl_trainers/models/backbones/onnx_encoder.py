"""An ONNX file is a backbone that cannot be trained. Its only variable is the file's bytes."""

from typing import NamedTuple

from ssl_trainers import models
from ssl_trainers.models.backbones.base import Backbone, BackboneConfig, Layer
from ssl_trainers.utils.errors import UserError

ONNX_MODEL = "onnx"
ONNX_VARIABLE = "output/onnx_file"  # below the name of its network


class OnnxFacts(NamedTuple):
    """A run stores these as its `model_args`, and builds its backbone without the file."""

    checksum: str
    bytes: int
    features: int
    size: list[int]  # the height and the width at which images are read by default
    takes_any_size: bool
    batch: int | None  # if the file takes only so many images at once
    channels_first: bool
    gains: list[float]  # by channel; the file takes gain·x + offset, for x from -1 to 1
    offsets: list[float]


class OnnxEncoder(Backbone):
    layers = ("output",)  # a map of one cell
    is_opaque = True
    is_decodable = False

    def __init__(self, config: BackboneConfig) -> None:
        self.config = config  # Its --model-args come from the file, and have no usual values.

    @property
    def facts(self) -> OnnxFacts:
        if set(OnnxFacts._fields) != set(stored := self.config.model_args or {}):
            raise UserError("--model onnx builds nothing. Name the ONNX file in place of a run.")
        return OnnxFacts(**stored)

    @property
    def pretrained_side(self) -> int:  # type: ignore[override]
        return min(self.facts.size)

    def stages(self, channels: int) -> list[Layer]:
        if channels not in (takes := len(self.facts.gains), 1) and takes not in (1, 3):
            raise UserError(
                f"The ONNX file takes {takes} channels, and the images have {channels}. Give "
                "images like those that it was trained on, or choose with --image-channels."
            )
        return [models.OnnxLayer(self.facts, name=self.layers[0])]
