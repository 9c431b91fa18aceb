"""Summaries write a run's metrics.jsonl, its TensorBoard events and its montages."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from ssl_trainers.core.logs.board import Board
from ssl_trainers.core.logs.montage import filter_montage, image_montage
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.decode.display import Display
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Arrays

_FILTER_COLUMNS = 16
_FRAME_MILLISECONDS = 120
_MOST_HISTOGRAM_VALUES = 50_000


class Summaries:
    """Opening at a step discards whatever a killed process logged beyond it."""

    def __init__(self, run: RunFolder, step: int, images: ImageSet) -> None:
        self._run = run
        self._channels, self._display = images.pixels.shape[-1], images.display
        _discard_after(run, step)
        self._metrics = run.metrics_file.open("a", encoding="utf-8")
        self._board = Board(run.tensorboard, purge_from=step + 1)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._metrics.write(json.dumps({"step": step, **values}) + "\n")
        self._metrics.flush()
        for tag, value in values.items():
            self._board.scalar(step, tag, value)
        self._board.flush()

    def details(
        self, step: int, details: Arrays, grids: Mapping[str, tuple[int, int]], weights: Arrays
    ) -> None:
        for tag, values in (details | weights).items():
            if tag in grids and values.ndim == 5:
                self._clips(step, tag, self._visible(values), grids[tag][1])
            elif tag in grids:
                rows, columns = grids[tag]
                rows = min(rows, math.ceil(len(values) / columns))
                self._image(step, tag, image_montage(self._visible(values), rows, columns))
            else:
                self._histogram(step, tag, values)
        kernels = (v for name, v in weights.items() if name.startswith("backbone/") and v.ndim >= 4)
        if (first := next(kernels, None)) is not None:
            first = first[len(first) // 2] if first.ndim == 5 else first  # the middle of its time
            rows = math.ceil(first.shape[-1] / _FILTER_COLUMNS)
            self._image(step, "weights/conv_1", filter_montage(first, rows, _FILTER_COLUMNS))

    def flush(self) -> None:
        os.fsync(self._metrics.fileno())
        self._board.flush()

    def close(self) -> None:
        self._metrics.close()
        self._board.close()

    def _visible(self, images: np.ndarray) -> np.ndarray:
        if images.dtype == np.uint8:  # a plot
            return images
        return (self._display if images.shape[-1] == self._channels else Display())(images, -1, 1)

    def _image(self, step: int, tag: str, picture: np.ndarray) -> None:
        Image.fromarray(picture).save(path := self._picture_file(step, tag, "png"))
        self._board.picture(step, tag, path, picture.shape)

    def _clips(self, step: int, tag: str, clips: np.ndarray, columns: int) -> None:
        count, length = clips.shape[:2]
        by_time = clips.swapaxes(0, 1)
        self._image(step, tag, image_montage(np.concatenate(by_time), length, count))
        rows, columns = math.ceil(count / columns), min(count, columns)
        first, *rest = (Image.fromarray(image_montage(now, rows, columns)) for now in by_time)
        path = self._picture_file(step, tag, "gif")
        first.save(path, save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)
        self._board.picture(step, f"{tag}_animated", path, first.size[::-1])

    def _picture_file(self, step: int, tag: str, suffix: str) -> Path:
        self._run.images.mkdir(exist_ok=True)
        return self._run.images / f"{tag.replace('/', '-')}-{step:07d}.{suffix}"

    def _histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        # An odd stride does not keep to a few channels, whose count is nearly always even.
        values = values.ravel()[:: values.size // _MOST_HISTOGRAM_VALUES | 1].astype(np.float64)
        if len(values := values[np.isfinite(values)]):
            self._board.histogram(step, tag, values)


def _discard_after(run: RunFolder, step: int) -> None:
    if run.metrics_file.exists():
        run.write_metrics(line for line in run.metrics() if line["step"] <= step)
    for number, _, picture in run.montages():
        if number > step:
            picture.unlink()
