"""Every method has these settings. With the data, they decide the result of a run."""

import dataclasses
import math
from typing import Any, Literal, Self

from ssl_trainers.core.config.image_settings import ImageSettings
from ssl_trainers.core.config.settings import flag, setting
from ssl_trainers.core.optimization.optimizers import LARC, SGD, Adam, Muon, Optimizer
from ssl_trainers.core.optimization.schedules import SCHEDULES, Schedule, ScheduleName
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.models.backbones.onnx_encoder import ONNX_MODEL
from ssl_trainers.models.backbones.resnet import SMALL_STEM_UP_TO
from ssl_trainers.models.catalog import Architecture, BackboneName, InputScaling, ResNetVariant
from ssl_trainers.models.scaling import (
    OWN_SCALINGS,
    SCALING_NAMES,
    for_any_channels,
    require_scaling,
)
from ssl_trainers.preprocess.augment import random_orientation
from ssl_trainers.preprocess.random import Random
from ssl_trainers.utils.deferred import Tensor
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import is_dotted

DEFAULT_STEPS = 2000
ARCHITECTURE = tuple(f.name for f in dataclasses.fields(Architecture) if f.name != "options")
LENGTHS = ("steps", "epochs", "minutes")
OptimizerName = Literal["adam", "sgd", "momentum", "nesterov", "muon", "larc"]
Preset = Literal["photo", "no-up", "measured", "measured-no-up"]
# Those of the built-in methods that change intensities.
_COLOUR_SETTINGS = ("colour_jitter", "colour_strength", "grey", "solarize", "padded_crop")
_DEBUG_BATCHES = 5


def preset_for(is_measured: bool, has_up: bool) -> Preset:
    if is_measured:
        return "measured" if has_up else "measured-no-up"
    return "photo" if has_up else "no-up"


def as_size(sides: tuple[int, ...] | None) -> Size | None:
    if sides is not None and len(sides) not in (1, 2):
        raise UserError("--image-size takes a side, or a height and a width.")
    return (sides[0], sides[-1]) if sides else None


