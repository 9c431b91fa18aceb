"""Jenni, Jin and Favaro, "Steering Self-Supervised Feature Learning Beyond Local Pixel
Statistics", CVPR 2020.

A classifier C names the transformation of an image: none, limited context inpainting (LCI), a
rotation or a warp. Each keeps local statistics and changes global ones. The inpainter F fills a
patch from its border alone, against a patch discriminator D and against C.
"""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.config.method import Config
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Montage, Outcome
from ssl_trainers.core.method.parts import Part
from ssl_trainers.core.optimization.optimizers import Adam
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.losses import correct, cross_entropy, mean_squared_error
from ssl_trainers.losses.adversarial import discriminator_losses, generator_loss
from ssl_trainers.preprocess.augment import random_crop, random_mirror
from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.preprocess.resample import crop, paste
from ssl_trainers.preprocess.transformations import (
    border_mask,
    erase_centre,
    quarter_turn,
    random_warp,
    tilt_and_crop,
)
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.shared import (
    discriminator_scalars,
    last_layer,
    require_up,
    standard_head,
)
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError

RECONSTRUCTION_WEIGHT = 50.0
MAX_TILT = 0.07 * math.pi


class LCIConfig(Config):
    batch_size: int = 16
    learning_rate: float = 2e-3
    warmup: float = 0.03
    beta2: float = 0.99
    weight_decay: float = 1e-4
    batch_norm: Literal["global", "tower"] = "tower"
    inpainting: bool = setting(True, "the class of inpainted images, with F and D")
    rotations: bool = setting(True, "the three classes of turned images")
    warp: bool = setting(True, "the class of warped images")
    inpainter_width: float = setting(0.25, "multiplies the channels of F and D", above=0)
    inpainter_rate: float = setting(2e-4, "F's constant learning rate", above=0)
    discriminator_rate: float = setting(8e-4, "D's constant learning rate", above=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.inpainting or self.rotations or self.warp):
            raise UserError("lci needs one of --inpainting, --rotations and --warp left on.")
        if self.rotations:
            require_up(self, "Give --no-rotations.")


