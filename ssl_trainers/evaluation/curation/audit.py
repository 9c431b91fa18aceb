"""The stages of `inspect --audit`. Each sets aside what it finds, lest it mislead the next."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ssl_trainers.core.config.image_settings import IMAGE_SETTINGS, ImageSettings
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.datasets.checks.copies import near_copies, originals_of
from ssl_trainers.datasets.checks.overlap import across_groups
from ssl_trainers.datasets.checks.quality import blankness, blurriness
from ssl_trainers.datasets.checks.thumbnails import thumbnails_of
from ssl_trainers.datasets.image_set import UNLABELLED, ImageSet
from ssl_trainers.datasets.sources.columns import holds_files
from ssl_trainers.evaluation.curation.descriptions import Describer, Encoders
from ssl_trainers.evaluation.curation.manifests import listed_columns, target_titles
from ssl_trainers.evaluation.curation.reading import Reader
from ssl_trainers.evaluation.curation.suspects import FEWEST_IMAGES, label_doubts, outlier_scores
from ssl_trainers.evaluation.fit.encoders import measurement_settings
from ssl_trainers.tasks.registry import with_inferred_task

KINDS = LEAK, COPY, BLANK, LABEL, OUTLIER, BLURRED = (
    "leak", "copy", "blank", "label", "outlier", "blurred",
)  # fmt: skip
_MOST_AT_FULL_SIZE, _SIDE_OF_MANY = 5000, 128  # images; pixels, which is what the ResNet sees


class Finding(NamedTuple):
    position: int
    kind: str
    score: float  # from 0 to 1; higher is surer
    other: str = ""  # the path of the image that it copies, or the class that it seems to have
    beside: int = -1  # an image that shows why; for a leak, its position in the validation set


@dataclass
class Audit:
    images: ImageSet
    validation: ImageSet | None
    findings: list[Finding] = field(default_factory=list)
    dropped: set[int] = field(default_factory=set)  # the positions that a cleaned set leaves out
    notes: list[str] = field(default_factory=list)  # of what could not be checked
    described: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # positions
    vectors: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))  # of those

    @property
    def summary(self) -> dict[str, Any]:
        counts = {
            kind: len(self.of_kind(kind)) for kind in KINDS if kind != LEAK or self.validation
        }
        return {
            "findings": counts,
            "kept": len(self.images) - len(self.dropped),
            "notes": self.notes,
        }

    def of_kind(self, kind: str) -> list[Finding]:
        """Return the surest first."""
        found = (one for one in self.findings if one.kind == kind)
        return sorted(found, key=lambda one: (-one.score, one.position))

    def without(self, *kinds: str) -> np.ndarray:
        """Return the positions of the images that have no finding of these `kinds`."""
        found = [one.position for one in self.findings if one.kind in kinds]
        return np.setdiff1d(np.arange(len(self.images)), found).astype(int)

    def add_scored(self, kind: str, positions: np.ndarray, scores: np.ndarray) -> None:
        self.findings += [
            Finding(int(positions[n]), kind, float(scores[n])) for n in np.flatnonzero(scores)
        ]


def audit_sources(
    source: str,
    val_source: str | None,
    image_root: str | None,
    reading: ImageSettings,
    names: Sequence[str],
    compute: Compute,
) -> Audit:
    """Images are stretched, so that all of each is seen, and a stretched copy is found."""
    encoders = Encoders.open(names, "the audit")
    given = {name: value for name in IMAGE_SETTINGS if (value := getattr(reading, name))}
    whole = {"image_fit": "scale", "stretch": True}
    options = ImageSettings.parse(measurement_settings(encoders.given) | given | whole)
    reader = Reader(options.reading, image_root, compute.cache_gb)
    listing = reader.list(source, with_classes="task" not in with_inferred_task({}, source))
    if listing and len(listing.names) > _MOST_AT_FULL_SIZE:
        reader.largest_side = _SIDE_OF_MANY
    images = reader.open(source, listing)
    validation = reader.open(val_source, reader.list(val_source)) if val_source else None
    found = audit(images, validation, partial(Describer.of_encoders, encoders, compute=compute))
    found.notes += encoders.warnings
    return found


def audit(
    images: ImageSet, validation: ImageSet | None, describer_for: Callable[[ImageSet], Describer]
) -> Audit:
    found, thumbnails = Audit(images, validation), thumbnails_of(images)
    found.add_scored(BLANK, found.without(), blankness(images, thumbnails))
    if len(shown := found.without(BLANK)):
        found.add_scored(BLURRED, shown, blurriness(images.subset(shown)))
    found.dropped |= {one.position for one in found.of_kind(BLANK)}
    _find_copies(found, shown, thumbnails[shown])
    # A copy that was made smaller is blurred too, which says nothing new.
    found.findings = [
        one for one in found.findings if one.kind != BLURRED or one.position not in found.dropped
    ]
    if len(rest := found.without(BLANK, COPY)) < FEWEST_IMAGES:
        found.notes.append(f"Outliers and labels need {FEWEST_IMAGES} images to be checked.")
        return found
    distinct = images.subset(rest)
    description = describer_for(distinct).describe([distinct], thumbnails[rest])
    found.described, found.vectors = rest, description.vectors
    is_sharp = np.isin(rest, found.without(BLURRED))
    found.add_scored(OUTLIER, rest, outlier_scores(description) * is_sharp)
    found.findings += _doubted_labels(found)
    return found


def _find_copies(found: Audit, positions: np.ndarray, thumbnails: np.ndarray) -> None:
    """Search both sets as one, so that a small validation set is judged by the same limits.

    The image that stays is in the validation set, or else has labels, is sharp and is large.
    """
    count, validation = len(positions), found.validation or found.images.subset(positions[:0])
    images = found.images.subset(positions)
    notes, paths = _annotations(images), images.paths
    is_blurred = ~np.isin(positions, found.without(BLURRED))
    areas = images.original_sizes.prod(axis=1)
    filled = np.array([sum(map(bool, own)) for own in notes])
    preferred = np.lexsort((-areas, is_blurred, -filled)).tolist()
    pairs = near_copies(np.concatenate([thumbnails, thumbnails_of(validation)]))
    copies = across_groups([one for one in pairs if max(one[:2]) < count], images)
    copies += [one for one in pairs if min(one[:2]) < count <= max(one[:2])]
    preferred, val_paths = [*range(count, count + len(validation)), *preferred], validation.paths
    for copy, kept, score in originals_of(copies, preferred).values():
        if copy >= count:
            continue
        position = int(positions[copy])
        if kept >= count:
            kept -= count
            found.findings.append(Finding(position, LEAK, score, val_paths[kept], kept))
            found.dropped.add(position)
            continue
        original = int(positions[kept])
        found.findings.append(Finding(position, COPY, score, paths[kept], original))
        # If the two disagree, only the user knows which is right.
        if all(own in ("", other) for own, other in zip(notes[copy], notes[kept], strict=True)):
            found.dropped.add(position)
        elif images.classes:
            other = images.classes[images.labels[kept]]
            found.findings.append(Finding(position, LABEL, score, other, original))


def _annotations(images: ImageSet) -> list[tuple[str, ...]]:
    """Return each image's class, or else its other targets. Of a mask, only its presence counts."""
    if images.classes or not images.listing:
        return [("" if label == UNLABELLED else str(label),) for label in images.labels]
    columns = listed_columns(images.source, images.listing)
    targets = [columns[title] for title in target_titles(columns)]
    cells = [[c and "file" for c in own] if holds_files(own) else own for own in targets]
    return [tuple(own[row] for own in cells) for row in images.rows]


def _doubted_labels(found: Audit) -> Iterator[Finding]:
    """An outlier is far from every class, so its neighbours say nothing of its label."""
    labels, classes = found.images.labels[found.described], found.images.classes
    is_judged = (labels != UNLABELLED) & np.isin(found.described, found.without(OUTLIER))
    if is_judged.sum() < FEWEST_IMAGES or len(np.unique(labels[is_judged])) < 2:
        found.notes.append(
            f"No label was checked: that takes {FEWEST_IMAGES} labelled images of two classes or "
            "more. Tags, numbers and masks are not judged."
        )
        return
    positions = found.described[is_judged]
    scores, others, examples = label_doubts(found.vectors[is_judged], labels[is_judged])
    for n in np.flatnonzero(scores):
        beside = int(positions[examples[n]]) if examples[n] >= 0 else -1
        yield Finding(int(positions[n]), LABEL, float(scores[n]), classes[others[n]], beside)
