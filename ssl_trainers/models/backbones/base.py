"""A `Backbone` says all that the package knows of one family of networks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeAlias

from ssl_trainers.models.backbones.weight_table import (
    Arrays,
    Counterpart,
    Description,
    Head,
    Library,
    NoCounterpart,
    WeightTable,
)
from ssl_trainers.utils.deferred import Tensor, keras
from ssl_trainers.utils.errors import UserError

Layer: TypeAlias = Any  # a Keras layer or model; naming its class would start Keras
FEATURES = "features"  # the output that holds one vector for each image


@dataclass(frozen=True)
class BackboneConfig:
    """These settings decide a backbone's variables. Runs store them under the same names."""

    model: str
    width: float = 1.0  # multiplies every layer's channels
    resnet_variant: str | None = None
    halvings: int | None = None
    vit_patch: int | None = None
    input_scaling: str | None = None
    options: Mapping[str, Any] | None = field(default=None, hash=False)  # for a user's backbone
    model_args: Mapping[str, Any] | None = field(default=None, hash=False)  # see `usual_args`


class Imported(NamedTuple):
    config: BackboneConfig
    weights: Arrays  # under our names, within the backbone; the first reads the image


class Backbone:
    """A subclass describes a family: it lists its `layers`, and builds them in `stages`.

    An attribute that depends on `config` may be a property.
    """

    names: ClassVar[tuple[str, ...]] = ()  # the values of --model, one for each built-in size
    layers: Sequence[str] = ("conv1", "conv2", "conv3", "conv4", "conv5")  # from first to last
    stride: int = 1  # input pixels for each cell of the last map
    least_side: int = 1  # smaller images are refused
    least_default_side: int = 1  # smaller images are enlarged, unless --image-size is given
    pretrained_side: int = 224  # the side at which the published weights were trained
    fine_tuning: Mapping[str, Any] = {}  # replaces a method's defaults when --init is given

    classifier_units: Sequence[int] = ()  # hidden layers of a classifier on the flattened map
    trims_borders: bool = False  # if so, the maps do not line up with the image
    is_opaque: bool = False  # it has no gradients, no maps and no random start
    is_decodable: bool = True  # a decoder can double the last map up to the image
    can_skip_patches: bool = False  # the blocks take any subset of the patches, as MAE needs
    patch_multiple: int = 1  # no pixel is cut off if this divides the sides
    classifies_by_token: bool = False  # the usual classifier reads `features`, not the last map
    has_spectral_norm: bool = False
    gains_by_cpu_bfloat16: bool = False

    title: ClassVar[str] = ""  # what a refusal calls the networks that it imports from PyTorch
    library_names: ClassVar[str] = ""  # matches their `architecture` or `model_type`

    def __init__(self, config: BackboneConfig) -> None:
        self.config = config
        self.model_args = _with_given(self.usual_args(), config)

    @property
    def least_grid_side(self) -> int:
        """At this side of an image, the last map has more than one cell."""
        return max(2 * self.stride, self.least_side)

    def usual_args(self) -> Mapping[str, Any]:
        """Return the keys that --model-args may set, with their values if it does not."""
        return {}

    def defaults(self, side: int) -> dict[str, Any]:
        """Choose, for images of this short side, the settings of `config` that were left open."""
        return {}

    def stages(self, channels: int) -> list[Layer]:
        """Build a Keras layer under each name in `layers`. The first takes `channels` channels."""
        raise UserError(f"--model {self.config.model} builds nothing. Write its `stages`.")

    def pooling(self) -> Layer:
        """Build the layer that turns the last map into `features`, in float32."""
        return keras.layers.GlobalAveragePooling2D(dtype="float32")

    def outputs(self, x: Tensor) -> dict[str, Tensor]:
        """Apply new layers to symbolic images, and return each map and `features`."""
        maps = {}
        for stage in self.stages(x.shape[-1]):
            x = maps[stage.name] = stage(x)
        return maps | {FEATURES: self.pooling()(x)}

    def visible_tokens(self, network: Layer, x: Tensor, places: Tensor) -> dict[str, Tensor]:
        """With `can_skip_patches`, give each block's tokens [B, K, D] for K of the P patches.

        `places` is one-hot [B, K, P], and the images `x` have had their input scaling.
        """
        raise NotImplementedError

    def weight_tables(self) -> list[WeightTable]:
        """List the names that other libraries give to the variables, in a table per format."""
        return []

    @classmethod
    def imported(cls, stored: Arrays, description: Description) -> Imported | None:
        """Convert PyTorch's variables, or return None if they are another family's.

        A variant that computes something else with them raises `UnknownNetwork`.
        """
        return None

    def counterpart(
        self, library: Library, weights: Arrays, size: Sequence[int], head: Head | None
    ) -> Counterpart:
        """Describe the library's network that computes the same on images of this `size`."""
        raise NoCounterpart(
            f"it has no {self.config.model}. Train with --model resnet18 --resnet-variant "
            "torchvision, --model convnext or --model vit"
        )

    def scaled(self, channels: int) -> int:
        """Multiply a number of channels by --width."""
        return scaled(channels, self.config.width)


def scaled(channels: int, width: float) -> int:
    """Multiply `channels` by `width`, and keep the result even for grouped convolutions."""
    return 2 * max(1, round(channels * width / 2))


def gentle_adam(rate: float) -> dict[str, Any]:
    """The methods' own rates would undo the training of published weights within a few steps."""
    return {"optimizer": "adam", "learning_rate": rate, "momentum": 0.9, "weight_decay": 0.0}


def _with_given(usual: Mapping[str, Any], config: BackboneConfig) -> dict[str, Any]:
    for name, value in (given := config.model_args or {}).items():
        if name not in usual:
            takes = ", ".join(usual) or "none"
            raise UserError(f"'{name}' is not among the --model-args of {config.model}: {takes}.")
        if not _is_like(value, usual[name]):
            raise UserError(
                f"In --model-args, {name} takes a value such as {usual[name]}, not {value!r}."
            )
    return {**usual, **given}


def _is_like(value: Any, usual: Any) -> bool:
    """A number must be positive, unless it is usually zero."""
    if isinstance(usual, list):
        is_as_long = isinstance(value, list | tuple) and len(value) == len(usual)
        return is_as_long and all(map(_is_like, value, usual))
    if type(usual) not in (int, float):
        return isinstance(value, type(usual))
    return type(value) in (int, type(usual)) and (0 < value < math.inf or value == usual)


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}{number}" for number in range(1, count + 1))
