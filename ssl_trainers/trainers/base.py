"""The base class of every method."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, get_args

from ssl_trainers import models
from ssl_trainers.core.config.method import ARCHITECTURE, Config, architecture
from ssl_trainers.core.config.own_data import own_data
from ssl_trainers.core.method.base import BaseTrainer, ConfigT
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.method.parts import Part, WeightDecay
from ssl_trainers.core.optimization.schedules import with_warmup
from ssl_trainers.core.training.job import Job
from ssl_trainers.core.training.loop import Loop
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sampling.draws import Sampler, batch_positions
from ssl_trainers.engines.base import Arrays
from ssl_trainers.models.catalog import DINOV2
from ssl_trainers.utils.deferred import Tensor, keras
from ssl_trainers.utils.files import PathLike
from ssl_trainers.utils.plug_ins import import_callable, is_dotted

# The methods' own rates would undo DINOv2's training within a few steps.
GENTLY = {"optimizer": "adam", "learning_rate": 2e-5, "momentum": 0.9, "weight_decay": 0.0}
_LEAST_DINOV2_SIDE = 112  # eight patches


class Trainer(BaseTrainer[ConfigT]):
    """A method: subclass `Trainer[YourConfig]`, and write `build_model` and `compute_losses`."""

    config_class: ClassVar[type[Config]] = Config
    needs_labels: ClassVar[bool] = False
    own_layers: ClassVar[tuple[str, ...]] = ()  # what `feature_maps` adds; `embed` takes the first
    gains_by_cpu_bfloat16: ClassVar[bool] = False  # many operations are slower in it
    trial_settings: ClassVar[Mapping[str, Any]] = {}  # what else makes its networks tiny

    backbone: Any = None  # what `transfer` and `embed` take from the run

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type) and issubclass(argument, Config):
                    cls.config_class = argument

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
