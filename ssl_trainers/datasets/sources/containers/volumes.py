"""The headers of DICOM, NIfTI and TIFF files are read once, to list their slices and their groups.

The index is kept in the cache. It has identifiers only as hashes, under a random key.
"""

import hmac
import json
import logging
import math
import secrets
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from ssl_trainers.datasets.cache.entries import cached_entry, rechecked_entry
from ssl_trainers.datasets.decode.formats.base import NotAnImage, Stacks, Volume
from ssl_trainers.datasets.decode.formats.registry import format_of
from ssl_trainers.datasets.decode.formats.slices import slice_file
from ssl_trainers.datasets.decode.formats.tiff import TIFF
from ssl_trainers.datasets.decode.measurements import require_room
from ssl_trainers.datasets.decode.pictures import (
    DecodeError,
    ImageHeader,
    as_decode_error,
    is_transient,
    require_within_limit,
)
from ssl_trainers.datasets.sources.containers.unpacking import Container, PartsFrom
from ssl_trainers.datasets.sources.file_names import volume_format_named
from ssl_trainers.datasets.sources.listing import VOLUME, Listing
from ssl_trainers.utils.console import with_progress
from ssl_trainers.utils.errors import first_few
from ssl_trainers.utils.keys import digest

MAX_SLICES = 200_000  # of one file
_SAMPLED_TIFFS = 256  # If none of them is a stack, the others are not opened.
_USUAL_CHANNELS, _MANY_CHANNELS = 4, 16
_INDEX, _VERSION = "volumes.json", 1


class Entry(NamedTuple):
    """This is what the index knows of one file."""

    shape: Sequence[int] = ()
    header: Sequence[Any] = ()
    run: int = 1
    stored_bytes: int = 0
    hashes: Mapping[str, str] = {}  # of its patient, study and series
    modality: str = ""
    unnamed_pages: int = 0
    problem: str = ""
    is_image: bool = True
    is_doubtful: bool = False  # its problem is transient, such as a missing permission


Index = Mapping[str, Entry]  # by the files' names


