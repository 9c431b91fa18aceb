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
from ssl_trainers.losses.keypoints import Located, keypoint_similarity, locate, pose_losses
from ssl_trainers.models.catalog import InputScaling, ResNetVariant
from ssl_trainers.models.scaling import OWN_SCALINGS
from ssl_trainers.preprocess.pose_errors import with_synthetic_errors
from ssl_trainers.preprocess.poses import heat_maps, mirrored, random_crop, squared_offsets
from ssl_trainers.preprocess.views import central_crop
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.shared import EpochDecayConfig
from ssl_trainers.utils.deferred import Tensor, keras, ops
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike

STRIDE = 4  # of the maps of logits
_SMALL_CROP = 96, 64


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
        return [self.main_part("refiner", self.trunk, self.head)]

    def starting_weights(self, fresh: Arrays, loaded: Arrays) -> Arrays:
        """Widen a first convolution for images alone. The heat maps' channels stay random."""
        widened = dict(loaded)
        for name, kernel in loaded.items():
            own, channels = fresh[name], 3 + len(self.skeleton)
            if own.ndim == 4 and own.shape[2] == channels and own[:, :, :3].shape == kernel.shape:
                widened[name] = np.concatenate([kernel, own[:, :, 3:]], axis=2)
        return widened

    def compute_losses(self, batch: Batch) -> Outcome:
        annotations, random, skeleton = batch.annotations, batch.random, self.skeleton
        x, poses, zoom = random_crop(
            batch.images, annotations["poses"], random, self.size, skeleton
        )
        area = annotations["box_area"] / ops.square(zoom)
        noisy, _ = with_synthetic_errors(poses, area, annotations["overlap"], random, skeleton)
        loss_h, loss_c = pose_losses(self.locate(x, noisy, training=True), poses[:, 0], STRIDE)
        return Outcome(
            {"refiner": loss_h + loss_c}, {"losses/loss_h": loss_h, "losses/loss_c": loss_c}
        )

    def locate(self, images: Tensor, pose: Tensor, training: bool = False) -> Located:
        deviation = self.config.deviation(self.data.height)
        x = ops.concatenate([images, heat_maps(pose, self.size, deviation)], axis=3)
        maps = self.trunk(x, training=training)
        logits = self.head([maps[layer] for layer in self.read_layers], training=training)
        return locate(logits + self.log_prior(pose) if self.config.prior else logits)

    def log_prior(self, pose: Tensor) -> Tensor:
        """Return Student's t around each input joint, about as wide as a small error or a cell."""
        side = math.sqrt(math.prod(self.size))
        scales = np.maximum(side * np.array(self.skeleton.sigmas), STRIDE)
        down, across, present = squared_offsets(pose, self.size, STRIDE)
        return -3 * present * ops.log1p((down + across) / np.square(scales, dtype=np.float32))

    def refined(self, images: Tensor, pose: Tensor, flip_test: bool = False) -> Tensor:
        points = STRIDE * self.locate(images, pose).cells
        result = ops.concatenate([points, ops.ones_like(points[..., :1])], axis=2)
        if not flip_test:
            return result
        mirror = self.size[1], self.skeleton
        opposite = self.refined(ops.flip(images, 2), mirrored(pose, *mirror))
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
        score = partial(keypoint_similarity, true=poses["true"], area=area, sigmas=sigmas)
        return {f"{name}_oks": score(poses[name]) for name in ("input", "refined")}
