"""`Trainer` is the base class of every method."""

from collections.abc import Mapping
from typing import Any, ClassVar, get_args

from ssl_trainers import models
from ssl_trainers.core.config.method import ARCHITECTURE, Config, architecture
from ssl_trainers.core.method.base import BaseTrainer, ConfigT
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.method.parts import Part, WeightDecay
from ssl_trainers.core.optimization.schedules import with_warmup
from ssl_trainers.core.training.job import Job
from ssl_trainers.core.training.loop import Loop
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluators.base import Evaluator, OwnMeasure
from ssl_trainers.evaluators.features import FeatureQuality
from ssl_trainers.models.catalog import Architecture
from ssl_trainers.utils.deferred import Tensor, keras
from ssl_trainers.utils.plug_ins import is_dotted


class Trainer(BaseTrainer[ConfigT]):
    """A method subclasses `Trainer[YourConfig]`, and writes `build_model` and `compute_losses`."""

    config_class: ClassVar[type[Config]] = Config
    data_spec_class: ClassVar[type[DataSpec[Any]]] = DataSpec
    needs_labels: ClassVar[bool] = False
    learns_features: ClassVar[bool] = True  # else `compare` refuses it
    has_one_backbone: ClassVar[bool] = True  # else only its `features` can be read
    own_layers: ClassVar[tuple[str, ...]] = ()  # what `feature_maps` adds; `embed` takes the first
    gains_by_cpu_bfloat16: ClassVar[bool] = False  # many operations are slower in it
    trial_settings: ClassVar[Mapping[str, Any]] = {}  # what else makes its networks tiny

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for base in vars(cls).get("__orig_bases__", ()):
            for argument in get_args(base):
                if isinstance(argument, type) and issubclass(argument, Config):
                    cls.config_class = argument

    @classmethod
    def data_spec(cls, config: ConfigT) -> DataSpec[ConfigT]:
        multiples = cls.side_multiple(config), cls.batch_multiple(config)
        return cls.data_spec_class(config, cls.needs_labels, *multiples)

    @classmethod
    def side_multiple(cls, config: ConfigT) -> int:
        """Return the number that must divide the sides of the images."""
        return 1

    @classmethod
    def batch_multiple(cls, config: ConfigT) -> int:
        """Return the number that must divide one tower's batch."""
        return 1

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
        inherited: dict[str, Any] = {name: stored.get(name) for name in names}
        gentle = Architecture(**inherited).family.fine_tuning
        return {**inherited, "image_interpolation": stored.get("image_interpolation"), **gentle}

    @classmethod
    def with_settings_from_data(cls, given: Mapping[str, Any], source: str) -> dict[str, Any]:
        """Add what follows from the training data's layout, such as the task, to those `given`."""
        return dict(given)

    def prefers_cpu_bfloat16(self) -> bool:
        """Say whether training is faster in bfloat16, on a processor that has it."""
        return self.gains_by_cpu_bfloat16 and architecture(self.config).family.gains_by_cpu_bfloat16

    def evaluators(self) -> list[Evaluator]:
        """List the ways in which a run is measured, during training and by `evaluate`."""
        return [OwnMeasure(), FeatureQuality()]

    def measure(self, batch: Batch) -> Mapping[str, Tensor]:
        """Compute the method's own metrics on held-out data, each with one value per example."""
        return {}

    def overall_figures(self, measured: Arrays) -> dict[str, float]:
        """Reduce what `measure` gave for a whole set. A video's row is the mean over its clips."""
        return {name: float(values.mean(dtype="float64")) for name, values in measured.items()}

    def outputs(self, batch: Batch) -> Mapping[str, Tensor]:
        """Return what `evaluate --outputs` keeps of each example. Images run from -1 to 1."""
        return self.measure(batch)

    def train_model(self, job: Job) -> Networks:
        """Train to the end of the job's run, from its newest checkpoint if it has one."""
        loop = Loop(self, job)
        loop.run()
        return loop.networks

    def build_backbone(self) -> Any:
        config, channels = self.config, self.data.channels
        self.backbone = models.backbone(architecture(config), channels, config=config)
        return self.backbone

    def map_shapes(self, height: int, width: int) -> dict[str, tuple[int, ...]]:
        """Return the shape of each of the backbone's outputs for one image, from first to last."""
        outputs = self.backbone(keras.Input((height, width, self.data.channels)))
        return {name: tuple(output.shape[1:]) for name, output in outputs.items()}

    def main_part(
        self, name: str, *networks: Any, decayed: tuple[str, ...] = ("*/kernel",)
    ) -> Part:
        """Declare a shared part that follows the config's optimizer, schedule and weight decay."""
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
