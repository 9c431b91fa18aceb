"""A trained branch is a frozen encoder with its weights, which gives features or maps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ssl_trainers.core.config.method import ARCHITECTURE
from ssl_trainers.core.method.batch import with_prefix
from ssl_trainers.core.method.encoder import Encoder
from ssl_trainers.core.method.networks import building
from ssl_trainers.core.method.variables import named_layers, own_weights
from ssl_trainers.core.state.init_sources import open_init, stored_form
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays, Engine, Tensors
from ssl_trainers.models.backbones.onnx_encoder import OnnxEncoder
from ssl_trainers.models.catalog import FEATURES, Architecture
from ssl_trainers.tasks.masks.pixels import joined_layers
from ssl_trainers.trainers.supervised.fitted import Branch
from ssl_trainers.utils.deferred import Tensor, keras
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.plug_ins import is_dotted

_SCOPE = "backbone"


@dataclass(frozen=True)
class TrainedBranch:
    branch: Branch
    weights: Arrays  # under the names of a run's backbone
    settings: dict[str, Any]  # those that its run stores; empty for weights of any side
    precision: str | None = None  # by default float32

    @classmethod
    def open(cls, name: str, side: int | None = None) -> Self:
        source = open_init(origin := stored_form(name))
        names = [one for one in source.names if one.startswith(f"{_SCOPE}/")]
        if not (names and source.settings) or source.settings.get("frames"):
            raise UserError(f"--encoders {name} has no backbone for images. Name a run that has.")
        stored = stored_architecture(source.settings)
        family = Architecture(**stored).family
        if source.checkpoint:
            data = RunFolder(source.checkpoint.path.parents[1]).read().data
            branch = Branch(origin, stored, min(data.height, data.width), data.channels, [FEATURES])
            return cls(branch, source.read(names), dict(source.settings))
        if isinstance(family, OnnxEncoder):
            channels, (height, width) = len(family.facts.gains), family.facts.size
            branch = Branch(origin, stored, max(height, width), channels, [FEATURES])
            return cls(branch, source.read(names), dict(source.settings))
        # Middle layers know textures that the last, made for everyday objects, has given up.
        layers = list(family.layers[-3:])
        if family.layers[0] == "patches":
            depth = len(family.layers) - 1
            blocks = (family.layers[depth * quarters // 4] for quarters in (2, 3, 4))
            layers = [FEATURES, *dict.fromkeys(blocks)]
        branch = Branch(origin, stored, side or family.pretrained_side, source.channels, layers)
        if source.settings["image_interpolation"] != "bicubic":
            branch = replace(branch, interpolation="bilinear")
        return cls(branch, source.read(names), {})

    @classmethod
    def within(cls, branch: Branch, name: str, weights: Arrays, precision: str | None) -> Self:
        """Take the branch `name` out of the `weights` of a run of `fit`."""
        own = {
            f"{_SCOPE}/{key}": values for key, values in with_prefix(f"{name}/", weights).items()
        }
        return cls(branch, own, {}, precision)

    @classmethod
    def of_statistics(cls, images: ImageSet) -> Self:
        side, _, channels = images.example_shape
        return cls(Branch("channel statistics", None, side, channels, ["moments"]), {}, {})

    @classmethod
    def of_the_image(cls, images: ImageSet) -> Self:
        return cls(Branch("the image", None, None, images.example_shape[-1], ["pixels"]), {}, {})

    def for_masks(self, size: Size) -> Self:
        """Read maps of each resolution, in place of the features."""
        if Architecture(**self.branch.architecture or {}).family.is_opaque:
            raise UserError(f"{self.branch.origin} gives no maps, which masks need. Name another.")
        network, side = self.branch.build(_SCOPE), self.branch.side
        maps = network(keras.Input((*((side, side) if side else size), self.branch.channels)))
        return self.changed(layers=joined_layers({name: x.shape[1:] for name, x in maps.items()}))

    def changed(self, **fields: Any) -> Self:
        return replace(self, branch=replace(self.branch, **fields))

    def with_details(self, has_up: bool) -> Self:
        """Also read each map's deviation, which a small thing moves more than it moves the mean.

        A second view, mirrored or turned by half, averages some of the features' noise away.
        """
        maps = [layer for layer in self.branch.layers if layer != FEATURES]
        return self.changed(deviations=maps or None, flips=[2] if has_up else [1, 2])

    def at_its_full_size(self) -> Self:
        """Downloaded weights get the side that they were trained at."""
        family = Architecture(**self.branch.architecture or {}).family
        return self if self.settings else self.changed(side=family.pretrained_side)

    def shrunk(self, size: float) -> Self:
        """Downloaded weights take smaller images. A run keeps the side that it was trained at."""
        if self.settings or size == 1:
            return self
        patch = Architecture(**self.branch.architecture or {}).family.patch_multiple
        return self.changed(side=patch * round((self.branch.side or 0) * size / patch))

    @cached_property
    def encoder(self) -> Encoder:
        is_ours = self.branch.architecture and not is_dotted(self.branch.architecture["model"])
        arithmetic = asdict(self.branch) | {"origin": None, "precision": self.precision}
        key = content_key(**arithmetic) if is_ours else None
        return replace(self.encoder_of(self.branch.features), cache_key=key)

    def encoder_of(self, outputs: Callable[[Any, Tensor], Tensors], side: int = 0) -> Encoder:
        """`outputs` takes the backbone and images, whose `side` counts if the branch has none."""
        with building(0, self.precision or "float32"):
            backbone = self.branch.build(_SCOPE)
        layers = [] if backbone is None else named_layers(backbone, _SCOPE)
        variables = {f"{path}/{v.name}": v for path, layer in layers for v in own_weights(layer)}

        def network(weights: Tensors, images: Tensor) -> Tensors:
            pairs = [(variable, weights[name]) for name, variable in variables.items()]
            with keras.StatelessScope(pairs, initialize_variables=False):
                return outputs(backbone, images)

        return Encoder(network, self.weights, (self.branch.side or side) ** 2)

    def features(self, engine: Engine, sets: Sequence[ImageSet]) -> Arrays:
        """Return each layer's features for all `sets`, one after the other."""
        parts = [self.encoder(engine, images) for images in sets]
        found = {
            layer: np.concatenate([part[layer] for part in parts]) for layer in self.branch.blocks
        }
        if not all(np.isfinite(values).all() for values in found.values()):
            raise UserError(f"The features of {self.branch.origin} are not finite. Name another.")
        return found

    def weights_as(self, name: str) -> Arrays:
        return {name + key.removeprefix(_SCOPE): values for key, values in self.weights.items()}


def stored_architecture(settings: Mapping[str, Any]) -> dict[str, Any]:
    stored = {key: settings.get(key) for key in ARCHITECTURE}
    return stored | ({"options": settings["options"]} if is_dotted(stored["model"]) else {})


def stored_branches(branches: Mapping[str, TrainedBranch]) -> tuple[dict[str, Any], Arrays]:
    """Return the settings and the weights that a run stores of its branches."""
    weights = {k: v for name, one in branches.items() for k, v in one.weights_as(name).items()}
    return {"branches": {name: asdict(one.branch) for name, one in branches.items()}}, weights
