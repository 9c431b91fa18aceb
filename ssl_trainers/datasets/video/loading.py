"""This module opens what --data names as a VideoSet, cached if it fits and streamed if not."""

import math
import os

import numpy as np

from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.loading.headers import median_size, sample_headers
from ssl_trainers.datasets.loading.images import DEFAULT_CACHE_GB, default_size, report_skipped
from ssl_trainers.datasets.loading.pixel_warnings import warn_of_cropping
from ssl_trainers.datasets.loading.sets import listed_set
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.datasets.video.clips import ActionClips
from ssl_trainers.datasets.video.decode import USUAL_RATE, VideoHeader, open_video
from ssl_trainers.datasets.video.frames import VideoFrames
from ssl_trainers.datasets.video.sources import list_videos
from ssl_trainers.datasets.video.video_set import VideoSet
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike

CLIP_FRAMES = 16
LARGEST_DEFAULT_SIDE = 36  # what a laptop trains on in minutes
_HIGHEST_DEFAULT_RATE = 30.5
_TOO_SHORT = "too short"


def open_videos(
    source: PathLike,
    size: Size | None = None,
    *,
    frames: int = CLIP_FRAMES,
    frame_rate: float | None = None,
    image_root: PathLike | None = None,
    cache_gb: float = DEFAULT_CACHE_GB,
    with_classes: bool = True,
) -> VideoSet:
    """Open the videos that can be read and are as long as a clip, and name the others."""
    videos = scan_videos(
        os.fspath(source), size, frames, frame_rate, image_root, cache_gb, with_classes
    )
    short = {name: why for name, why in videos.skipped.items() if why.startswith(_TOO_SHORT)}
    damaged = {name: why for name, why in videos.skipped.items() if name not in short}
    report_skipped(videos.source, damaged, len(videos.names))
    if short:
        examples = first_few([f"{name} ({why})" for name, why in short.items()])
        summary = f"{len(short):,} of the {len(videos.names):,} videos in {videos.source}"
        if not len(videos):
            raise UserError(
                f"No video is as long as a clip: {examples}. Give longer videos, or train with "
                "fewer --frames or a higher --frame-rate."
            )
        log.warning(f"{summary} are shorter than a clip; skipping {examples}.")
    return videos


def scan_videos(
    source: str,
    size: Size | None,
    frames: int,
    frame_rate: float | None,
    image_root: PathLike | None,
    cache_gb: float,
    with_classes: bool = True,
) -> VideoSet:
    """Do what `open_videos` does, but leave the skipped videos for the caller to report."""
    listing = list_videos(source, image_root, with_classes)
    headers = sample_headers(listing, lambda row: open_video(listing.path(row)).header())
    typical = median_size(headers.values())
    size = size or default_size(typical, lambda side: min(side, LARGEST_DEFAULT_SIDE))
    rate = frame_rate or _default_rate(list(headers.values()))
    seconds = _estimated_seconds(listing, headers)
    pixels = VideoFrames(source, listing, (*size, 3), rate, cache_gb, seconds)
    checksums = np.array([note.get("checksum", 0) for note in pixels.notes], np.uint32)
    problems = {
        row: pixels.notes[row].get("problem") or f"{_TOO_SHORT}: {length} of {frames} frames"
        for row, length in enumerate(pixels.lengths)
        if length < frames
    }
    usable = listed_set(source, listing, pixels, checksums, problems)
    videos = VideoSet(**vars(usable), rule=ActionClips(frames))
    remedy = "Give an --image-size with a height and a width."
    warn_of_cropping(source, videos.paths, videos.native_sizes, size, remedy=remedy)
    return videos


def _default_rate(headers: list[VideoHeader]) -> float:
    """Return the median video's rate, so that its frames are neither dropped nor repeated."""
    rates = sorted(header.rate for header in headers if header.rate) or [USUAL_RATE]
    rate = rates[(len(rates) - 1) // 2]
    return round(rate / math.ceil(rate / _HIGHEST_DEFAULT_RATE), 6)


def _estimated_seconds(listing: Listing, headers: dict[int, VideoHeader]) -> float:
    """Scale the sampled lengths by the files' sizes. The result is infinite if none is known."""

    def stored_bytes(row: int) -> int:
        return sum(
            file.stat().st_size for file in open_video(listing.path(row)).files if file.exists()
        )

    timed = {row: header.seconds for row, header in headers.items() if header.seconds}
    if not timed:
        return math.inf
    total = sum(map(stored_bytes, range(len(listing.names))))
    return sum(timed.values()) * total / sum(map(stored_bytes, timed))
