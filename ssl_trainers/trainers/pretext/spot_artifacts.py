"""Jenni and Favaro, "Self-Supervised Feature Learning by Learning to Spot Artifacts", CVPR 2018.

Most cells of a frozen autoencoder's code are dropped, and repair blocks inside its decoder hide the
damage. The discriminator that still spots it is the feature extractor. With y = 1 for real:

    L_D = CE(y) + w·BCE(mask)
    L_G = CE(1 − y) + 30·mean((x − x̃)² where the code was kept)

The paper blurs the dropped cells, which a short run spots by the blur alone. By default they take
the code of the turned image instead, which is as sharp, and can only be told by what it shows.
The default repair hides the mask too, with −L_D in place of CE(1 − y).
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.config.method import ARCHITECTURE, architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part, in_scopes
from ssl_trainers.core.optimization.optimizers import Adam
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.losses import correct, cross_entropy, mean_squared_error, sigmoid_cross_entropy
from ssl_trainers.models.catalog import Architecture, BackboneName, InputScaling, ResNetVariant
from ssl_trainers.preprocess.damage import (
    away_from_seams,
    damage,
    enlarge,
    local_mean,
    quadrant_mask,
    turned,
)
from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.pretext.autoencoder import (
    ERROR_WEIGHT,
    ArtifactsRecipe,
    DecoderName,
    build_decoder,
    require_padded,
)
from ssl_trainers.trainers.shared import last_layer
from ssl_trainers.utils.deferred import Tensor, keras, ops
from ssl_trainers.utils.errors import UserError

DROPOUT = 0.5
REPAIR_RATE = 0.05  # of the discriminator's, with --repair seams
_FROZEN = {"encoder": "backbone", "decoder": "decoder"}  # and their names in an autoencoder's run
_OF_AUTOENCODER = (*ARCHITECTURE, "decoder")
_FROM_INIT = "this setting for the autoencoder; a run given as --init supplies it"


class SpotArtifactsConfig(ArtifactsRecipe):
    batch_size: int = 48
    init: str | None = setting(None, "the run of an autoencoder, or another of spot-artifacts")
    keep_rate: float = setting(
        0.3, "share of the code's cells that are kept", at_least=0, at_most=1
    )
    damage: Literal["turn", "mean"] | None = setting(
        None, "what fills dropped cells; by default turn, but mean for images that have no up"
    )
    repair: Literal["seams", "paper"] = setting(
        "seams", "repair the code on both sides of its seams, or dropped cells at every stage"
    )
    pairs: bool = setting(False, "show each image both real and fake, else as one of them")
    head: Literal["conv", "dense"] = setting(
        "conv", "the hidden layers: convolutions before both outputs, or dense before real-or-fake"
    )
    head_units: int = setting(
        128, "units in each hidden layer; given alone, it means --head dense", at_least=1
    )
    mask_weight: float = setting(5.0, "the weight of the mask's loss", at_least=0)
    autoencoder_model: BackboneName = setting("encoder5", _FROM_INIT)
    autoencoder_decoder: DecoderName = setting("subpixel", _FROM_INIT)
    autoencoder_width: float = setting(1.0, _FROM_INIT, above=0)
    autoencoder_resnet_variant: ResNetVariant | None = setting(None, _FROM_INIT)
    autoencoder_halvings: int | None = setting(None, _FROM_INIT, at_least=1, at_most=10)
    autoencoder_vit_patch: int | None = setting(None, _FROM_INIT, at_least=1)
    autoencoder_model_args: dict[str, Any] | None = setting(None, _FROM_INIT)
    autoencoder_input_scaling: InputScaling | None = setting(None, _FROM_INIT)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.init:
            raise UserError(
                "spot-artifacts needs a trained autoencoder. Run 'ssl-trainers train autoencoder "
                "--width 0.25' first, and give its run as --init."
            )

    @property
    def damage_kind(self) -> str:
        return self.damage or ("turn" if self.has_up else "mean")

    @property
    def real_share(self) -> float:
        return 0.5 if self.pairs else 0.25

    @property
    def encoder(self) -> Architecture:
        return Architecture(**{name: getattr(self, f"autoencoder_{name}") for name in ARCHITECTURE})


class Examples(NamedTuple):
    images: Tensor  # Real ones are decoded too, so that the autoencoder's traces mark neither side.
    y: Tensor
    kept: Tensor  # m: [B, h, w, 1]


class SpotArtifacts(Trainer[SpotArtifactsConfig]):
    """Spot the images whose code was damaged and repaired; needs an autoencoder as --init."""

    starts_from = "autoencoder"
    gains_by_cpu_bfloat16 = True
    trial_settings: ClassVar[Mapping[str, Any]] = {
        "model": "dcgan",
        "head": "conv",
        "head_units": 8,
    }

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
            kept = ["image_size", "repair", "head", "head_units"]
            kept += [f"autoencoder_{name}" for name in _OF_AUTOENCODER]
            return super().inherited_settings(stored, given) | {n: stored.get(n) for n in kept}
        encoder = {f"autoencoder_{n}": stored[n] for n in _OF_AUTOENCODER if n in stored}
        return encoder | {"image_size": stored.get("image_size")}

    @classmethod
    def with_settings_from_data(cls, given: Mapping[str, Any], source: str) -> dict[str, Any]:
        """The thousands of units that suit the paper's head would be far too many filters."""
        return {"head": "dense", **given} if "head_units" in given else dict(given)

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
        return {"accuracy/discriminator": 1 - self.config.real_share}

    def build_model(self) -> list[Part]:
        config, data, encoder = self.config, self.data, self.config.encoder
        self.encoder = models.backbone(encoder, data.channels, name="encoder")
        code = self._encode(keras.Input((data.height, data.width, data.channels))).shape[1:]
        sizes = code, encoder.stride, data.channels, encoder.width
        self.decoder = build_decoder(config.autoencoder_decoder, *sizes)
        maps = [code, *(stage.output.shape[1:] for stage in self.decoder.layers[:-2])]
        if config.repair == "paper":
            self.repairs = [models.repair_block(f"repair{n}", m) for n, m in enumerate(maps)]
            generator = self.main_part("generator", *self.repairs)
        else:  # Stray changes would be artifacts of their own, so it starts idle and learns slowly.
            self.repairs = [models.repair_block("repair0", code, starts_idle=True)]
            gentle = Adam(REPAIR_RATE * config.learning_rate)
            generator = replace(self.main_part("generator", *self.repairs), optimizer=gentle)
        self.build_backbone()
        read = self.map_shapes(data.height, data.width)[last_layer(config)]
        if config.head == "dense":
            self.hidden, self.classifier = models.verdict_head(read, config.head_units)
        else:
            self.hidden, self.classifier = models.shared_head(read, config.head_units)
            read = self.hidden.output_shape[1:]
        self.mask_head = models.mask_head(read, self.cells)
        heads = self.mask_head, self.hidden, self.classifier
        return [
            self.main_part("discriminator", self.backbone, *heads),
            generator,
            Part("autoencoder", [self.encoder, self.decoder], optimizer=None),
        ]

    def compute_losses(self, batch: Batch) -> Outcome:
        config = self.config
        x = config.augment(batch.images, batch.random)
        seen = self.examples(x, batch.random, config.pairs, training=True)
        is_zero_sum = config.repair == "seams"
        # Reversing the gradient lets both networks share one backward pass through the backbone.
        images = 2 * ops.stop_gradient(seen.images) - seen.images if is_zero_sum else seen.images
        maps = self.backbone(images, training=True)
        logits, mask_logits = self.judge(maps[last_layer(config)], batch.random)
        fake, kept = seen.images[-x.shape[0] :], seen.kept[-x.shape[0] :]
        pixels_kept = enlarge(kept, x)

        spotted, fooled = cross_entropy(logits, seen.y), cross_entropy(logits, 1 - seen.y)
        located = config.mask_weight * sigmoid_cross_entropy(mask_logits, seen.kept)
        error = ERROR_WEIGHT * mean_squared_error(fake, x, pixels_kept, across_towers=True)
        shown = {"train": x, "generator": fake, "drop_mask": 2 * pixels_kept - 1}
        if config.pairs:
            shown["autoencoder"] = seen.images[: x.shape[0]]
        total = spotted + located
        return Outcome(
            {"discriminator": total, "generator": (total if is_zero_sum else fooled) + error},
            {
                "losses/discriminator": spotted,
                "losses/drop_pred": located,
                "losses/generator": fooled,
                "losses/generator_mse": error,
                "accuracy/discriminator": ops.mean(correct(logits, seen.y)),
            },
            {f"images/{name}": Montage(images, 2, 8) for name, images in shown.items()},
            maps,
        )

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        seen, real = self.examples(batch.images, batch.random, pairs=True), self.config.real_share
        logits, mask_logits = self.judge(self.backbone(seen.images)[last_layer(self.config)])
        # Half of these images are real, whatever the share was in training.
        hits = correct(logits - np.log([1 - real, real], dtype=np.float32), seen.y)
        _, located = ops.split(ops.cast(ops.equal(mask_logits > 0, seen.kept > 0), "float32"), 2)
        return {
            "accuracy": ops.mean(ops.reshape(hits, (2, -1)), axis=0),
            "mask_accuracy": ops.mean(located, axis=(1, 2, 3)),
        }

    def judge(self, last_map: Tensor, training: Random | None = None) -> tuple[Tensor, Tensor]:
        """Return the logits of fake and real, and those of the mask. Training gives its draws."""
        hidden = self.hidden(last_map, training=training is not None)
        if self.config.head == "conv":
            return self.classifier(hidden), self.mask_head(hidden)
        if training:
            batches = ops.split(hidden, 2) if self.config.pairs else [hidden]
            hidden = ops.concatenate([training.dropout(h, DROPOUT) for h in batches])
        return self.classifier(hidden), self.mask_head(last_map)

    def examples(self, x: Tensor, random: Random, pairs: bool, training: bool = False) -> Examples:
        """Make each image real or fake, or with `pairs` all real and then all fake."""
        code, rate = self._encode(x), self.config.keep_rate
        if self.config.damage_kind == "turn":
            kept = quadrant_mask(random, rate, code.shape[1:3])
            filling = self._encode(turned(x, random))
        else:
            kept = ops.cast(random.coin(rate, (*code.shape[1:3], 1)), "float32")
            filling = local_mean(code)
        if not pairs:  # With every cell kept, the repairs change nothing.
            is_real = random.coin(self.config.real_share)
            kept = choose(is_real, ops.ones_like(kept), kept)
            fake = self._repaired(damage(code, kept, filling), kept, training)
            return Examples(fake, ops.cast(is_real, "int32"), kept)
        fake = self._repaired(damage(code, kept, filling), kept, training)
        return Examples(
            ops.concatenate([self.decoder(code), fake]),
            np.repeat(np.array([1, 0], np.int32), x.shape[0]),
            ops.concatenate([ops.ones_like(kept), kept]),
        )

    def _repaired(self, h: Tensor, kept: Tensor, training: bool) -> Tensor:
        # A repair that knew the dropped side of a seam would give it away by its own traces.
        spared = away_from_seams(kept) if self.config.repair == "seams" else kept
        for layer, repair in zip_longest(self.decoder.layers, self.repairs):
            h = layer(repair([h, enlarge(spared, h)], training=training) if repair else h)
        return h

    def _encode(self, x: Tensor) -> Tensor:
        return self.encoder(x)[self.config.encoder.layers[-1]]
