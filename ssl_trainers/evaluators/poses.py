"""This evaluator measures pose refiners, and draws poses over their crops."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw

from ssl_trainers.core.logs.montage import to_bytes
from ssl_trainers.core.method.batch import Montage
from ssl_trainers.core.state.loaded_run import LoadedRun
from ssl_trainers.datasets.poses.skeletons import Skeleton
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.evaluators.base import OwnMeasure

SHOWN = 8
_LEAST_HEIGHT = 192
_COLOURS = {0: "white", 1: "#ffb000", -1: "#30c0ff"}  # no partner, first of a pair, second


def skeleton_montage(
    crops: np.ndarray, poses: Mapping[str, np.ndarray], skeleton: Skeleton
) -> Montage:
    """Draw a column for each of the uint8 `crops`, and a row for each named set of poses."""
    cells = [
        _drawn(crop, pose, title if column == 0 else "", skeleton)
        for title, own in poses.items()
        for column, (crop, pose) in enumerate(zip(crops, own, strict=True))
    ]
    return Montage(np.array(cells) / 127.5 - 1, len(poses), len(crops))


class PoseRefinement(OwnMeasure):
    """This evaluator also draws the same few people throughout, with the same synthetic errors."""

    def pictures(self, run: LoadedRun) -> Mapping[str, Montage]:
        people = random_subset(self.training.validation or self.training.images, SHOWN)
        seen = replace(run, batch_size=SHOWN).apply(run.trainer.refine_synthetic, people)
        poses = {name: np.nan_to_num(seen[name]) for name in ("input", "refined", "true")}
        montage = skeleton_montage(to_bytes(seen["images"]), poses, run.trainer.skeleton)
        return {"imgs/poses": montage}


def _drawn(crop: np.ndarray, pose: np.ndarray, title: str, skeleton: Skeleton) -> np.ndarray:
    factor = -(-_LEAST_HEIGHT // len(crop))
    picture = Image.fromarray(crop).resize((factor * crop.shape[1], factor * len(crop)))
    canvas, present = ImageDraw.Draw(picture), (pose[:, 2] > 0) & skeleton.used
    points: Sequence[np.ndarray] = list(np.clip(factor * (pose[:, :2] + 0.5) - 0.5, -1e4, 1e4))
    for joint in np.flatnonzero(present).tolist():
        partner, parent = skeleton.mirrored[joint], skeleton.parents[joint]
        colour = _COLOURS[np.sign(partner - joint)]
        if present[parent]:
            canvas.line([*points[joint], *points[parent]], colour, 2)
        canvas.circle(points[joint].tolist(), 2.5, colour, "black")
    canvas.text((3, 1), title, "white", stroke_width=2, stroke_fill="black")
    return np.asarray(picture)
