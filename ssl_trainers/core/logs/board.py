"""TensorBoard's event file is written at once, as a background writer dies on a full disk."""

import time
from pathlib import Path
from typing import Any

import numpy as np

_HISTOGRAM_BINS = 30


class Board:
    """TensorBoard forgets what earlier files in `folder` hold from step `purge_from` on."""

    def __init__(self, folder: Path, purge_from: int | None = None) -> None:
        from tensorboardX import summary  # slow to import
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto import event_pb2

        self._summary, self._events = summary, event_pb2
        folder.mkdir(parents=True, exist_ok=True)
        # Event files are named by the second, and TensorBoard reads them in order of name.
        self._file = EventsWriter(str(folder.absolute() / "events"), f".{time.time_ns()}")
        if purge_from is not None:
            self._write(purge_from, session_log={"status": event_pb2.SessionLog.START})

    def scalar(self, step: int, tag: str, value: float) -> None:
        self._write(step, summary=self._summary.scalar(tag, value))

    def histogram(self, step: int, tag: str, values: np.ndarray) -> None:
        self._write(step, summary=self._summary.histogram(tag, values, _HISTOGRAM_BINS))

    def picture(self, step: int, tag: str, file: Path, shape: tuple[int, ...]) -> None:
        """Write a PNG file, or a GIF, which TensorBoard plays."""
        sides = {"height": shape[0], "width": shape[1], "colorspace": 3}
        image = {**sides, "encoded_image_string": file.read_bytes()}
        self._write(step, summary={"value": [{"tag": tag, "image": image}]})

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def _write(self, step: int, **content: Any) -> None:
        self._file.write_event(self._events.Event(wall_time=time.time(), step=step, **content))
