"""Moon, Chang and Lee, "PoseFix: Model-agnostic General Human Pose Refinement Network", CVPR 2019.
A network corrects poses. It learns on true ones with made-up errors, so it suits any estimator.
"""

import math
import os
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.config.method import architecture
from ssl_trainers.core.config.settings import setting
from ssl_trainers.core.method.batch import Batch, Outcome
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.core.method.parts import Part
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.poses.coco import read_annotations, read_results
from ssl_trainers.datasets.poses.people import PersonCropper
from ssl_trainers.datasets.poses.skeletons import Skeleton, is_preset, skeleton_text
from ssl_trainers.engines.base import Arrays
from ssl_trainers.evaluators.base import Evaluator
from ssl_trainers.evaluators.poses import PoseRefinement
from ssl_trainers.losses import keypoints
from ssl_trainers.models.catalog import FEATURES, InputScaling, ResNetVariant
from ssl_trainers.models.scaling import OWN_SCALINGS
from ssl_trainers.preprocess.pose_errors import with_guesses, with_jitter, with_synthetic_errors
from ssl_trainers.preprocess.poses import heat_maps, mirrored, random_crop, squared_offsets
from ssl_trainers.preprocess.random import Random, choose
from ssl_trainers.preprocess.views import central_crop
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.shared import EpochDecayConfig
from ssl_trainers.utils.deferred import Tensor, keras, ops
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike

STRIDE = 4  # of the maps of logits
UNSPOILED, JITTERED = 0.3, 0.4  # shares of mixed errors; the other poses get the paper's
_SMALL_CROP = 96, 64
_GATE_UNITS = 32


