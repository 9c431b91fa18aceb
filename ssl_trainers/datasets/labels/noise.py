"""Label noise makes some labels wrong, on purpose and reproducibly."""

import math
from dataclasses import replace

import numpy as np

from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.sampling.draws import Purpose, generator

TRUE_LABELS = "true_labels"  # the annotation that keeps them


def with_label_noise(images: ImageSet, share: float, seed: int) -> ImageSet:
    """Give exactly ⌊share·n⌋ of each class another label, whatever the order of the listing."""
    if not share:
        return images
    by_path = np.argsort(images.paths, kind="stable")
    labels, classes = images.labels.copy(), len(images.classes)
    for label in range(classes):
        random = generator(seed, Purpose.NOISE, label)
        members = random.permutation(by_path[images.labels[by_path] == label])
        chosen = members[: math.floor(round(share * len(members), 9))]
        labels[chosen] = (label + random.integers(1, classes, len(chosen))) % classes
    truth = np.full(len(images.names), UNLABELLED, np.int32)
    truth[images.rows] = images.labels
    return replace(images, labels=labels, annotations=images.annotations | {TRUE_LABELS: truth})


def true_labels(images: ImageSet) -> np.ndarray | None:
    """Return the labels from before `with_label_noise`, or None if it changed none."""
    return images.annotations_at(np.arange(len(images))).get(TRUE_LABELS)
