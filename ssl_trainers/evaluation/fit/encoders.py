"""The trained encoders that `fit` joins: where they come from, and which layers are read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ssl_trainers.core.config.method import ARCHITECTURE
from ssl_trainers.core.method.encoder import Encoder
from ssl_trainers.core.method.variables import named_layers, own_weights
from ssl_trainers.core.state.hub import WeightsUnavailable
from ssl_trainers.core.state.init_sources import open_init, stored_form
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays, Engine, Tensors
from ssl_trainers.models.catalog import FEATURES, Architecture
from ssl_trainers.trainers.supervised.fitted import Branch
from ssl_trainers.utils.console import log
from ssl_trainers.utils.deferred import Tensor, keras
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.keys import content_key
from ssl_trainers.utils.plug_ins import is_dotted

DEFAULT_ENCODERS = ("facebook/dinov2-small", "timm/resnet18.a1_in1k")
_SECONDARY_SIDE = 128  # The default ResNet adds as much at this size as it would cost at 224.
_SCOPE = "backbone"


@dataclass(frozen=True)
class TrainedBranch:
    branch: Branch
    weights: Arrays  # under the names of a run's backbone
    settings: dict[str, Any]  # those that its run stores; empty for downloaded weights

    @classmethod
    def open(cls, name: str, side: int | None = None) -> Self:
        source = open_init(origin := stored_form(name))
        names = [one for one in source.names if one.startswith(f"{_SCOPE}/")]
        if not (names and source.settings) or source.settings.get("frames"):
            raise UserError(f"--encoders {name} has no backbone for images. Name a run that has.")
        stored: dict[str, Any] = {key: source.settings.get(key) for key in ARCHITECTURE}
        stored |= {"options": source.settings["options"]} if is_dotted(stored["model"]) else {}
        family = Architecture(**stored).family
        if source.checkpoint:
            data = RunFolder(source.checkpoint.path.parents[1]).read().data
            branch = Branch(origin, stored, min(data.height, data.width), data.channels, [FEATURES])
            return cls(branch, source.read(names), dict(source.settings))
        # Middle layers know textures that the last, made for everyday objects, has given up.
        layers = list(family.layers[-3:])
        if family.layers[0] == "patches":
            depth = len(family.layers) - 1
            layers = [FEATURES, *(family.layers[depth * quarters // 4] for quarters in (2, 3, 4))]
        return cls(
            Branch(origin, stored, side or family.pretrained_side, 3, layers),
            source.read(names),
            {},
        )

    @classmethod
    def of_statistics(cls, images: ImageSet) -> Self:
        side, _, channels = images.example_shape
        return cls(Branch("channel statistics", None, side, channels, ["moments"]), {}, {})

    def changed(self, **fields: Any) -> Self:
        return replace(self, branch=replace(self.branch, **fields))

    def shrunk(self, size: float) -> Self:
        """Downloaded weights take smaller images. A run keeps the side that it was trained at."""
        return self if self.settings else self.changed(side=round(self.branch.side * size))

    @cached_property
    def encoder(self) -> Encoder:
        backbone = self.branch.build(_SCOPE)
        layers = [] if backbone is None else named_layers(backbone, _SCOPE)
        variables = {f"{path}/{v.name}": v for path, layer in layers for v in own_weights(layer)}

        def network(weights: Tensors, images: Tensor) -> Tensors:
            pairs = [(variable, weights[name]) for name, variable in variables.items()]
            with keras.StatelessScope(pairs, initialize_variables=False):
                return self.branch.features(backbone, images)

        is_ours = self.branch.architecture and not is_dotted(self.branch.architecture["model"])
        key = content_key(**asdict(self.branch) | {"origin": None}) if is_ours else None
        return Encoder(network, self.weights, self.branch.side**2, key)

    def features(self, engine: Engine, sets: Sequence[ImageSet]) -> Arrays:
        """Return each layer's features for all `sets`, one after the other."""
        parts = [self.encoder(engine, images) for images in sets]
        found = {
            layer: np.concatenate([part[layer] for part in parts]) for layer in self.branch.layers
        }
        if not all(np.isfinite(values).all() for values in found.values()):
            raise UserError(f"The features of {self.branch.origin} are not finite. Name another.")
        return found

    def weights_as(self, name: str) -> Arrays:
        return {name + key.removeprefix(_SCOPE): values for key, values in self.weights.items()}


def open_encoders(names: Sequence[str]) -> tuple[list[TrainedBranch], list[str]]:
    """Return the encoders, and warnings of default ones that could not be downloaded."""
    if names:
        return [TrainedBranch.open(name) for name in dict.fromkeys(names)], []
    encoders, warnings = [], []
    for name, side in zip(DEFAULT_ENCODERS, (None, _SECONDARY_SIDE), strict=True):
        try:
            encoders.append(TrainedBranch.open(name, side))
        except WeightsUnavailable:
            warnings.append(
                f"{name} cannot be fetched from Hugging Face, so fit goes on without it."
            )
            log.warning(warnings[-1])
    return encoders, warnings


def licence_of(origin: str) -> str | None:
    """Return what a downloaded model's card states, and None for files on this machine."""
    from huggingface_hub import ModelCard

    if origin.startswith("/"):
        return None
    with suppress(Exception):  # The hub's own errors, and those of whichever HTTP client it uses.
        if licence := ModelCard.load(origin).data.license:
            return str(licence)
    return f"see https://huggingface.co/{origin}"
