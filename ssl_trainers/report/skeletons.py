"""Poses drawn over their crops."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from ssl_trainers.core.logs.montage import to_bytes
from ssl_trainers.core.method.batch import Montage
from ssl_trainers.core.method.inference import Inference
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.training.monitors import Monitor
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.poses.skeletons import Skeleton
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.engines.base import Arrays, Engine
from ssl_trainers.trainers.posefix.posefix import PoseFix

SHOWN = 8
_LEAST_HEIGHT = 192
_UNPAIRED, _FIRST_OF_PAIR, _SECOND_OF_PAIR = "white", "#ffb000", "#30c0ff"


def skeleton_montage(
    crops: np.ndarray, poses: Mapping[str, np.ndarray], skeleton: Skeleton
) -> Montage:
    """A column for each of the uint8 `crops`, and a row for each named set of poses."""
    cells = [
        _drawn(crop, pose, title if column == 0 else "", skeleton)
        for title, own in poses.items()
        for column, (crop, pose) in enumerate(zip(crops, own, strict=True))
    ]
    return Montage(np.array(cells) / 127.5 - 1, len(poses), len(crops))


class SkeletonMonitor(Monitor):
    """The same few people throughout, with the same made-up errors."""

    def __init__(self, engine: Engine, trainer: PoseFix, people: ImageSet) -> None:
        self._engine, self._trainer, self._people = engine, trainer, random_subset(people, SHOWN)
        self._rehearse: Inference | None = None

    def pictures(self, networks: Networks, weights: Arrays) -> Mapping[str, Montage]:
        self._rehearse = self._rehearse or Inference(
            self._engine, networks, self._trainer.rehearse, SHOWN
        )
        seen = self._rehearse(weights, self._people, quiet=True)
        poses = {name: np.nan_to_num(seen[name]) for name in ("input", "refined", "true")}
        return {
            "imgs/poses": skeleton_montage(to_bytes(seen["images"]), poses, self._trainer.skeleton)
        }


def _drawn(crop: np.ndarray, pose: np.ndarray, title: str, skeleton: Skeleton) -> np.ndarray:
    factor = -(-_LEAST_HEIGHT // len(crop))
    picture = Image.fromarray(crop).resize((factor * crop.shape[1], factor * len(crop)))
    canvas, present = ImageDraw.Draw(picture), (pose[:, 2] > 0) & skeleton.used
    points: Sequence[np.ndarray] = list(np.clip(factor * (pose[:, :2] + 0.5) - 0.5, -1e4, 1e4))
    for joint in np.flatnonzero(present).tolist():
        partner, parent = skeleton.mirrored[joint], skeleton.parents[joint]
        colour = (
            _UNPAIRED
            if partner == joint
            else _FIRST_OF_PAIR
            if joint < partner
            else _SECOND_OF_PAIR
        )
        if present[parent]:
            canvas.line([*points[joint], *points[parent]], colour, 2)
        canvas.circle(points[joint].tolist(), 2.5, colour, "black")
    canvas.text((3, 1), title, "white", stroke_width=2, stroke_fill="black")
    return np.asarray(picture)