class Config(ImageSettings):
    model: BackboneName = setting("convnet4", "the backbone", plug_in=True, unlisted=(ONNX_MODEL,))
    width: float = setting(1.0, "multiplies the channels of the backbone's layers", above=0)
    resnet_variant: ResNetVariant | None = setting(
        None, f"stem and strides; by default small up to {SMALL_STEM_UP_TO} px"
    )
    halvings: int | None = setting(
        None, "strided layers of dcgan and sngan; by default down to 4x4", at_least=1, at_most=10
    )
    vit_patch: int | None = setting(
        None, "side of a transformer's patches; by default an eighth of the image's", at_least=1
    )
    model_args: dict[str, Any] | None = setting(
        None, "changes to a vit, dinov2 or convnext; set one by --model-args/depth 6"
    )
    input_scaling: InputScaling | None = setting(
        None, f"{', '.join(SCALING_NAMES)}, or MEAN/DEVIATION; by default as --init expects"
    )
    image_size: tuple[int, ...] | None = setting(
        None,
        "a side, or a height and a width; by default the images' short side, from 16 to 64",
        at_least=8,
        at_most=4096,
    )
    preset: Preset | None = setting(
        None, "augmentation: no-up adds flips and turns, measured drops colour; by default by kind"
    )
    batch_size: int = setting(64, "examples per step, over all towers", at_least=1)
    accumulate: int = setting(1, "split each batch into so many passes, to save memory", at_least=1)
    steps: int | None = setting(None, f"length of the run; by default {DEFAULT_STEPS}", at_least=1)
    epochs: float | None = setting(None, "length of the run, in passes over the data", above=0)
    minutes: float | None = setting(None, "length of the run, in minutes on this machine", above=0)
    seed: int = setting(0, "decides the weights, the order and all augmentation", at_least=0)

    optimizer: OptimizerName = setting("adam", "the update rule")
    learning_rate: float = setting(1e-3, "the learning rate, which the schedule scales", above=0)
    schedule: ScheduleName = setting("cosine", "how the rate changes")
    warmup: float = setting(0.0, "share of the run over which the rate rises", at_least=0, below=1)
    momentum: float = setting(0.9, "SGD's momentum, and Adam's first beta", at_least=0, below=1)
    beta2: float = setting(0.999, "Adam's second beta", at_least=0, below=1)
    epsilon: float = setting(1e-8, "Adam's epsilon", above=0)
    weight_decay: float = setting(0.0, "the strength of weight decay", at_least=0)
    decay_kind: Literal["decoupled", "loss", "gradient"] = setting(
        "decoupled", "where decay acts; decoupled decay is not multiplied by the rate"
    )
    decay_filter: tuple[str, ...] | None = setting(
        None,
        "patterns of the variables that decay, such as '*/kernel'; by default the method's",
    )
    bias_gradient: float = setting(1.0, "multiplies the gradients of biases", at_least=0)
    average_weights: bool = setting(False, "keep a moving average of the weights, and evaluate it")
    batch_norm: Literal["global", "tower"] = setting("global", "what batch statistics span")
    train_scopes: tuple[str, ...] = setting((), "train only these scopes, such as backbone/conv4")

    init: str | None = setting(
        None, "a run or its checkpoint, weights from timm or transformers, or a tf-slim checkpoint"
    )
    init_scopes: tuple[str, ...] = setting((), "load only these scopes from --init")
    init_exclude: tuple[str, ...] = setting((), "scopes not to load from --init")
    init_exclude_keywords: tuple[str, ...] = setting((), "load no name that contains one of these")
    retrain: bool = setting(False, "take all state and settings from --init, but start at step 0")

    options: dict[str, Any] | None = setting(
        None, "values for your own code; set one by --options/a/b 1"
    )
    debug: bool = setting(False, "a quick test: few steps, on few examples of every set")
    debug_steps: int = setting(10, "steps of a --debug run; 0 keeps the run's length")
    debug_examples: int | None = setting(
        None, f"examples of a --debug run; by default {_DEBUG_BATCHES} batches; 0 keeps all"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.retrain and not self.init:
            raise UserError("--retrain starts from a run or its checkpoint. Name one as --init.")
        for name in self.fields():  # a method may have a further network, with its own
            if name.endswith("input_scaling") and (scaling := getattr(self, name)) is not None:
                require_scaling(scaling, flag(name))
        if len(given := [flag(name) for name in LENGTHS if getattr(self, name)]) > 1:
            raise UserError(f"{' and '.join(given)} each set the length of the run. Give one.")
        if self.image_size is not None:
            object.__setattr__(self, "image_size", self.size)
        if not self.init and (self.init_scopes or self.init_exclude or self.init_exclude_keywords):
            raise UserError("The --init-* filters choose what --init loads. Give --init too.")

    @property
    def size(self) -> Size | None:
        return as_size(self.image_size)

    @property
    def passes(self) -> int:
        """A batch is cut into this many passes, each with a gradient of its own."""
        return self.accumulate

    @property
    def has_up(self) -> bool:
        return self.preset not in ("no-up", "measured-no-up")

    @property
    def varies_colour(self) -> bool:
        return self.preset not in ("measured", "measured-no-up")

    @property
    def preset_with_colour(self) -> Preset | None:
        return self.preset if self.varies_colour else "photo" if self.has_up else "no-up"

    @property
    def asked_colour_changes(self) -> list[str]:
        """These settings were chosen by the user, and change intensities."""
        active = self._colour_changes().items()
        return [name for name, value in active if value != getattr(type(self), name, None)]

    def _colour_changes(self) -> dict[str, Any]:
        return {name: value for name in _COLOUR_SETTINGS if (value := getattr(self, name, None))}

    @property
    def most_examples(self) -> int | None:
        """A --debug run takes at most this many examples of each set."""
        most = (
            _DEBUG_BATCHES * self.batch_size if self.debug_examples is None else self.debug_examples
        )
        return most if self.debug and most > 0 else None

    def reorient(self, images: Tensor, random: Random) -> Tensor:
        """Flip and turn each image at random, if the preset says that they have no up."""
        return images if self.has_up else random_orientation(images, random)

    def resolved(self, data: DataInfo) -> Self:
        """Return a copy in which the settings that were left to the data are filled in."""
        return self._with_architecture(data)._with_images(data)._without_colour()

    def _with_images(self, data: DataInfo) -> Self:
        usual = "measured" if data.levels and not self.asked_colour_changes else "photo"
        return self.replace(
            image_kind="measured" if data.levels else "picture",
            image_fit=data.fit,
            image_levels=data.levels or None,
            preset=self.preset or usual,
        )

    def _without_colour(self) -> Self:
        if self.varies_colour:
            return self
        if asked := self.asked_colour_changes:
            raise UserError(
                f"--preset {self.preset} changes no intensity. Leave out {flag(asked[0])}, or "
                f"give --preset {self.preset_with_colour}."
            )
        return self.replace(**{name: type(on)(0) for name, on in self._colour_changes().items()})

    def _with_architecture(self, data: DataInfo) -> Self:
        defaults = architecture(self).family.defaults(min(data.height, data.width))
        chosen = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        scaling = chosen.get("input_scaling", self.input_scaling)
        if data.channels not in (1, 3) and scaling not in (None, *OWN_SCALINGS):
            if not (general := for_any_channels(scaling)):
                raise UserError(
                    f"--input-scaling {scaling} takes 1 or 3 channels, not {data.channels}. "
                    "Choose three with --image-channels, or start from weights on Hugging Face."
                )
            chosen["input_scaling"] = general
        return self.replace(image_size=(data.height, data.width), **chosen)

    def total_steps(self, examples: int) -> int | None:
        """Return the run's length, or None if it is a time that has yet to be measured in steps."""
        if self.epochs:
            return max(1, math.ceil(round(self.epochs * examples / self.batch_size, 9)))
        return None if self.minutes else self.steps or DEFAULT_STEPS

    def make_schedule(self, examples: int) -> Schedule:
        return SCHEDULES[self.schedule]

    def make_optimizer(self) -> Optimizer:
        if self.optimizer in ("adam", "muon"):
            rule = Adam if self.optimizer == "adam" else Muon
            return rule(self.learning_rate, self.momentum, self.beta2, self.epsilon)
        if self.optimizer == "larc":
            return LARC(self.learning_rate, self.momentum)
        momentum = 0.0 if self.optimizer == "sgd" else self.momentum
        return SGD(self.learning_rate, momentum, nesterov=self.optimizer == "nesterov")


def architecture(config: Config) -> Architecture:
    options = config.options if is_dotted(config.model) else None
    return Architecture(**{name: getattr(config, name) for name in ARCHITECTURE}, options=options)
