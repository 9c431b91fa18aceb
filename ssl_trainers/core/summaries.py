"""What a run shows of itself: metrics.jsonl, TensorBoard and the montages."""

import json
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

from ssl_trainers.core.montage import displayable, filter_montage, image_montage, to_bytes
from ssl_trainers.core.run_folder import RunFolder
from ssl_trainers.engines.base import Arrays
from ssl_trainers.files import write_text

_FILTER_COLUMNS = 16
_FRAME_MILLISECONDS = 120
_HISTOGRAM_BINS = 30
_MOST_HISTOGRAM_VALUES = 50_000


class Summaries:
    """Opening at a step discards whatever a killed process logged beyond it."""

    def __init__(self, run: RunFolder, step: int) -> None:
        from tensorboardX import SummaryWriter  # slow to import, and only training needs it

        self._run = run
        _discard_after(run, step)
        self._metrics = run.metrics_file.open("a", encoding="utf-8")
        # Event files are named by the second, and TensorBoard reads them in order of name.
        self._board = SummaryWriter(
            str(run.tensorboard),
            purge_step=step + 1,
            flush_secs=10,
            max_queue=1000,
            filename_suffix=f".{time.time_ns()}",
        )

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        self._metrics.write(json.dumps({"step": step, **values}) + "\n")
        self._metrics.flush()
        for tag, value in values.items():
            self._board.add_scalar(tag, value, step)

    def details(
        self, step: int, details: Arrays, grids: Mapping[str, tuple[int, int]], weights: Arrays
    ) -> None:
        for tag, values in (details | weights).items():
            if tag in grids and values.ndim == 5:
                self._clips(step, tag, to_bytes(displayable(values)), grids[tag][1])
            elif tag in grids:
                rows, columns = grids[tag]
                rows = min(rows, math.ceil(len(values) / columns))
                self._image(step, tag, image_montage(to_bytes(displayable(values)), rows, columns))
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

    def _image(self, step: int, tag: str, picture: np.ndarray) -> None:
        self._board.add_image(tag, picture, step, dataformats="HWC")
        Image.fromarray(picture).save(self._picture_file(step, tag, "png"))

    def _clips(self, step: int, tag: str, clips: np.ndarray, columns: int) -> None:
        from tensorboardX.proto.summary_pb2 import Summary

        count, length = clips.shape[:2]
        by_time = clips.swapaxes(0, 1)
        self._image(step, tag, image_montage(np.concatenate(by_time), length, count))
        rows, columns = math.ceil(count / columns), min(count, columns)
        first, *rest = (Image.fromarray(image_montage(now, rows, columns)) for now in by_time)
        path = self._picture_file(step, tag, "gif")
        first.save(path, save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0)
        # TensorBoard plays a GIF that is logged as an image; `add_video` would need MoviePy.
        gif = Summary.Image(
            height=first.height,
            width=first.width,
            colorspace=3,
            encoded_image_string=path.read_bytes(),
        )
        summary = Summary(value=[Summary.Value(tag=f"{tag}_animated", image=gif)])
        self._board.file_writer.add_summary(summary, step)

    def _picture_file(self, step: int, tag: str, suffix: str) -> Path:
        self._run.images.mkdir(exist_ok=True)
        return self._run.images / f"{tag.replace('/', '-')}-{step:07d}.{suffix}"

    def _histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        # An odd stride does not keep to a few channels, whose count is nearly always even.
        values = values.ravel()[:: values.size // _MOST_HISTOGRAM_VALUES | 1].astype(np.float64)
        if len(values := values[np.isfinite(values)]):
            self._board.add_histogram(tag, values, step, bins=_HISTOGRAM_BINS)


def _discard_after(run: RunFolder, step: int) -> None:
    if run.metrics_file.exists():
        kept = [json.dumps(line) for line in run.metrics() if line["step"] <= step]
        write_text(run.metrics_file, "".join(f"{line}\n" for line in kept))
    for picture in [*run.images.glob("*-*.png"), *run.images.glob("*-*.gif")]:
        number = picture.stem.rpartition("-")[2]
        if number.isdecimal() and int(number) > step:
            picture.unlink()
