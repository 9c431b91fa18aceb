"""Overlays show the truth and the prediction on their image, for the worst images first."""

import colorsys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image

from ssl_trainers.core.method.batch import Montage
from ssl_trainers.datasets.decode.masks import resized_mask
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.metrics.segmentation import mask_metrics
from ssl_trainers.tasks.base import Model, Tested
from ssl_trainers.tasks.masks.windows import segment
from ssl_trainers.utils.deferred import Tensor, ops
from ssl_trainers.utils.figures import picture_grid, shortened

_SHOWN, _SIDE, _OPACITY = 8, 192, 0.55
# The first eight are the colours of Okabe and Ito, which colour-blind readers can tell apart.
_COLOURS = "000000 e69f00 56b4e9 009e73 f0e442 0072b2 d55e00 cc79a7 ffffff 7a4fb5 a6d854 8c510a"


def with_colours(
    names: Sequence[str], own: Sequence[str | None], trained: Sequence[str]
) -> list[str]:
    """Give each class a colour: that of training, of the masks' files, or else one of ours."""
    if list(names) == ["0", "255"]:
        return ["#000000", "#ffffff"]
    further = (
        colorsys.hsv_to_rgb(n * 0.618 % 1, 0.5 + n % 3 / 4, 1 - n % 4 / 6) for n in range(256)
    )
    ours = [*_COLOURS.split(), *(bytes(round(255 * v) for v in rgb).hex() for rgb in further)]
    return [*trained, *(own[n] or f"#{ours[n]}" for n in range(len(trained), len(names)))]


def colour_table(colours: Sequence[str]) -> np.ndarray:
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)


def overlay_montage(
    images: Tensor, truth: Tensor, predicted: Tensor, errors: Tensor, colours: Sequence[str]
) -> Montage:
    """Show a training batch in three rows: the images in grey, their masks, and the predictions."""
    worst = ops.top_k(errors, count := min(_SHOWN, images.shape[0]))[1]
    grey = ops.mean(ops.take(images, worst, axis=0), axis=-1, keepdims=True)
    table = colour_table(colours).astype(np.float32) / 127.5 - 1
    paints = (
        ops.one_hot(ops.take(masks, worst, axis=0), len(colours)) for masks in (truth, predicted)
    )
    rows = [grey + _OPACITY * (ops.matmul(paint, table) - grey) for paint in paints]
    return Montage(ops.concatenate([ops.repeat(grey, 3, axis=-1), *rows]), 3, count)


def draw_worst(path: Path, panels: Mapping[str, Tested], data: DataInfo) -> None:
    """Each panel is a row. The columns are the images that the first gets most wrong."""
    first, table = next(iter(panels.values())), colour_table(data.target_info["colours"])
    places = [(part, n) for part, (images, _) in enumerate(first.parts) for n in range(len(images))]
    confusions = first.scores.predictions[: first.scores.count]
    at_hand = [
        row
        for row, confusion in enumerate(confusions)
        if confusion.any() and all(one.parts[places[row][0]][1] for one in panels.values())
    ]
    columns = []
    for row in sorted(at_hand, key=lambda row: _pixel_accuracy(confusions[row]))[:_SHOWN]:
        part, position = places[row]
        one = first.parts[part][0].subset(np.array([position]))
        cells = [(picture := _thumbnail(one), shortened(one.paths[0].rpartition("/")[2], 14))]
        cells.append((_overlay(picture, one.mask(0), table), "truth"))
        for title, (scores, parts) in panels.items():
            (predicted,) = segment(cast(Model, parts[part][1]), one, data)
            caption = f"{title} {_pixel_accuracy(scores.predictions[row]):.0%}"
            cells.append((_overlay(picture, predicted, table), caption))
        columns.append([(*cell, "black") for cell in cells])
    if rows := list(map(list, zip(*columns, strict=True))):
        picture_grid(path, "the worst images, with their shares of right pixels", rows)


def _pixel_accuracy(confusion: np.ndarray) -> float:
    return mask_metrics(confusion)["pixel_accuracy"]


def _thumbnail(one: ImageSet) -> np.ndarray:
    image = one.original(0)
    step = max(1, max(image.shape[:2]) // (2 * _SIDE))
    small = replace(one.like(image[None, ::step, ::step]), shown=one.shown)
    picture = Image.fromarray(small.pictures(np.arange(1))[0])
    picture.thumbnail((_SIDE, _SIDE))
    return np.asarray(picture)


def _overlay(picture: np.ndarray, mask: np.ndarray, table: np.ndarray) -> np.ndarray:
    """An ignored pixel keeps the picture's grey."""
    mask, grey = resized_mask(mask, picture.shape[:2]), picture.mean(axis=-1, keepdims=True)
    opacity = _OPACITY * (mask < len(table))[..., None]
    return (grey + opacity * (table[np.minimum(mask, len(table) - 1)] - grey)).astype(np.uint8)
