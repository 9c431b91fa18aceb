"""This module reads COCO's keypoint files: annotations, and the results of estimators."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ssl_trainers.utils.errors import UserError

PERSON = 1  # its category
ImageId = int | str


class CocoImage(NamedTuple):
    file_name: str
    size: tuple[int, int]  # height, width


class Pose(NamedTuple):
    image_id: ImageId
    joints: np.ndarray  # [J, 3]: x and y in pixels, and 1 where the joint is given, else 0
    box: np.ndarray  # left, top, width, height; the joints' extent, if the file has none
    entry: dict[str, Any]  # as in the file

    @property
    def area(self) -> float:
        """The area is that of the person's outline if the file has it, and else of the box."""
        return float(self.entry.get("area", self.box[2] * self.box[3]))

    @property
    def score(self) -> float:
        return float(self.entry.get("score", 1))


class Annotations(NamedTuple):
    path: Path
    pictures: dict[ImageId, CocoImage]
    people: list[Pose]


def read_annotations(path: Path, joints: int) -> Annotations:
    """Read the images and people of a file. It may list images alone, as COCO's test sets do."""
    content = _read_json(path)
    needs = (
        "'images' with id, file_name, height and width, and 'annotations' with image_id and "
        "keypoints"
    )
    with _in_format(path, needs):
        pictures = {image["id"]: _picture(path, image) for image in content["images"]}
        people = []
        for entry in content.get("annotations", []):
            if entry["image_id"] not in pictures:
                raise UserError(
                    f"{path} annotates the image {entry['image_id']!r}, which its 'images' lack. "
                    "Add it, or remove the annotation."
                )
            if entry.get("keypoints"):
                points = _points(path, entry, pictures[entry["image_id"]].file_name, joints)
                people.append(_pose(path, entry, points, points[:, 2] > 0))
    return Annotations(path, pictures, people)


def read_results(path: Path, joints: int) -> list[Pose]:
    """Read estimates. Whatever its confidence, a joint is given unless all its values are 0."""
    content = _read_json(path)
    with _in_format(path, "a list of poses, each with image_id, keypoints and score"):
        if not isinstance(content, list):
            raise TypeError("it is not a list")
        poses = []
        for entry in content:
            hash(entry["image_id"])
            points = _points(path, entry, f"the image {entry['image_id']}", joints)
            poses.append(_pose(path, entry, points, np.count_nonzero(points, axis=1) > 0))
    return poses


def extent(points: np.ndarray) -> np.ndarray:
    """Return the left, top, width and height of the box around points [n, 2]."""
    return np.r_[points.min(axis=0), np.ptp(points, axis=0)] if len(points) else np.zeros(4)


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except IsADirectoryError:
        raise UserError(f"{path} is a folder. Name a JSON file in COCO's format.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
    except (RecursionError, ValueError) as error:
        raise UserError(
            f"{path} is not valid JSON ({error}). Give a file in COCO's format."
        ) from None


@contextmanager
def _in_format(path: Path, needs: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{path} is not in COCO's format ({fault}). It needs {needs}.") from None


def _picture(path: Path, image: dict[str, Any]) -> CocoImage:
    name, size = image["file_name"].replace("\\", "/"), (int(image["height"]), int(image["width"]))
    if min(size) < 1:
        raise UserError(f"{path} gives {name} an empty size. Put its height and width there.")
    return CocoImage(name, size)


def _points(path: Path, entry: dict[str, Any], owner: str, joints: int) -> np.ndarray:
    values = np.array(entry["keypoints"], np.float64)
    if values.size != 3 * joints:
        raise UserError(
            f"{path} gives {owner} {values.size} keypoint values, where the skeleton's {joints} "
            f"joints have {3 * joints}: x, y and visibility for each."
        )
    if not np.isfinite(values).all():
        raise UserError(f"{path} gives {owner} an empty keypoint. Put numbers there.")
    return values.reshape(joints, 3)


def _pose(path: Path, entry: dict[str, Any], points: np.ndarray, given: np.ndarray) -> Pose:
    box = np.array(entry.get("bbox") or extent(points[given, :2]), np.float64)
    pose = Pose(entry["image_id"], np.c_[points[:, :2], given], box.reshape(4), entry)
    if not np.isfinite([*pose.box, pose.area, pose.score]).all():
        raise UserError(
            f"{path} gives the image {pose.image_id} an empty bbox, area or score. Fill it in."
        )
    return pose
