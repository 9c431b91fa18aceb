"""The base class of every method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar, get_args

from ssl_trainers import models
from ssl_trainers.core.config.method import ARCHITECTURE, Config, architecture
from ssl_trainers.core.config.own_data import own_data
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.method.parts import Part, Phase, WeightDecay
from ssl_trainers.core.optimization.schedules import with_warmup
from ssl_trainers.core.training.loop import Job, Loop
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sampling.draws import Sampler, batch_positions
from ssl_trainers.engines.base import Arrays, Tensors
from ssl_trainers.models.catalog import DINOV2
from ssl_trainers.utils.deferred import Tensor, keras
from ssl_trainers.utils.files import PathLike
from ssl_trainers.utils.plug_ins import import_callable, is_dotted

ConfigT = TypeVar("ConfigT", bound=Config)
# The methods' own rates would undo DINOv2's training within a few steps.
GENTLY = {"optimizer": "adam", "learning_rate": 2e-5, "momentum": 0.9, "weight_decay": 0.0}
_LEAST_DINOV2_SIDE = 112  # eight patches


class Trainer(ABC, Generic[ConfigT]):
    """A method: subclass `Trainer[YourConfig]`, and write `build_model` and `compute_losses`."""

    config_class: ClassVar[type[Config]] = Config
    needs_labels: ClassVar[bool] = False
    starts_from: ClassVar[str | None] = None  # the method whose run --init must name
    own_layers: ClassVar[tuple[str, ...]] = ()  # what `feature_maps` adds; `embed` takes the first
    weighs_groups: ClassVar[bool] = False  # see `group_weight`
    gains_by_cpu_bfloat16: ClassVar[bool] = False  # many operations are slower in it
    trial_settings: ClassVar[Mapping[str, Any]] = {}  # what else makes its networks tiny

    backbone: Any = None  # what `transfer` and `embed` take from the run

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type) and issubclass(argument, Config):
                    cls.config_class = argument

    def __init__(self, config: ConfigT, data: DataInfo) -> None:
        """Runs before any engine starts: the place to refuse settings that cannot work."""
        self.config = config
        self.data = data

    @classmethod
    def side_multiple(cls, config: ConfigT) -> int:
        """What the sides of the images must be divisible by."""
        return 1

    @classmethod
    def default_side(cls, config: ConfigT, typical: int) -> int:
        """The side to train at without --image-size, for images of about this one."""
        multiple = cls.side_multiple(config)
        least = _LEAST_DINOV2_SIDE if config.model in DINOV2 else architecture(config).least_side
        return math.ceil(max(typical, least) / multiple) * multiple

    @classmethod
    def inherited_settings(
        cls, stored: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Weights from --init bring their architecture, unless another model is named."""
        model = stored["model"]
        # Not so between images and videos.
        is_usable = cls.config_class.fields()["model"].accepts(model)
        if not is_usable or given.get("model", model) != model:
            return {}
        names = [*ARCHITECTURE, *(["options"] if is_dotted(model) else [])]
        return {name: stored.get(name) for name in names} | (GENTLY if model in DINOV2 else {})

    def inherited_names(self, wanted: Sequence[str], stored: Collection[str]) -> dict[str, str]:
        """For each variable that is to be loaded, its name among those of --init."""
        return {name: name for name in wanted if name in stored}

    def starting_weights(self, fresh: Arrays, loaded: Arrays) -> Arrays:
        """What replaces some of the `fresh` weights of a new run, given those of --init."""
        return loaded

    @classmethod
    def batch_multiple(cls, config: ConfigT) -> int:
        """What one tower's batch must be divisible by."""
        return 1

    @classmethod
    def open_data(
        cls, config: ConfigT, source: PathLike, like: DataInfo | None, **options: Any
    ) -> ImageSet:
        """In the shape of `like`, if there is one. `options` are `image_root` and `cache_gb`."""
        source, options["reading"] = own_data(source, config), config.reading
        if like:
            return open_images(source, (like.height, like.width), channels=like.channels, **options)
        return open_images(
            source, config.size, choose_side=partial(cls.default_side, config), **options
        )

    @classmethod
    def select_examples(cls, config: ConfigT, images: ImageSet) -> ImageSet:
        return images.labelled() if cls.needs_labels else images.each_tile()

    @classmethod
    def held_out_examples(cls, config: ConfigT, images: ImageSet) -> ImageSet | None:
        """What `select_examples` sets aside for validation."""
        return None

    def sampler(self, images: ImageSet) -> Sampler:
        """By default, batches are cut from an endless series of shuffled passes."""
        return partial(batch_positions, len(images), self.config.batch_size, self.config.seed)

    @abstractmethod
    def build_model(self) -> Sequence[Part]:
        """Create the networks, and declare the parts that they form."""

    @abstractmethod
    def compute_losses(self, batch: Batch) -> Outcome:
        """From one tower's batch, a loss for each part of the phase: a mean over the examples."""

    def phases(self, parts: Sequence[Part]) -> Sequence[Phase]:
        """By default one forward pass updates all parts, from the same weights."""
        return [Phase("train", tuple(part.name for part in parts if part.optimizer))]

    def group_weight(self, held_out: Tensors, own: Tensors) -> Tensor:
        """With `weighs_groups`, each pass but the first counts by this, from its gradients and the
        first's. The weights are scaled so that their magnitudes add up to one.
        """
        raise NotImplementedError

    def precomputation(self) -> tuple[Callable[[Batch], Mapping[str, Tensor]], object] | None:
        """A function of frozen networks, and the method's settings that it depends on.

        It is run once on each image, and steps get its results as annotations, with no images.
        """
        return None

    def chance_levels(self) -> Mapping[str, float]:
        """By tag, what guessing would score on the pretext task, where solving it scores one."""
        return {}

    def own_warnings(self, means: Mapping[str, float]) -> dict[str, str]:
        """By their kind, from the logged scalars' means over the later half of the steps so far."""
        return {}

    def measure(self, batch: Batch) -> Mapping[str, Tensor]:
        """The method's own figures for held-out data, each with one value per example."""
        return {}

    def measured_examples(self, images: ImageSet) -> ImageSet:
        return images.labelled_like(self.data.classes) if self.needs_labels else images.each_tile()

    def overall_figures(self, measured: Arrays) -> dict[str, float]:
        """From what `measure` gave for a whole set. A video's row is the mean over its clips."""
        return {name: float(values.mean(dtype="float64")) for name, values in measured.items()}

    def outputs(self, batch: Batch) -> Mapping[str, Tensor]:
        """What `evaluate --outputs` keeps of each example. Images run from -1 to 1."""
        return self.measure(batch)

    def feature_maps(self, images: Tensor) -> Mapping[str, Tensor]:
        """The backbone's outputs, as `transfer` and `embed` take them."""
        return self.backbone(images)

    def train_model(self, job: Job) -> Networks:
        """Train to the end of the job's run, from its newest checkpoint if it has one."""
        loop = Loop(self, job)
        loop.run()
        return loop.networks

    def build_backbone(self) -> Any:
        config, channels = self.config, self.data.channels
        own = import_callable(config.model, "--model")(config) if is_dotted(config.model) else None
        self.backbone = models.backbone(architecture(config), channels, own=own)
        return self.backbone

    def map_shapes(self, height: int, width: int) -> dict[str, tuple[int, ...]]:
        """The shape of each of the backbone's outputs for one image, from first to last."""
        outputs = self.backbone(keras.Input((height, width, self.data.channels)))
        return {name: tuple(output.shape[1:]) for name, output in outputs.items()}

    def main_part(
        self, name: str, *networks: Any, decayed: tuple[str, ...] = ("*/kernel",)
    ) -> Part:
        """A shared part that follows the config's optimizer, schedule and weight decay."""
        config = self.config
        return Part(
            name,
            networks,
            config.make_optimizer(),
            with_warmup(config.make_schedule(self.data.count), config.warmup),
            WeightDecay(config.weight_decay, config.decay_kind, config.decay_filter or decayed),
            {"*/bias": config.bias_gradient},
            average=config.average_weights,
        )
