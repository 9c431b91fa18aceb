"""`BaseTrainer` is what the training loop asks of a method. The public `Trainer` extends it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from ssl_trainers.core.config.method import Config
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.parts import Part, Phase
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.engines.base import Arrays, Tensors
from ssl_trainers.utils.deferred import Tensor

ConfigT = TypeVar("ConfigT", bound=Config)


class BaseTrainer(ABC, Generic[ConfigT]):
    starts_from: ClassVar[str | None] = None  # the method whose run --init must name
    weighs_groups: ClassVar[bool] = False  # see `group_weight`

    backbone: Any = None  # what `transfer` and `embed` take from the run

    def __init__(self, config: ConfigT, data: DataInfo) -> None:
        """This runs before any engine starts, so refuse settings that cannot work here."""
        self.config = config
        self.data = data

    @abstractmethod
    def build_model(self) -> Sequence[Part]:
        """Create the networks, and declare the parts that they form."""

    @abstractmethod
    def compute_losses(self, batch: Batch) -> Outcome:
        """Return a loss for each part of the phase, as a mean over one tower's examples."""

    def phases(self, parts: Sequence[Part]) -> Sequence[Phase]:
        """By default one forward pass updates all parts, from the same weights."""
        return [Phase("train", tuple(part.name for part in parts if part.optimizer))]

    def group_weight(self, held_out: Tensors, own: Tensors) -> Tensor:
        """With `weighs_groups`, weigh a pass by its own gradients and those of the first pass.

        The weights are then scaled so that their magnitudes add up to one.
        """
        raise NotImplementedError

    def precomputation(self) -> tuple[Callable[[Batch], Mapping[str, Tensor]], object] | None:
        """Return a function of frozen networks, and the settings that it depends on.

        It is run once on each image, and steps get its results as annotations, with no images.
        """
        return None

    def inherited_names(self, wanted: Sequence[str], stored: Collection[str]) -> dict[str, str]:
        """Map each variable that is to be loaded to its name among those of --init."""
        return {name: name for name in wanted if name in stored}

    def starting_weights(self, fresh: Arrays, loaded: Arrays) -> Arrays:
        """Return what replaces some of a new run's `fresh` weights, given those of --init."""
        return loaded

    def chance_levels(self) -> Mapping[str, float]:
        """Map the tags of accuracies on the pretext task to what guessing would score."""
        return {}

    def own_warnings(self, means: Mapping[str, float]) -> dict[str, str]:
        """Return warnings by kind, given each scalar's mean over the later half of the steps."""
        return {}

    def test_view(self, images: Tensor) -> Tensor:
        """Return what the backbone sees of whole examples, outside training."""
        return images

    def feature_maps(self, images: Tensor) -> Mapping[str, Tensor]:
        """Return the backbone's outputs, as `transfer` and `embed` take them."""
        return self.backbone(self.test_view(images))
