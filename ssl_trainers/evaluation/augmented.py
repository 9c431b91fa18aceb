"""The views of an image that `embed` combines."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ssl_trainers.core.config.settings import Settings, setting
from ssl_trainers.datasets.decode.pillow import Size
from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.preprocess.views import View
from ssl_trainers.utils.errors import UserError


class Embedding(Settings):
    layer: str | None = setting(
        None, "conv1, conv2, ...; by default features, the last one's mean, or metric's emb"
    )
    batch_size: int | None = setting(None, "images at once; by default by their size", at_least=1)
    image_size: tuple[int, ...] | None = setting(
        None, "by default the run's, or 224", at_least=8, at_most=4096
    )
    per_tile: bool = setting(False, "a row for each tile of a large image, not their mean")
    flip_augment: bool = setting(False, "embed the mirror image too")
    crop_augment: Literal["center", "avgpool", "five"] | None = setting(
        None, "enlarge to the pre-crop size, then take the centre, all of it, or five crops"
    )
    aggregator: Literal["mean", "normalized_mean"] | None = setting(
        None, "how several views become one"
    )

    def __post_init__(self) -> None:
        several = self.flip_augment or self.crop_augment == "five"
        if several and not self.aggregator:
            raise UserError("Several views need an --aggregator: mean or normalized_mean.")
        if self.aggregator and not several:
            raise UserError(
                "--aggregator combines views. Give --flip-augment or --crop-augment five."
            )

    def views(self, size: Size, stored: Size) -> dict[str, View]:
        """By name, for an input of `size` from images of `stored`. Flipping precedes cropping."""
        if self.crop_augment in (None, "avgpool"):
            crops: dict[str, View] = {self.crop_augment or "resize": View(0, 0, *stored)}
        else:
            bottom, right = stored[0] - size[0], stored[1] - size[1]
            corners = {"center": (bottom // 2, right // 2)}
            if self.crop_augment == "five":
                corners |= {"top_left": (0, 0), "top_right": (0, right)}
                corners |= {"bottom_left": (bottom, 0), "bottom_right": (bottom, right)}
            crops = {name: View(*corner, *size) for name, corner in corners.items()}
        views = {f"original_{name}": view for name, view in crops.items()}
        for name, view in crops.items() if self.flip_augment else ():
            left = stored[1] - view.width - view.left
            views[f"original_flip_{name}"] = view._replace(left=left, mirrored=True)
        return views

    def combined(self, vectors: Sequence[np.ndarray]) -> np.ndarray:
        mean = np.mean(vectors, axis=0)
        return unit_rows(mean) if self.aggregator == "normalized_mean" else mean