class PoseFixConfig(EpochDecayConfig):
    model: Literal[
        "convnet4", "resnet18", "resnet34", "resnet50", "resnet101", "resnet152", "mobilenet"
    ] = "resnet18"
    width: float = 0.25
    resnet_variant: ResNetVariant | None = setting("torchvision", "stem and strides")
    input_scaling: InputScaling | None = "imagenet"
    image_size: tuple[int, ...] | None = setting(
        _SMALL_CROP, "the height and width of a person's crop", at_least=8, at_most=1024
    )
    batch_size: int = 16
    learning_rate: float = 5e-3
    warmup: float = 0.03
    weight_decay: float = 1e-4
    skeleton: str = setting("coco", "coco, posetrack, or a YAML file of joints")
    joints: str | None = setting(None, "the skeleton's YAML itself; --skeleton gives it")
    estimates: str | None = setting(
        None, "an estimator's results for --data, to fill unlabelled joints"
    )
    input_deviation: float | None = setting(
        None, "spread of the input's heat maps, in pixels; by default 3 + height/64", above=0
    )
    head_filters: int = setting(32, "filters of each transposed convolution", at_least=1)
    skips: bool = setting(True, "pass the backbone's finer maps to the head")
    prior: bool = setting(True, "favour places near the input pose from the start")
    gate: bool = setting(True, "move only the joints that are surely wrong")
    errors: Literal["mixed", "paper"] = setting(
        "mixed", "mixed also trains on true poses and on jittered ones"
    )
    crop_around: Literal["pose", "box"] = setting(
        "pose", "what a training crop frames: the input pose, as in refine, or the true box"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.refuse_for("Pictures of people")
        if self.preset not in (None, "photo"):
            raise UserError("posefix has an augmentation of its own. Leave out --preset.")
        if self.input_scaling in (*OWN_SCALINGS, "imagenet-grey"):
            raise UserError("Heat maps cannot be scaled per image. Give another --input-scaling.")
        object.__setattr__(self, "estimates", self.estimates and os.path.abspath(self.estimates))
        if not is_preset(self.skeleton):
            object.__setattr__(self, "skeleton", os.path.abspath(self.skeleton))

    def resolved(self, data: DataInfo) -> Self:
        return super().resolved(data).replace(joints=self.joints or skeleton_text(self.skeleton))

    def deviation(self, height: int) -> float:
        """Return the heat maps' deviation in pixels, by default 7 at a height of 256."""
        return self.input_deviation or 3 + height / 64

    def make_skeleton(self) -> Skeleton:
        return Skeleton.parse(self.joints or skeleton_text(self.skeleton))


class People(DataSpec[PoseFixConfig]):
    """An example is the crop of one person, from COCO's keypoint annotations."""

    kind = "people"

    def open(self, source: PathLike, like: DataInfo | None, **options: Any) -> ImageSet:
        config, skeleton = self.config, self.config.make_skeleton()
        annotations, estimates = read_annotations(Path(source), len(skeleton)), []
        if config.estimates and like is None:  # they belong to the training set
            estimates = read_results(Path(config.estimates), len(skeleton))
            if not any(estimate.image_id in annotations.pictures for estimate in estimates):
                raise UserError(
                    f"{config.estimates} has no pose for an image of {source}. Check both."
                )
        cutter = PersonCropper(annotations, skeleton, config.size or _SMALL_CROP, **options)
        return cutter.annotated_people(estimates)


class PoseFix(Trainer[PoseFixConfig]):
    """Correct the poses of any estimator, from COCO's keypoint annotations."""

    data_spec_class = People
    learns_features = False
    trial_settings: ClassVar[Mapping[str, Any]] = {"model": "convnet4", "image_size": [24, 16]}

    @classmethod
    def side_multiple(cls, config: PoseFixConfig) -> int:
        return architecture(config).stride

    @cached_property
    def skeleton(self) -> Skeleton:
        return self.config.make_skeleton()

    def build_model(self) -> list[Part]:
        config, network, joints = self.config, architecture(self.config), len(self.skeleton)
        self.size = height, _ = self.data.height, self.data.width
        # Not `self.backbone`: without a pose beside the image, it has no features to offer.
        self.trunk = models.backbone(network, 3 + joints)
        maps = self.trunk(keras.Input((*self.size, 3 + joints)))
        by_stride = {height // maps[layer].shape[1]: layer for layer in network.layers}
        halvings = range((network.stride // STRIDE).bit_length())
        layers = [by_stride.get(network.stride >> n) for n in halvings]  # slim's lack the finest
        self.read_layers = [layer for layer in layers if layer][: None if config.skips else 1]
        channels = [
            maps[layer].shape[-1] if layer in self.read_layers else None for layer in layers
        ]
        self.head = models.pose_head(channels, config.head_filters, joints, config.resnet_variant)
        if not config.gate:
            return [self.main_part("refiner", self.trunk, self.head)]
        features = maps[FEATURES].shape[-1]
        self.gate = models.pose_gate(joints, keypoints.MEASURES, features, _GATE_UNITS)
        return [self.main_part("refiner", self.trunk, self.head, self.gate)]

    def starting_weights(self, fresh: Arrays, loaded: Arrays) -> Arrays:
        """Widen a first convolution for images alone. The heat maps' channels stay random."""
        widened = dict(loaded)
        for name, kernel in loaded.items():
            own, channels = fresh[name], 3 + len(self.skeleton)
            if own.ndim == 4 and own.shape[2] == channels and own[:, :, :3].shape == kernel.shape:
                widened[name] = np.concatenate([kernel, own[:, :, 3:]], axis=2)
        return widened

    def compute_losses(self, batch: Batch) -> Outcome:
        x, noisy, true, area = self.example(batch)
        located, doubts = self.locate(x, noisy, training=True)
        losses = dict(zip(("h", "c"), keypoints.pose_losses(located, true, STRIDE), strict=True))
        if self.config.gate:
            losses["gate"] = keypoints.gate_loss(doubts, noisy, true, area, self.skeleton.sigmas)
        scalars = {f"losses/loss_{name}": loss for name, loss in losses.items()}
        return Outcome({"refiner": sum(losses.values())}, scalars)

    def example(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return random crops, and in their pixels the input poses, the true ones and the areas."""
        known, random = batch.annotations, batch.random
        crop = partial(
            random_crop, batch.images, random=random, size=self.size, skeleton=self.skeleton
        )
        if self.config.crop_around == "box":
            x, poses, zoom = crop(known["poses"])
            areas = {name: known[name] / ops.square(zoom) for name in ("area", "box_area")}
            noisy = self.spoiled({**known, **areas, "poses": poses}, random)
        else:
            noisy = self.spoiled(known, random)
            x, poses, zoom = crop(ops.stack([known["poses"][:, 0], noisy], axis=1), around=noisy)
            noisy = poses[:, 1]
        return x, noisy, poses[:, 0], known["area"] / ops.square(zoom)

    def spoiled(self, known: Mapping[str, Tensor], random: Random) -> Tensor:
        """Make the input poses of training from a batch's annotations."""
        poses, area, skeleton = known["poses"], known["area"], self.skeleton
        noisy, _ = with_synthetic_errors(
            poses, known["box_area"], known["overlap"], random, skeleton
        )
        if self.config.errors == "paper":
            return noisy
        right, kind = ops.where(poses[:, 0, :, 2:] > 0, poses[:, 0], poses[:, 1]), random.uniform()
        noisy = choose(kind > 1 - JITTERED, with_jitter(right, area, random, skeleton), noisy)
        return with_guesses(choose(kind < UNSPOILED, right, noisy), area, random, skeleton)

    def locate(
        self, images: Tensor, pose: Tensor, training: bool = False
    ) -> tuple[keypoints.Located, Tensor]:
        """Return the heat maps and, with a gate, the logits [B, J, 1] that `pose` is wrong."""
        deviation = self.config.deviation(self.data.height)
        x = ops.concatenate([images, heat_maps(pose, self.size, deviation)], axis=3)
        maps = self.trunk(x, training=training)
        logits = self.head([maps[layer] for layer in self.read_layers], training=training)
        located = keypoints.locate(logits + self.log_prior(pose) if self.config.prior else logits)
        if not self.config.gate:
            return located, ops.zeros_like(pose[..., 2:])
        return located, self.gate([keypoints.disagreement(located, pose, STRIDE), maps[FEATURES]])

    def log_prior(self, pose: Tensor) -> Tensor:
        """Return Student's t around each input joint, about as wide as a small error or a cell."""
        side = math.sqrt(math.prod(self.size))
        scales = np.maximum(side * np.array(self.skeleton.sigmas), STRIDE)
        down, across, present = squared_offsets(pose, self.size, STRIDE)
        return -3 * present * ops.log(1 + (down + across) / np.square(scales, dtype=np.float32))

    def refined(self, images: Tensor, pose: Tensor, flip_test: bool = False) -> Tensor:
        points, doubts = ops.split(self.proposed(images, pose, flip_test), [2], axis=2)
        if self.config.gate:
            points = keypoints.gated(pose, points, doubts)
        return ops.concatenate([points, ops.ones_like(doubts)], axis=2)

    def proposed(self, images: Tensor, pose: Tensor, flip_test: bool = False) -> Tensor:
        """Return [B, J, 3]: each heat map's expected x and y, and the gate's logit."""
        located, doubts = self.locate(images, pose)
        result = ops.concatenate([STRIDE * located.cells, doubts], axis=2)
        if not flip_test:
            return result
        mirror = self.size[1], self.skeleton
        opposite = self.proposed(ops.flip(images, 2), mirrored(pose, *mirror))
        return (result + mirrored(opposite, *mirror)) / 2

    def refine_synthetic(self, batch: Batch) -> dict[str, Tensor]:
        """Add synthetic errors to the true poses of central crops, and refine them."""
        x, annotations = central_crop(batch.images, self.size), batch.annotations
        poses, area, overlap = annotations["poses"], annotations["box_area"], annotations["overlap"]
        noisy, _ = with_synthetic_errors(poses, area, overlap, batch.random, self.skeleton)
        refined = self.refined(x, noisy)
        return {"images": x, "input": noisy, "refined": refined, "true": poses[:, 0]}

    def evaluators(self) -> list[Evaluator]:
        return [PoseRefinement()]

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        poses = self.refine_synthetic(batch)
        area, sigmas = batch.annotations["area"], self.skeleton.sigmas
        score = partial(keypoints.keypoint_similarity, true=poses["true"], area=area, sigmas=sigmas)
        return {f"{name}_oks": score(poses[name]) for name in ("input", "refined")}
