"""COCO's keypoint annotations."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ssl_trainers.errors import UserError

JOINTS = 17
# The nose, then left and right of: eye, ear, shoulder, elbow, wrist, hip, knee, ankle.
MIRRORED_JOINTS = (0, *(joint + 1 if joint % 2 else joint - 1 for joint in range(1, JOINTS)))


@dataclass(frozen=True)
class Person:
    file_name: str
    image_size: tuple[int, int]  # height, width
    joints: np.ndarray  # [17, 3]: x and y in pixels, and 0 where the joint is not marked


def read_people(path: Path) -> list[Person]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Export it again.") from None
    try:
        images = {image["id"]: image for image in content["images"]}
        return [
            _person(path, images[entry["image_id"]], entry["keypoints"])
            for entry in content["annotations"]
            if entry.get("keypoints")
        ]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not in COCO's format ({type(error).__name__}: {error}). It needs 'images' "
            "with id, file_name, height and width, and 'annotations' with image_id and keypoints."
        ) from None


def _person(path: Path, image: dict, keypoints: list[float]) -> Person:
    name, joints = image["file_name"].replace("\\", "/"), np.array(keypoints, np.float32)
    size = int(image["height"]), int(image["width"])
    if joints.size != 3 * JOINTS:
        raise UserError(
            f"{path} gives {name} {joints.size} keypoint values. COCO's {JOINTS} joints have "
            f"{3 * JOINTS}: x, y and visibility for each."
        )
    if not np.isfinite(joints).all() or min(size) < 1:
        raise UserError(f"{path} gives {name} an empty size or keypoint. Put numbers there.")
    return Person(name, size, joints.reshape(JOINTS, 3))
