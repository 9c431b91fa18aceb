"""People are cropped from their pictures, and their poses are given in each crop's pixels."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from ssl_trainers.datasets.decode.decoder import Decoder
from ssl_trainers.datasets.decode.pictures import Region, Size
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.loading.images import open_listing
from ssl_trainers.datasets.poses.coco import Annotations, Pose, extent
from ssl_trainers.datasets.poses.matching import match, usable_people
from ssl_trainers.datasets.poses.skeletons import Skeleton
from ssl_trainers.datasets.sources.listing import NO_CLASS
from ssl_trainers.datasets.sources.manifest import list_named
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike
from ssl_trainers.utils.keys import digest

WIDEST_ZOOM = 1.3  # of augmented crops
MOST_NEIGHBOURS = 6
CONTEXT, BEYOND_JOINTS = 1.25, 1.2  # a crop's sides over its box's, and those over the joints'
_LEAST_EXTENT = 20


class Crops(NamedTuple):
    """This record says where crops lie in their pictures."""

    corners: np.ndarray  # [N, 2]: the x and y that a crop's first pixel shows
    scales: np.ndarray  # [N]: the picture's pixels per pixel of the crop

    @classmethod
    def around(cls, boxes: np.ndarray, size: Size) -> "Crops":
        scales = CONTEXT * np.max(boxes[:, 2:] / size[::-1], axis=1)
        return cls(boxes[:, :2] + (boxes[:, 2:] - scales[:, None] * size[::-1]) / 2, scales)

    def inside(self, poses: np.ndarray) -> np.ndarray:
        """Map poses [N, J, 3] from the pictures' pixels to the crops'."""
        points = (poses[..., :2] - self.corners[:, None]) / self.scales[:, None, None]
        return np.concatenate([points, poses[..., 2:]], axis=-1).astype(np.float32)

    def outside(self, poses: np.ndarray) -> np.ndarray:
        points = poses[..., :2] * self.scales[:, None, None] + self.corners[:, None]
        return np.concatenate([points, poses[..., 2:]], axis=-1)


@dataclass(frozen=True, kw_only=True)
class PersonSet(ImageSet):
    """Each image of the set is a crop of `crop_size`, with equal margins on opposite sides."""

    noun: ClassVar[str] = "people"

    crop_size: Size
    crops: Crops  # by stored row

    def info(self) -> DataInfo:
        pixels = super().info()
        poses = [
            zlib.crc32(v.tobytes()) for v in self.annotations_at(np.arange(len(self))).values()
        ]
        height, width = self.crop_size
        return replace(
            pixels, height=height, width=width, fingerprint=digest([pixels.fingerprint, *poses])
        )


@dataclass(frozen=True)
class PersonCropper:
    """The cropper makes a PersonSet of the people in a file of annotations, or of estimates."""

    annotations: Annotations
    skeleton: Skeleton
    size: Size
    image_root: PathLike | None
    cache_gb: float

    def annotated_people(self, estimates: Sequence[Pose] = ()) -> PersonSet:
        """Crop the people. `poses` [N, 2 + neighbours, J, 3] holds truth, estimate, neighbours."""
        if not (people := usable_people(self.annotations)):
            raise UserError(
                f"{self.annotations.path} has no person with labelled keypoints, a box and an "
                "area. Give COCO's person_keypoints file, or one like it."
            )
        matched, boxes = match(people, estimates), np.array([person.box for person in people])
        overlap = np.array([len(found.neighbours) for found in matched])
        slots = 2 + min(max(overlap.max(), 1), MOST_NEIGHBOURS)
        poses = np.zeros((slots, len(people), len(self.skeleton), 3))
        for row, (person, estimate, neighbours) in enumerate(matched):
            for slot, pose in enumerate([person, estimate, *neighbours][:slots]):
                poses[slot, row] = pose.joints if pose else 0
        poses[..., 2] *= self.skeleton.used
        crops = Crops.around(boxes, self.size)
        annotations = {
            "poses": np.stack([crops.inside(own) for own in poses], axis=1),
            "overlap": overlap,
            "box_area": boxes[:, 2:].prod(axis=1) / crops.scales**2,
            "area": np.array([person.area for person in people]) / crops.scales**2,
        }
        reach = WIDEST_ZOOM * math.hypot(*self.size)  # of a crop that is zoomed out and turned
        down, across = (math.ceil((reach - side) / 2) for side in self.size)
        return self._crop(people, crops, annotations, (down, across))

    def estimated_people(self, estimates: Sequence[Pose]) -> PersonSet:
        """Crop around each estimate, which becomes the annotation `pose`."""
        poses = np.array([estimate.joints for estimate in estimates])
        poses[..., 2] *= self.skeleton.used
        tight = np.array([extent(pose[pose[:, 2] > 0, :2]) for pose in poses])
        sides = BEYOND_JOINTS * np.where(tight[:, 2:] > 0, tight[:, 2:], _LEAST_EXTENT)
        crops = Crops.around(np.c_[tight[:, :2] + (tight[:, 2:] - sides) / 2, sides], self.size)
        return self._crop(estimates, crops, {"pose": crops.inside(poses)}, (0, 0))

    def _crop(
        self,
        people: Sequence[Pose],
        crops: Crops,
        annotations: dict[str, np.ndarray],
        margins: Size,
    ) -> PersonSet:
        path, root = self.annotations.path, Path(self.image_root) if self.image_root else None
        pictures = [self.annotations.pictures[person.image_id] for person in people]
        height, width = (side + 2 * margin for side, margin in zip(self.size, margins, strict=True))
        # Regions count from the pixels' edges, and poses from their centres.
        starts = crops.corners + 0.5 - crops.scales[:, None] * (np.array(margins[::-1]) + 0.5)
        edges = np.c_[starts, starts + crops.scales[:, None] * (width, height)].tolist()
        regions = [
            Region(tuple(e), picture.size) for e, picture in zip(edges, pictures, strict=True)
        ]
        files = list_named(path, root, [p.file_name for p in pictures], [NO_CLASS] * len(people))
        listing = replace(files, regions=regions, stamp=digest([files.stamp, *regions]))
        patches = open_listing(str(path), listing, Decoder((height, width)), self.cache_gb)
        annotated = replace(
            patches, annotations={n: v.astype(np.float32) for n, v in annotations.items()}
        )
        return PersonSet(**vars(annotated), crop_size=self.size, crops=crops)
