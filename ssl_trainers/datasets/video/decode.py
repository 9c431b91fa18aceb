"""A video decodes to the upright frames that a player shows, at even times and a chosen size.

A scan decodes it once from start to end and leaves a mark for each frame. With the marks, any
frames can later be sought, and are known to be the same.
"""

import math
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ssl_trainers.datasets.decode.decoder import Decoder, Shape
from ssl_trainers.datasets.decode.pictures import MAX_PIXELS, DecodeError, ImageHeader
from ssl_trainers.datasets.sources.file_names import is_picture_name
from ssl_trainers.datasets.sources.ignored import is_ignored_name

# The frame's place among those decoded, its timestamp, and the checksum of its pixels.
MARK = np.dtype([("ordinal", "<i8"), ("stamp", "<i8"), ("checksum", "<u4")])
NO_STAMP = np.iinfo(np.int64).min
USUAL_RATE = 25.0  # per second, where a video states none

# Not playlists, which would open other files and addresses.
_CONTAINERS = "mov,mp4,avi,matroska,webm,mpeg,mpegts,mpegvideo"
_LONGEST_HOLD = 10.0  # seconds; a longer jump of the clock is a splice
# Of a frame. Times are read this far into it, clear of the rounding of timestamps at the usual
# ratios of rates.
_INSIDE = 0.45
_REWINDS = (0, 1, 8, 64)  # seconds; MPEG streams have no index, and land near the time asked for


class VideoHeader(NamedTuple):
    """The header is what a video says of itself. Its length may be wrong, so it is an estimate."""

    height: int  # as shown
    width: int
    codec: str
    rate: float | None = None
    seconds: float | None = None


class Frame(NamedTuple):
    pixels: np.ndarray  # uint8, in the shape asked for
    ordinal: int
    stamp: int = NO_STAMP

    @property
    def mark(self) -> tuple[int, int, int]:
        return self.ordinal, self.stamp, zlib.crc32(self.pixels.tobytes())


def open_video(path: Path) -> "VideoFile | FrameFolder":
    return FrameFolder(path) if path.is_dir() else VideoFile(path)


class VideoFile:
    def __init__(self, path: Path) -> None:
        self.files = [path]

    def header(self) -> VideoHeader:
        with self._opened() as stream:
            if (first := next(stream.container.decode(stream), None)) is None:
                raise DecodeError("no frames")
            height, width = _shown_size(stream, first)
            seconds = stream.container.duration and stream.container.duration / 1e6
            return VideoHeader(height, width, stream.codec_context.name, _rate(stream), seconds)

    def scan(self, shape: Shape, rate: float) -> Iterator[Frame]:
        """Yield the frames, of which number i is on show i/rate seconds after the first."""
        with self._opened() as stream:
            convert = _Converter(stream, shape)
            inside, done = _INSIDE / max(rate, _rate(stream)), 0
            for ordinal, (frame, end) in enumerate(_with_ends(stream)):
                if (repeats := math.ceil((end - inside) * rate) - done) > 0:
                    yield from [Frame(convert(frame), ordinal, _stamp(stream, frame))] * repeats
                    done += repeats

    def fetch(self, shape: Shape, marks: np.ndarray) -> Iterator[np.ndarray]:
        """Return the frames of `marks`, which are in order and close together."""
        for rewind in (*(_REWINDS if marks[0]["stamp"] != NO_STAMP else ()), None):
            try:
                with closing(self._frames_from(shape, marks, rewind)) as frames:
                    found = dict(frames)
            except DecodeError:
                continue
            if all(n in found and zlib.crc32(found[n].tobytes()) == c for n, _, c in marks):
                return (found[mark["ordinal"]] for mark in marks)
        raise DecodeError("its frames differ")

    def _frames_from(
        self, shape: Shape, marks: np.ndarray, rewind: float | None
    ) -> Generator[tuple[int, np.ndarray]]:
        """Seek to `rewind` seconds before the first mark; None counts from the start."""
        wanted, (first, stamp, _) = set(marks["ordinal"].tolist()), marks[0].tolist()
        with self._opened() as stream:
            convert, ordinal = _Converter(stream, shape), 0 if rewind is None else None
            if rewind is not None:
                stream.container.seek(stamp - round(rewind / stream.time_base), stream=stream)
            for frame in stream.container.decode(stream):
                if ordinal is None:
                    if (found := _stamp(stream, frame)) > stamp:
                        return
                    if found < stamp:
                        continue
                    ordinal = first
                if ordinal in wanted:
                    yield ordinal, convert(frame)
                if (ordinal := ordinal + 1) > marks[-1]["ordinal"]:
                    return

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import av  # slow to import, and folders of frames do without it

        options = {"format_whitelist": _CONTAINERS}
        try:
            with av.open(
                str(self.files[0]), container_options=options, metadata_errors="ignore"
            ) as file:
                if (stream := file.streams.best("video")) is None or not stream.codec_context:
                    raise DecodeError("no video track in a known format")
                if stream.width * stream.height > MAX_PIXELS:
                    raise DecodeError(f"larger than {MAX_PIXELS:,} pixels")
                stream.codec_context.thread_count = 1  # videos are decoded side by side
                yield stream
        except MemoryError:  # the machine's fault, though FFmpeg's own is an FFmpegError too
            raise
        except (av.FFmpegError, OSError) as error:
            raise DecodeError(error.strerror or type(error).__name__) from error