def index_volumes(
    files: Listing, source: str, stacks: Stacks | None, sliced: Collection[str] = ()
) -> Index:
    """Read the headers of the files that may be volumes. Those `sliced` are said to be."""
    rows: dict[bool, dict[str, int]] = {False: {}, True: {}}
    for row, name in enumerate(files.names):
        if found := volume_format_named(name):
            rows[found is TIFF][name] = row
    medical, tiffs = rows[False], {} if stacks == "channels" else rows[True]
    if not (medical or tiffs):
        return {}
    key = _hashing_key() if medical else b""

    def entries(chosen: Mapping[str, int]) -> dict[str, Entry]:
        named = with_progress(chosen.items(), "Reading headers", len(chosen))
        return {name: _entry(files, row, stacks, key) for name, row in named}

    def build(folder: Path) -> None:
        sample = list(tiffs)[:: 1 + len(tiffs) // _SAMPLED_TIFFS]
        found = entries({name: tiffs[name] for name in (*sample, *sliced) if name in tiffs})
        has_stacks = any(entry.shape for entry in found.values())
        found |= entries({n: row for n, row in tiffs.items() if has_stacks and n not in found})
        (folder / _INDEX).write_text(json.dumps(found | entries(medical)))

    def read(folder: Path) -> Index:
        return {name: Entry(*e) for name, e in json.loads((folder / _INDEX).read_text()).items()}

    def is_stale(folder: Path) -> bool:
        every = medical | tiffs
        doubtful = (every[name] for name, entry in read(folder).items() if entry.is_doubtful)
        return not all(_entry(files, row, stacks, key).is_doubtful for row in doubtful)

    subject = [_INDEX, _VERSION, Path(source).resolve(), stacks]
    stamp = digest([files.stamp, key.hex(), *sorted(sliced)])
    return read(rechecked_entry(subject, stamp, build, is_stale))


def volume_containers(index: Index, stacks: Stacks | None) -> dict[str, Container]:
    containers = {}
    for name, entry in index.items():
        if entry.shape:
            count, size = math.prod(entry.shape), entry.stored_bytes
            containers[name] = Container(
                tuple(entry.shape),
                starts=range(0, count, entry.run),
                open=partial(_slice_files, stacks=stacks),
                reading=f"stacks {stacks}",
                size=size,
                held=size * entry.run // count,
                header=ImageHeader(*entry.header),
            )
    return containers


def with_volume_groups(files: Listing, index: Index, source: str) -> Listing:
    """Group the files of a DICOM series, and mark each other volume as a group of its own."""
    entries = [index.get(name, Entry()) for name in files.names]
    groups = {VOLUME: [_volume(files, row, entry) for row, entry in enumerate(entries)]}
    for kind in dict.fromkeys(kind for entry in index.values() for kind in entry.hashes):
        groups[kind] = [entry.hashes.get(kind, "") for entry in entries]
    groups = {kind: keys for kind, keys in groups.items() if any(keys)}
    return replace(files, groups=groups, remarks=(*files.remarks, *_remarks(index, groups, source)))


def _volume(files: Listing, row: int, entry: Entry) -> str:
    if entry.hashes.get("series"):  # Careless anonymisers give all patients one series.
        return "".join(entry.hashes.values())
    return digest(files.place(row)) if entry.shape else ""


def _remarks(
    index: Index, groups: Mapping[str, Sequence[str]], source: str
) -> Iterator[tuple[int, str]]:
    if others := [name for name, entry in index.items() if not entry.is_image]:
        yield (
            logging.INFO,
            f"Passing over {len(others):,} DICOM files of {source} that are no images: "
            f"{first_few(others)}",
        )
    series, patients = (len(set(groups.get(kind, ())) - {""}) for kind in ("series", "patient"))
    if 1 < patients < series:
        yield (
            logging.INFO,
            f"{source} has {series:,} series of {patients:,} patients. Splits keep each series on "
            "one side, and with --group-by patient each patient.",
        )
    modalities = Counter(entry.modality for entry in index.values() if entry.modality)
    if len(modalities) > 1:
        counts = [f"{name} ({count:,})" for name, count in modalities.most_common()]
        yield (
            logging.WARNING,
            f"{source} mixes files of {first_few(counts, 8)}, whose values have different scales. "
            "Keep one modality, or give --image-kind picture to see each file as a viewer does.",
        )
    pages = {name: entry.unnamed_pages for name, entry in index.items()}
    if pages and pages[longest := max(pages, key=pages.__getitem__)] > _USUAL_CHANNELS:
        yield (
            logging.WARNING if pages[longest] > _MANY_CHANNELS else logging.INFO,
            f"{longest} does not say what its {pages[longest]:,} pages are, so they are read as "
            "channels. If they are slices, give --image-stacks slices.",
        )


def _entry(files: Listing, row: int, stacks: Stacks | None, key: bytes) -> Entry:
    try:
        with files.open(row) as file:
            found = format_of(file)
            if not (found and found.open_volume):  # It is decoded by its content.
                return Entry()
            volume = _open_volume(file, stacks)
    except NotAnImage as error:
        return Entry(problem=str(error), is_image=False)
    except DecodeError as error:
        return Entry(problem=str(error), is_doubtful=is_transient(error))
    hashes = {
        kind: hmac.digest(key, identifier, "sha256")[:12].hex() if identifier else ""
        for kind, identifier in volume.identifiers.items()
    }
    header = volume.header if volume.shape else ()
    return Entry(
        *(volume.shape, header, volume.run, volume.stored_bytes),
        *(hashes, volume.modality, volume.unnamed_pages),
    )


def _open_volume(file: IO[bytes], stacks: Stacks | None) -> Volume:
    found = format_of(file)
    if not (found and found.open_volume):
        raise DecodeError("it is no longer a volume")
    with as_decode_error():
        volume = found.open_volume(file, stacks)
    require_room(volume.stored_bytes)
    require_within_limit(volume.header.height, volume.header.width, None)
    if math.prod(volume.shape) > MAX_SLICES:
        raise DecodeError(f"more than {MAX_SLICES:,} slices")
    return volume


def _slice_files(file: IO[bytes], stacks: Stacks | None) -> PartsFrom:
    slices = _open_volume(file, stacks).slices
    return lambda start: map(slice_file, slices(start))


def _hashing_key() -> bytes:
    """Return this cache's key. Without it, no hash can be tried against known identifiers."""

    def build(entry: Path) -> None:
        (entry / "key").write_bytes(secrets.token_bytes(32))

    return (cached_entry(["hashing key"], "", build) / "key").read_bytes()
