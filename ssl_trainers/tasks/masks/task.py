"""In the task `masks`, each pixel has a class, and is scored at the mask's own size."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ssl_trainers import models
from ssl_trainers.core.method.batch import Batch
from ssl_trainers.core.state.output_guard import results_folder
from ssl_trainers.datasets.decode.masks import resized_mask
from ssl_trainers.datasets.image_set import TARGETS, DataInfo, ImageSet
from ssl_trainers.datasets.labels.columns import Column
from ssl_trainers.datasets.labels.folds import Fold, groups_of, iterative_folds
from ssl_trainers.datasets.labels.masks import (
    find_masks,
    has_mask_folder,
    require_partners,
    survey_masks,
)
from ssl_trainers.datasets.sources.columns import holds_files
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing
from ssl_trainers.losses.classification import cross_entropy
from ssl_trainers.metrics.intervals import Limits
from ssl_trainers.metrics.scores import Scores
from ssl_trainers.metrics.segmentation import confusion_of, mask_metrics, overlaps
from ssl_trainers.tasks.base import ANY_TARGET, Model, Summaries, Task, Tested, attached
from ssl_trainers.tasks.masks.files import write_masks
from ssl_trainers.tasks.masks.overlays import draw_worst, overlay_montage, with_colours
from ssl_trainers.tasks.masks.pixels import MASKS, class_emphasis, joined_layers
from ssl_trainers.tasks.masks.windows import segment, window_info
from ssl_trainers.utils.console import log, with_progress
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike

_MASK_HEADING = re.compile("mask|label|annotation|seg|target", re.IGNORECASE)


@dataclass
class Masks(Task):
    """An image's target counts each class's pixels, and `test` gives its confusion matrix."""

    metric = "mIoU"
    limits: ClassVar[Mapping[str, Limits]] = dict.fromkeys(
        ("mIoU", "mean_dice", "pixel_accuracy"), (0, 1)
    )
    is_dense = True
    accepts = ("target",)
    output_name = "probabilities"
    loss_name = "softmax_loss"

    target: tuple[str, ...] | None = None

    @classmethod
    def recognises(cls, source: Path, columns: Sequence[Column]) -> str | None:
        for column in columns:
            if _MASK_HEADING.search(column.title) and holds_files(column.cells):
                return f"the column '{column.title}' names images"
        return "masks lie beside images/" if has_mask_folder(source) else None

    def names(self, data: DataInfo) -> Sequence[str]:
        return data.target_info["names"]

    def read_targets(self, images: ImageSet) -> np.ndarray:
        return np.asarray(self.with_targets(images).annotations[TARGETS])

    @property
    def opening(self) -> Mapping[str, bool]:
        return {**super().opening, "uncropped": True}

    def listed_labels(self, source: str, listing: Listing) -> Sequence[str]:
        require_partners(source, listing)
        masks = find_masks(source, listing, self.target or ())
        return [ANY_TARGET if name in masks.rows else NO_CLASS for name in listing.names]

    def with_targets(self, images: ImageSet, trained_on: DataInfo | None = None) -> ImageSet:
        masks = find_masks(images.source, images.listing, self.target or ())
        if images.listing and not images.listing.is_excerpt:
            require_partners(images.source, images.listing)
        masked = images.subset(np.flatnonzero([name in masks.rows for name in images.paths]))
        if len(masked) < len(images):
            log.info(
                f"Leaving out {len(images) - len(masked):,} unlabelled rows of {images.source}"
            )
        trained = trained_on.target_info if trained_on else {}
        store, counts, info = survey_masks(masked, masks, trained.get("names", ()))
        masked = masked.subset(np.flatnonzero(counts[masked.rows].any(axis=1)))  # not all ignored
        info["colours"] = with_colours(info["names"], info["colours"], trained.get("colours", ()))
        info |= {key: trained.get(key, own) for key, own in window_info(masked).items()}
        return attached(masked.with_masks(store), counts, info)

    def folds(self, images: ImageSet, count: int, seed: int) -> list[Fold]:
        return iterative_folds(self.targets(images) > 0, count, seed, groups_of(images))

    def training_examples(self, images: ImageSet) -> ImageSet:
        """Each image, or each of its tiles, gets its mask at the size that the network sees."""
        emphasis, tiles = class_emphasis(self.targets(images).sum(axis=0)), images.each_tile()
        masks = np.zeros((len(tiles.names), *tiles.size), np.uint8)
        for position in with_progress(range(len(tiles)), "Reading masks", len(tiles)):
            masks[tiles.rows[position]] = resized_mask(tiles.mask(position), tiles.size)
        info = images.target_info | {"class_weights": emphasis.round(6).tolist()}
        return replace(tiles, annotations=tiles.annotations | {MASKS: masks}, target_info=info)

    def batch_targets(self, batch: Batch) -> Tensor:
        return ops.cast(batch.annotations[MASKS], "int32")

    def moved(self, batch: Batch, move: Callable[[Tensor], Tensor]) -> Batch:
        masks = move(ops.expand_dims(ops.cast(batch.annotations[MASKS], "float32"), -1))
        return replace(batch, annotations={**batch.annotations, MASKS: ops.squeeze(masks, -1)})

    def build_head(
        self, dense_head: Callable[[int], Any], shapes: Mapping[str, Sequence[int]], data: DataInfo
    ) -> Any:
        levels = [
            (data.height, data.width, data.channels),
            *(shapes[n] for n in joined_layers(shapes)),
        ]
        return models.mask_decoder("head", levels, len(self.names(data)))

    def head_input(self, maps: Mapping[str, Tensor], images: Tensor) -> Any:
        shapes = {name: values.shape[1:] for name, values in maps.items()}
        return [images, *(maps[name] for name in joined_layers(shapes))]

    def loss(self, outputs: Tensor, targets: Tensor, data: DataInfo) -> Tensor:
        """An ignored pixel's number is beyond the classes, so it counts as no loss."""
        return cross_entropy(
            outputs, targets, np.array(data.target_info["class_weights"], np.float32)
        )

    def activation(self, outputs: Tensor, data: DataInfo) -> Tensor:
        return ops.softmax(outputs)

    def summaries(
        self, images: Tensor, outputs: Tensor, targets: Tensor, data: DataInfo
    ) -> Summaries:
        predicted = ops.cast(ops.argmax(outputs, axis=-1), "int32")
        is_wrong = ops.logical_and(ops.not_equal(predicted, targets), targets < outputs.shape[-1])
        errors = ops.mean(ops.cast(is_wrong, "float32"), axis=(1, 2))
        montage = overlay_montage(images, targets, predicted, errors, data.target_info["colours"])
        return Summaries(
            {"accuracy/wrong_pixels": ops.mean(errors)}, images={"imgs/masks": montage}
        )

    def test(self, model: Model, images: ImageSet, data: DataInfo) -> np.ndarray:
        truths, classes = map(images.mask, range(len(images))), len(images.target_info["names"])
        pairs = zip(truths, segment(model, images, data), strict=True)
        return np.array([confusion_of(truth, predicted, classes) for truth, predicted in pairs])

    def metrics(self, targets: np.ndarray, predictions: np.ndarray) -> Mapping[str, float]:
        return mask_metrics(predictions.sum(axis=0))

    def summary(self, scores: Scores, data: DataInfo) -> dict[str, Any]:
        iou, dice = overlaps(scores.predictions.sum(axis=0))
        tested = {name: n for n, name in enumerate(self.names(data)) if np.isfinite(iou[n])}
        return scores.summary() | {
            "per_class_iou": {name: float(iou[n]) for name, n in tested.items()},
            "per_class_dice": {name: float(dice[n]) for name, n in tested.items()},
            "untested_classes": [name for name in self.names(data) if name not in tested],
        }

    def plot(self, stem: Path, panels: Mapping[str, Tested], data: DataInfo) -> None:
        draw_worst(stem.with_suffix(".png"), panels, data)

    def claim_output(self, out: PathLike, inputs: Sequence[object]) -> Path:
        if Path(out).suffix.lower() in (".csv", ".png"):
            raise UserError(
                f"This model writes a mask for each image. Give --out a folder, not {out}."
            )
        return results_folder(out, "predict", inputs)

    def write_predictions(self, out: Path, model: Model, images: ImageSet, data: DataInfo) -> None:
        write_masks(out, images.paths, segment(model, images, data), data)