class FrameFolder:
    """A folder of images is a video without times, so it has whatever rate is asked for."""

    def __init__(self, path: Path) -> None:
        names = (
            p for p in path.iterdir() if is_picture_name(p.name) and not is_ignored_name(p.name)
        )
        self.files = sorted(names, key=_natural_order)

    def header(self) -> VideoHeader:
        if not self.files:
            raise DecodeError("no frames")
        header = self._decode(0, (1, 1, 3))[1]
        return VideoHeader(
            header.height, header.width, "frames", None, len(self.files) / USUAL_RATE
        )

    def scan(self, shape: Shape, rate: float) -> Iterator[Frame]:
        return (Frame(self._decode(n, shape)[0], n) for n in range(len(self.files)))

    def fetch(self, shape: Shape, marks: np.ndarray) -> Iterator[np.ndarray]:
        for ordinal, _, checksum in marks:
            pixels = self._decode(ordinal, shape)[0] if ordinal < len(self.files) else None
            if pixels is None or zlib.crc32(pixels.tobytes()) != checksum:
                raise DecodeError("its frames differ")
            yield pixels

    def _decode(self, number: int, shape: Shape) -> tuple[np.ndarray, ImageHeader]:
        try:
            with self.files[number].open("rb") as file:
                # Frames that were each scaled by their own bits would flicker.
                frame, header = Decoder(shape[:2], shape[2], full_range=True)(file)
        except (OSError, DecodeError) as error:
            raise DecodeError(f"{self.files[number].name}: {error}") from error
        return frame.image, header


class _Converter:
    """The converter makes a frame RGB and upright, scales it, and crops its centre."""

    def __init__(self, stream: Any, shape: Shape) -> None:
        from av.video.reformatter import VideoReformatter

        self._stream, self._size, self._scaler = stream, shape[:2], VideoReformatter()
        self._is_mirrored: bool | None = None

    def __call__(self, frame: Any) -> np.ndarray:
        shown, turns = _shown_size(self._stream, frame), _quarter_turns(frame)
        scale = max(wanted / side for wanted, side in zip(self._size, shown, strict=True))
        height, width = (round(side * scale) for side in shown)
        stored = (height, width) if turns % 2 else (width, height)
        rgb = self._scaler.reformat(frame, *stored, "rgb24", interpolation="BILINEAR", threads=1)
        top, left = (height - self._size[0]) // 2, (width - self._size[1]) // 2
        if self._is_mirrored is None:  # asked once, as side data keeps its frame in memory
            self._is_mirrored = _is_mirrored(frame)
        upright = np.rot90(rgb.to_ndarray()[:: -1 if self._is_mirrored else 1], turns)
        return upright[top : top + self._size[0], left : left + self._size[1]].copy()


def _with_ends(stream: Any) -> Iterator[tuple[Any, float]]:
    """Yield each frame, with the seconds from the start of the first to its own end."""
    usual, tick = 1 / _rate(stream), float(stream.time_base)
    # An MPEG program stream has an even rate, and stamps that are partly FFmpeg's guesses.
    is_even = stream.container.format.name in ("mpeg", "mpegvideo")
    previous, clock = None, 0.0
    for frame in stream.container.decode(stream):
        if previous is not None:
            stamps = _stamp(stream, previous), _stamp(stream, frame)
            gap = 0 if is_even or NO_STAMP in stamps else (stamps[1] - stamps[0]) * tick
            clock += gap if 0 < gap <= _LONGEST_HOLD else usual
            yield previous, clock
        previous = frame
    if previous is not None:
        yield previous, clock + usual


def _stamp(stream: Any, frame: Any) -> int:
    """Return the timestamp. AVI stores decoding times alone, so B-frames disorder its `pts`."""
    stamp = frame.dts if stream.container.format.name == "avi" else frame.pts
    return NO_STAMP if stamp is None else stamp


def _rate(stream: Any) -> float:
    return float(stream.average_rate or stream.guessed_rate or USUAL_RATE)


def _quarter_turns(frame: Any) -> int:
    """Return how often a player turns the frame anticlockwise."""
    return round(frame.rotation / 90) % 4


def _is_mirrored(frame: Any) -> bool:
    """Tell whether the rows are to be reversed before the frame is turned.

    FFmpeg's rotation follows from where the display matrix sends the x axis. If the determinant is
    negative, the y axis points the other way than that rotation would have it.
    """
    if (stored := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False
    a, b, _, c, d = np.frombuffer(stored, np.int32)[:5].tolist()
    return a * d < b * c


def _shown_size(stream: Any, frame: Any) -> tuple[int, int]:
    width = max(1, round(frame.width * (stream.sample_aspect_ratio or 1)))
    return (width, frame.height) if _quarter_turns(frame) % 2 else (frame.height, width)


def _natural_order(path: Path) -> list[Any]:
    """Return a sort key by which frame 10 follows frame 9."""
    pieces = re.split(r"([0-9]+)", path.name.lower())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
