"""Jenni and Favaro, "Self-Supervised Feature Learning by Learning to Spot Artifacts", CVPR 2018.

Most cells of a frozen autoencoder's code are dropped, and repair blocks inside its decoder hide the
damage. The discriminator that still spots it is the feature extractor. With y = 1 for real:

    L_D = CE(y) + 0.1·BCE(mask)
    L_G = CE(1 − y) + 30·mean((x − x̃)² where the code was kept)
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.config.method import ARCHITECTURE, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part, in_scopes
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.losses import correct, cross_entropy, mean_squared_error, sigmoid_cross_entropy
from ssl_trainers.models.catalog import Architecture, BackboneName, InputScaling, ResNetVariant
from ssl_trainers.preprocess.damage import damage, enlarge
from ssl_trainers.preprocess.random import Random
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.pretext.autoencoder import ERROR_WEIGHT, ArtifactsRecipe, require_padded
from ssl_trainers.trainers.shared import last_layer
from ssl_trainers.utils.deferred import Tensor, keras, ops
from ssl_trainers.utils.errors import UserError

MASK_WEIGHT = 0.1
DROPOUT = 0.5
_FROZEN = {"encoder": "backbone", "decoder": "decoder"}  # and their names in an autoencoder's run
_FROM_INIT = "this setting for the autoencoder; a run given as --init supplies it"


class SpotArtifactsConfig(ArtifactsRecipe):
    batch_size: int = 16
    init: str | None = setting(None, "the run of an autoencoder, or another of spot-artifacts")
    keep_rate: float = setting(
        0.3, "share of the code's cells that are kept", at_least=0, at_most=1
    )
    head_units: int = setting(256, "units in the hidden layer of the real-or-fake head", at_least=1)
    autoencoder_model: BackboneName = setting("encoder5", _FROM_INIT)
    autoencoder_width: float = setting(1.0, _FROM_INIT, above=0)
    autoencoder_resnet_variant: ResNetVariant | None = setting(None, _FROM_INIT)
    autoencoder_halvings: int | None = setting(None, _FROM_INIT, at_least=1, at_most=10)
    autoencoder_vit_patch: int | None = setting(None, _FROM_INIT, at_least=1)
    autoencoder_input_scaling: InputScaling | None = setting(None, _FROM_INIT)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.init:
            raise UserError(
                "spot-artifacts needs a trained autoencoder. Run 'ssl-trainers train autoencoder' "
                "first, and give its run as --init."
            )

    @property
    def encoder(self) -> Architecture:
        return Architecture(**{name: getattr(self, f"autoencoder_{name}") for name in ARCHITECTURE})


class Pair(NamedTuple):
    real: Tensor  # decoder(φ), so that the autoencoder's own traces mark neither side
    fake: Tensor  # x̃
    kept: Tensor  # m: [B, h, w, 1]


class SpotArtifacts(Trainer[SpotArtifactsConfig]):
    """Spot the images whose code was damaged and repaired; needs an autoencoder as --init."""

    starts_from = "autoencoder"
    trial_settings: ClassVar[Mapping[str, Any]] = {"model": "dcgan", "head_units": 8}

    def __init__(self, config: SpotArtifactsConfig, data: DataInfo) -> None:
        super().__init__(config, data)
        self.cells = config.encoder.stride // architecture(config).stride
        if not self.cells:
            raise UserError(
                f"{config.model} ends on a coarser grid than the autoencoder's code, so it cannot "
                f"predict the mask. Give a --model of stride {config.encoder.stride} or less."
            )

    @classmethod
    def side_multiple(cls, config: SpotArtifactsConfig) -> int:
        require_padded(config)
        return config.encoder.stride

    @classmethod
    def inherited_settings(
        cls, stored: Mapping[str, Any], given: Mapping[str, Any]
    ) -> dict[str, Any]:
        if "autoencoder_model" in stored:
            kept = ["image_size", "head_units", *(f"autoencoder_{name}" for name in ARCHITECTURE)]
            return super().inherited_settings(stored, given) | {n: stored.get(n) for n in kept}
        encoder = {f"autoencoder_{name}": stored.get(name) for name in ARCHITECTURE}
        return encoder | {"image_size": stored.get("image_size")}

    def inherited_names(self, wanted: Sequence[str], stored: Collection[str]) -> dict[str, str]:
        if not any(in_scopes(name, ["encoder"]) for name in stored):
            paths = (name.split("/", 1) for name in wanted if in_scopes(name, _FROZEN))
            names = {f"{net}/{rest}": f"{_FROZEN[net]}/{rest}" for net, rest in paths}
        else:
            names = super().inherited_names(wanted, stored)
        loaded = [name for name in names if in_scopes(name, _FROZEN) and names[name] in stored]
        if len(loaded) < len(self.encoder.weights) + len(self.decoder.weights):
            raise UserError(
                f"--init {self.config.init} does not give a whole {self.config.autoencoder_model} "
                "autoencoder. Name a run of 'train autoencoder', and filter none of it out."
            )
        return names

    def chance_levels(self) -> dict[str, float]:
        return {"accuracy/discriminator": 0.5}

    def build_model(self) -> list[Part]:
        config, data, encoder = self.config, self.data, self.config.encoder
        self.encoder = models.backbone(encoder, data.channels, name="encoder")
        code = self._encode(keras.Input((data.height, data.width, data.channels))).shape[1:]
        self.decoder = models.decoder(code, encoder.stride, data.channels, encoder.width)
        maps = [code, *(stage.output.shape[1:] for stage in self.decoder.layers[:-2])]
        self.repairs = [models.repair_block(f"repair{n}", shape) for n, shape in enumerate(maps)]
        self.build_backbone()
        last_map = self.map_shapes(data.height, data.width)[last_layer(config)]
        self.mask_head = models.mask_head(last_map, self.cells)
        self.hidden, self.classifier = models.verdict_head(last_map, config.head_units)
        heads = self.mask_head, self.hidden, self.classifier
        return [
            self.main_part("discriminator", self.backbone, *heads),
            self.main_part("generator", *self.repairs),
            Part("autoencoder", [self.encoder, self.decoder], optimizer=None),
        ]

    def compute_losses(self, batch: Batch) -> Outcome:
        x = self.config.augment(batch.images, batch.random)
        pair = self.make_pair(x, batch.random, training=True)
        maps = self.backbone(ops.concatenate([pair.real, pair.fake]), training=True)
        last_map = maps[last_layer(self.config)]
        halves = ops.split(self.hidden(last_map, training=True), 2)
        logits = self.classifier(
            ops.concatenate([batch.random.dropout(h, DROPOUT) for h in halves])
        )
        y, masks = _targets(pair)
        pixels_kept = enlarge(pair.kept, x)

        spotted, fooled = cross_entropy(logits, y), cross_entropy(logits, 1 - y)
        located = MASK_WEIGHT * sigmoid_cross_entropy(self.mask_head(last_map), masks)
        error = ERROR_WEIGHT * mean_squared_error(pair.fake, x, pixels_kept, across_towers=True)
        shown = {"train": x, "autoencoder": pair.real, "generator": pair.fake}
        shown["drop_mask"] = 2 * pixels_kept - 1
        return Outcome(
            {"discriminator": spotted + located, "generator": fooled + error},
            {
                "losses/discriminator": spotted,
                "losses/drop_pred": located,
                "losses/generator": fooled,
                "losses/generator_mse": error,
                "accuracy/discriminator": ops.mean(correct(logits, y)),
            },
            {f"images/{name}": Montage(images, 2, 8) for name, images in shown.items()},
            maps,
        )

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        pair = self.make_pair(batch.images, batch.random, training=False)
        last_map = self.backbone(ops.concatenate([pair.real, pair.fake]))[last_layer(self.config)]
        hits = correct(self.classifier(self.hidden(last_map)), _targets(pair)[0])
        _, on_fakes = ops.split(self.mask_head(last_map), 2)
        located = ops.cast(ops.equal(on_fakes > 0, pair.kept > 0), "float32")
        return {
            "accuracy": ops.mean(ops.reshape(hits, (2, -1)), axis=0),
            "mask_accuracy": ops.mean(located, axis=(1, 2, 3)),
        }

    def make_pair(self, x: Tensor, random: Random, training: bool) -> Pair:
        code = self._encode(x)
        kept = ops.cast(random.coin(self.config.keep_rate, (*code.shape[1:3], 1)), "float32")
        *stages, to_image, squash = self.decoder.layers
        h = self.repairs[0]([damage(code, kept), kept], training=training)
        for stage, repair in zip(stages, self.repairs[1:], strict=True):
            h = stage(h)
            h = repair([h, enlarge(kept, h)], training=training)
        return Pair(self.decoder(code), squash(to_image(h)), kept)

    def _encode(self, x: Tensor) -> Tensor:
        return self.encoder(x)[self.config.encoder.layers[-1]]


def _targets(pair: Pair) -> tuple[np.ndarray, Tensor]:
    """Return the classes and the masks of the real images, then of the fakes."""
    y = np.repeat(np.array([1, 0], np.int32), pair.kept.shape[0])
    return y, ops.concatenate([ops.ones_like(pair.kept), pair.kept])
