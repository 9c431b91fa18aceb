"""Matching selects the people to train on, and finds the estimate and the neighbours of each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ssl_trainers.datasets.poses.coco import Annotations, ImageId, Pose

_NEIGHBOUR_IOU = 0.1  # the least that makes two people neighbours


class Matched(NamedTuple):
    person: Pose
    estimate: Pose | None
    neighbours: list[Pose]  # those that overlap most come first


def usable_people(annotations: Annotations) -> list[Pose]:
    """Return the people with joints and an area, with their boxes clipped to the picture."""
    people = []
    for person in annotations.people:
        last = np.array(annotations.pictures[person.image_id].size[::-1]) - 1
        start = np.maximum(person.box[:2], 0)
        sides = np.minimum(last, start + np.maximum(person.box[2:] - 1, 0)) - start
        is_labelled = person.joints[:, 2].any() and not person.entry.get("iscrowd")
        if is_labelled and person.area > 0 and sides.min() >= 0 and sides.max() > 0:
            people.append(person._replace(box=np.r_[start, sides]))
    return people


def match(people: Sequence[Pose], estimates: Sequence[Pose]) -> list[Matched]:
    true, estimated, matched = by_image(people), by_image(estimates), []
    for person in people:
        others = [(iou(person.box, p.box), p) for p in true[person.image_id] if p is not person]
        others.sort(key=lambda other: -other[0])
        neighbours = [other for overlap, other in others if overlap >= _NEIGHBOUR_IOU]
        matched.append(Matched(person, closest(person, estimated[person.image_id]), neighbours))
    return matched


def closest(pose: Pose, candidates: Sequence[Pose]) -> Pose | None:
    """Return the candidate whose box overlaps that of `pose` most, if any does."""
    best = max(candidates, key=lambda candidate: iou(pose.box, candidate.box), default=None)
    return best if best and iou(pose.box, best.box) > 0 else None


def iou(first: np.ndarray, second: np.ndarray) -> float:
    ends = np.minimum(first[:2] + first[2:], second[:2] + second[2:])
    shared = np.maximum(ends - np.maximum(first[:2], second[:2]), 0).prod()
    return float(shared / (first[2:].prod() + second[2:].prod() - shared + 1e-5))


def by_image(poses: Iterable[Pose]) -> dict[ImageId, list[Pose]]:
    groups = defaultdict(list)
    for pose in poses:
        groups[pose.image_id].append(pose)
    return groups
