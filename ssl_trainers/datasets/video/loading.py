"""Open what --data names as a VideoSet, cached as frames if it fits and sought if not."""

import math
import os
import shutil
from contextlib import suppress

import numpy as np

from ssl_trainers.datasets.cache.entries import cache_folder
from ssl_trainers.datasets.decode.pillow import Size
from ssl_trainers.datasets.loading.images import (
    DEFAULT_CACHE_GB,
    default_size,
    report_skipped,
)
from ssl_trainers.datasets.loading.pixel_warnings import warn_of_cropping
from ssl_trainers.datasets.loading.sets import number_classes
from ssl_trainers.datasets.video.clips import ActionClips
from ssl_trainers.datasets.video.decode import USUAL_RATE, Header, UnreadableVideo, open_video
from ssl_trainers.datasets.video.footage import Footage, Scan
from ssl_trainers.datasets.video.sources import VideoListing, list_videos
from ssl_trainers.datasets.video.video_set import VideoSet
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike

CLIP_FRAMES = 16
LARGEST_DEFAULT_SIDE = 36  # what a laptop trains on in minutes
_HIGHEST_DEFAULT_RATE = 30.5
_SAMPLED_HEADERS = 32
TOO_SHORT = "too short"


def open_videos(
    source: PathLike,
    size: Size | None = None,
    *,
    frames: int = CLIP_FRAMES,
    frame_rate: float | None = None,
    image_root: PathLike | None = None,
    cache_gb: float = DEFAULT_CACHE_GB,
) -> VideoSet:
    """Those that can be read and are as long as a clip; the others are named."""
    videos = scan_videos(os.fspath(source), size, frames, frame_rate, image_root, cache_gb)
    short = {name: why for name, why in videos.skipped.items() if why.startswith(TOO_SHORT)}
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
) -> VideoSet:
    listing = list_videos(source, image_root)
    headers = _some_headers(listing)
    sizes = [header[:2] for header in headers.values()]
    typical = np.median(sizes, axis=0).astype(int).tolist() if sizes else None
    size = size or default_size(typical, lambda side: min(side, LARGEST_DEFAULT_SIDE))
    scan = Scan(source, listing, (*size, 3), frame_rate or _default_rate(list(headers.values())))
    needed = _estimated_seconds(listing, headers) * scan.rate * math.prod(scan.shape)
    has_room = scan.is_cached() or needed < shutil.disk_usage(cache_folder()).free / 2
    footage = Footage(scan, cached=needed < cache_gb * 1e9 and has_room)
    rows = np.flatnonzero(footage.lengths >= frames)
    shown = np.array([(footage.notes[row]["height"], footage.notes[row]["width"]) for row in rows])
    remedy = "Give an --image-size with a height and a width."
    warn_of_cropping(source, [listing.names[row] for row in rows], shown, size, remedy=remedy)
    return VideoSet(
        source=source,
        pixels=footage,
        names=listing.names,
        checksums=np.array([note.get("checksum", 0) for note in footage.notes], np.uint32),
        rows=rows,
        labels=(numbered := number_classes([listing.classes[row] for row in rows]))[0],
        classes=numbered[1],
        skipped={
            name: note.get("problem") or f"{TOO_SHORT}: {length} of {frames} frames"
            for name, note, length in zip(
                listing.names, footage.notes, footage.lengths, strict=True
            )
            if length < frames
        },
        rule=ActionClips(frames),
    )


def _some_headers(listing: VideoListing) -> dict[int, Header]:
    headers = {}
    for row in np.unique(np.linspace(0, len(listing.names) - 1, _SAMPLED_HEADERS).astype(int)):
        with suppress(UnreadableVideo):
            headers[int(row)] = open_video(listing.path(row)).header()
    return headers


def _default_rate(headers: list[Header]) -> float:
    """That of the middle video, whose frames are then neither dropped nor repeated."""
    rates = sorted(header.rate for header in headers if header.rate) or [USUAL_RATE]
    rate = rates[(len(rates) - 1) // 2]
    return round(rate / math.ceil(rate / _HIGHEST_DEFAULT_RATE), 6)


def _estimated_seconds(listing: VideoListing, headers: dict[int, Header]) -> float:
    """From the sampled headers, scaled by the sizes of the files; infinite if none tells."""

    def stored_bytes(row: int) -> int:
        return sum(
            file.stat().st_size for file in open_video(listing.path(row)).files if file.exists()
        )

    timed = {row: header.seconds for row, header in headers.items() if header.seconds}
    if not timed:
        return math.inf
    total = sum(map(stored_bytes, range(len(listing.names))))
    return sum(timed.values()) * total / sum(map(stored_bytes, timed))