class Geometry(NamedTuple):
    """The sides are in pixels. For images of 96 they are the paper's 80, 64, 48 and 3."""

    canvas: int
    crop: int
    patch: int
    border: int

    @classmethod
    def of(cls, side: int) -> "Geometry":
        patch = 8 * max(1, (side + 7) // 16)  # F halves it three times
        return cls(round(side * 5 / 6), round(side * 2 / 3), patch, max(1, round(patch / 16)))

    def random_corners(self, random: Random, side: int) -> Tensor:
        """Draw corners [B, 2] of a square on the canvas, a pixel clear of its edge if possible."""
        slack = self.canvas - side
        margin = int(slack >= 2)
        return random.integers(margin, slack - margin, (2,))


class Inpainting(NamedTuple):
    patch: Tensor  # P
    erased: Tensor  # P̃
    copied: Tensor  # F(P)
    filled: Tensor  # F(P̃)
    x_ae: Tensor
    x_lci: Tensor


class LCI(Trainer[LCIConfig]):
    """Tell inpainted, turned and warped images from untouched ones."""

    trial_settings: ClassVar[Mapping[str, Any]] = {"inpainter_width": 0.05}

    def __init__(self, config: LCIConfig, data: DataInfo) -> None:
        super().__init__(config, data)
        self.geometry = Geometry.of(min(data.height, data.width))
        if self.geometry.patch >= self.geometry.canvas:
            raise UserError("lci needs room around its patch. Give an --image-size of 12 or more.")
        wanted = {"lci": config.inpainting, "rot": config.rotations, "warp": config.warp}
        kinds = "real", "lci", "rot", "rot", "rot", "warp"
        self.classes = [kind for kind in kinds if wanted.get(kind, True)]

    @classmethod
    def batch_multiple(cls, config: LCIConfig) -> int:
        return 2 if config.inpainting else 1  # D judges pairs

    def chance_levels(self) -> dict[str, float]:
        return {"accuracy/train_accuracy": 1 / len(self.classes)}

    def build_model(self) -> list[Part]:
        config, (_, side, patch, _) = self.config, self.geometry
        self.build_backbone()
        self.head = standard_head(self, "lci_head", (side, side), len(self.classes))
        decayed = "*/kernel", "*/bias"
        parts = [self.main_part("classifier", self.backbone, self.head, decayed=decayed)]
        if config.inpainting:
            shape = patch, self.data.channels, config.inpainter_width
            self.F, self.D = models.inpainter(*shape), models.patch_discriminator(*shape)
            f_rule, d_rule = Adam(config.inpainter_rate, 0.5), Adam(config.discriminator_rate, 0.5)
            parts.append(Part("inpainter", [self.F], f_rule, per_tower=True))
            parts.append(Part("discriminator", [self.D], d_rule, per_tower=True))
        return parts

    def compute_losses(self, batch: Batch) -> Outcome:
        count = batch.images.shape[0]
        autoencoded = np.arange(count) >= count // 2
        images, labels, inpainting, montages = self.transform(batch, autoencoded, training=True)
        maps = self.backbone(images, training=True)
        logits = self.head(maps[last_layer(self.config)], training=True)
        loss_c = cross_entropy(logits, labels)

        hits = ops.reshape(correct(logits, labels), (-1, count))
        accuracies = self._by_kind(hits)
        losses, scalars = {"classifier": loss_c}, {"losses/SCE": loss_c}
        if inpainting:
            real = accuracies.pop("_real")
            accuracies |= {"_real_noae": real[:, : count // 2], "_real_ae": real[:, count // 2 :]}
            loss_f, loss_d, terms = self._adversarial_losses(inpainting)
            losses |= {"inpainter": loss_f - loss_c, "discriminator": loss_d}
            scalars |= terms
        scalars |= {f"accuracy/train_accuracy{k}": ops.mean(v) for k, v in accuracies.items()}
        return Outcome(losses, scalars, montages, maps)

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        images, labels, *_ = self.transform(batch, batch.random.coin(), training=False)
        logits = self.head(self.backbone(images)[last_layer(self.config)])
        hits = ops.reshape(correct(logits, labels), (len(self.classes), -1))
        return {f"accuracy{suffix}": ops.mean(v, 0) for suffix, v in self._by_kind(hits).items()}

    def transform(
        self, batch: Batch, autoencoded: Tensor, training: bool
    ) -> tuple[Tensor, Tensor, Inpainting | None, dict[str, Montage]]:
        """Return every image in every class in label order, then labels, patches and montages."""
        config, random, canvas = self.config, batch.random, self.geometry.canvas
        x = random_mirror(random_crop(batch.images, random, (canvas, canvas)), random)
        x = config.reorient(x, random)
        inpainting = self._inpaint(x, random, training) if config.inpainting else None
        # Untouched images pass through F too, so that its traces do not give the class away.
        real = self._finish(choose(autoencoded, inpainting.x_ae, x) if inpainting else x, random)
        classes = [real]
        montages = {"imgs/real_imgs": Montage(inpainting.x_ae if inpainting else x)}
        if inpainting:
            classes.append(self._finish(inpainting.x_lci, random))
            montages["imgs/patch_erased"] = Montage(inpainting.erased)
            montages["imgs/fake_imgs"] = Montage(inpainting.x_lci)
        if config.rotations:
            classes += [quarter_turn(real, turns) for turns in (1, 2, 3)]
        if config.warp:
            montages["imgs/img_warp"] = Montage(warped := random_warp(x, random))
            classes.append(self._finish(warped, random))
        labels = np.repeat(np.arange(len(classes), dtype=np.int32), x.shape[0])
        return ops.concatenate(classes), labels, inpainting, montages

    def _inpaint(self, x: Tensor, random: Random, training: bool) -> Inpainting:
        side = self.geometry.patch
        corners = self.geometry.random_corners(random, side)
        patch = crop(x, corners, (side, side))
        erased = erase_centre(patch, random, self.geometry.border)
        copied, filled = ops.split(self.F(ops.concatenate([patch, erased]), training=training), 2)
        pasted = (paste(x, output, corners) for output in (copied, filled))
        return Inpainting(patch, erased, copied, filled, *pasted)

    def _finish(self, x: Tensor, random: Random) -> Tensor:
        """Tilt a random half, so that the blur of resampling marks no class, and crop."""
        angles = random.uniform((), -MAX_TILT, MAX_TILT) * ops.cast(random.coin(), "float32")
        side = self.geometry.crop
        return tilt_and_crop(x, angles, self.geometry.random_corners(random, side), side)

    def _adversarial_losses(self, i: Inpainting) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return L_F without its −L_C, then L_D, then their terms by tag."""
        # Fakes first: both passes then start from the power iteration that the real one saves.
        fake = self.D(ops.concatenate(ops.split(i.filled, 2), axis=-1), training=False)
        real = self.D(ops.concatenate(ops.split(i.patch, 2), axis=-1), training=True)
        border = border_mask(self.geometry.patch, self.geometry.border)
        for_f = {
            "losses/generator_fake_loss": generator_loss(fake),
            "losses/loss_ae_erase": RECONSTRUCTION_WEIGHT
            * mean_squared_error(i.filled, i.patch, border),
            "losses/loss_ae_orig": RECONSTRUCTION_WEIGHT * mean_squared_error(i.copied, i.patch),
        }
        for_d = discriminator_scalars(*discriminator_losses(real, fake))
        return sum(for_f.values()), for_d["losses/disc_total_loss"], for_f | for_d

    def _by_kind(self, hits: Tensor) -> dict[str, Tensor]:
        """Return all rows of `hits` [classes, B] and those of each kind, by their tag's suffix."""
        firsts = {kind: self.classes.index(kind) for kind in self.classes}
        rows = {f"_{k}": hits[first : first + self.classes.count(k)] for k, first in firsts.items()}
        return {"": hits} | rows
