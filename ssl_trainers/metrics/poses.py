"""This module suppresses duplicate poses, and computes COCO's average precision."""

import io
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from ssl_trainers.datasets.poses.coco import PERSON, Annotations, Pose
from ssl_trainers.datasets.poses.skeletons import Skeleton

_FIGURES = [kind + part for kind in ("AP", "AR") for part in ("", "50", "75", "_medium", "_large")]


def survivors(
    poses: Sequence[Pose], areas: np.ndarray, skeleton: Skeleton, threshold: float
) -> list[int]:
    """List the poses whose OKS with every better-scoring survivor is at most `threshold`."""
    spreads, used = 2 * np.square(2 * np.array(skeleton.sigmas)), skeleton.used

    def similarity(a: int, b: int) -> float:
        distances = np.sum(np.square(poses[a].joints - poses[b].joints)[:, :2], axis=1)
        return np.exp(-distances / (spreads * (areas[a] + areas[b]) / 2))[used].mean()

    kept: dict[Any, list[int]] = defaultdict(list)
    for row in sorted(range(len(poses)), key=lambda row: -poses[row].score):
        rivals = kept[poses[row].image_id]
        if all(similarity(row, rival) <= threshold for rival in rivals):
            rivals.append(row)
    return sorted(row for rows in kept.values() for row in rows)


def average_precision(
    annotations: Annotations, poses: Sequence[Pose], skeleton: Skeleton
) -> dict[str, float | None]:
    """Return pycocotools' figures. A figure is None if nobody is of its size."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO()
    images = {name: n for n, name in enumerate(sorted(annotations.pictures, key=_in_order))}

    def entry(pose: Pose) -> dict[str, Any]:
        keypoints = np.ravel(np.array(pose.entry["keypoints"], np.float64)).tolist()
        return {"image_id": images[pose.image_id], "category_id": PERSON, "keypoints": keypoints}

    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in images.values()],
        "categories": [{"id": PERSON, "name": "person"}],
        "annotations": [
            entry(person)
            | {
                "id": number,  # from 1, because pycocotools takes an id of 0 for no match
                "bbox": person.box.tolist(),
                "area": person.area,
                "iscrowd": person.entry.get("iscrowd", 0),
                "num_keypoints": int(person.joints[:, 2].sum()),
            }
            for number, person in enumerate(annotations.people, 1)
        ],
    }
    results = [entry(pose) | {"score": pose.score} for pose in poses]
    if all(pose.entry.get("bbox") for pose in poses):  # their areas then come from the boxes
        results = [
            result | {"bbox": pose.box.tolist()}
            for result, pose in zip(results, poses, strict=True)
        ]
    with redirect_stdout(io.StringIO()):
        truth.createIndex()
        scoring = COCOeval(truth, truth.loadRes(results), "keypoints")
        scoring.params.kpt_oks_sigmas = np.array(skeleton.sigmas)
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
    return {
        name: None if value < 0 else float(value)
        for name, value in zip(_FIGURES, scoring.stats, strict=True)
    }


def _in_order(image_id: int | str) -> tuple[bool, int | str]:
    """Sort images as pycocotools does, which decides between equal scores."""
    return isinstance(image_id, str), image_id
