"""The files of a source become its examples: each image, slice of a volume or row of Parquet."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ssl_trainers.datasets.decode.formats.dicom import DICOM
from ssl_trainers.datasets.decode.formats.registry import format_of
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.decode.pictures import DecodeError
from ssl_trainers.datasets.first_release import AS_FIRST_RELEASED
from ssl_trainers.datasets.sources.containers.parquet import parquet_container
from ssl_trainers.datasets.sources.containers.parts import with_parts
from ssl_trainers.datasets.sources.containers.volumes import (
    index_volumes,
    volume_containers,
    with_volume_groups,
)
from ssl_trainers.datasets.sources.file_names import extra_for, is_image_name, is_parquet_name
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.extras import Extra

_TOLERATED_FILES, _TOLERATED_SHARE = 10, 0.05


def are_too_many_to_skip(skipped: int, total: int) -> bool:
    return skipped > min(total / 2, max(_TOLERATED_FILES, _TOLERATED_SHARE * total))


def examples_in(
    files: Listing, source: str, reading: ReadOptions, parts: Sequence[str] = ()
) -> Listing:
    """List the examples. A manifest has `parts`: for each file the one that it names, or ""."""
    if AS_FIRST_RELEASED.get():
        return files
    files, parts = _without(*_lacking_extras(files, source), parts)
    sliced = {name for name, part in zip(files.names, parts, strict=False) if part}
    index = index_volumes(files, source, reading.stacks, sliced)
    if index:
        files = with_volume_groups(files, index, source)
        others = {name for name, entry in index.items() if not entry.is_image}
        files, parts = _without(files, others, parts)
    containers = volume_containers(index, reading.stacks)
    shards = {name: row for row, name in enumerate(files.names) if is_parquet_name(name)}
    containers |= {n: parquet_container(files, row, reading.image_key) for n, row in shards.items()}
    problems = {name: entry.problem for name, entry in index.items() if entry.problem}
    return with_parts(files, containers, problems, parts)


def _lacking_extras(files: Listing, source: str) -> tuple[Listing, set[str]]:
    """Find the files whose library is not installed. A few are left out, and more are refused."""
    needing: dict[Extra, dict[str, int]] = defaultdict(dict)
    for row, name in enumerate(files.names):
        if extra := extra_for(name):
            needing[extra][name] = row
    left_out, remarks = set(), [*files.remarks]
    for extra, rows in needing.items():
        try:
            extra.require()
        except ImportError:
            # A manifest may name any kind of image without an ending.
            names = [n for n, row in rows.items() if is_image_name(n) or _is_dicom(files, row)]
            named = f"{first_few(names, 3)} in {source}"
            if are_too_many_to_skip(len(names), len(set(files.names))):
                raise UserError(f"{named} cannot be read. {extra.remedy}") from None
            left_out.update(names)
            remarks += [(logging.WARNING, f"Leaving out {named}. {extra.remedy}")] * bool(names)
    return replace(files, remarks=remarks), left_out


def _is_dicom(files: Listing, row: int) -> bool:
    with suppress(DecodeError), files.open(row) as file:
        return format_of(file) is DICOM
    return False


def _without(
    files: Listing, left_out: set[str], parts: Sequence[str]
) -> tuple[Listing, Sequence[str]]:
    if not left_out:
        return files, parts
    rows = [row for row, name in enumerate(files.names) if name not in left_out]
    kept = replace(files.subset(rows), is_excerpt=files.is_excerpt)
    return kept, [parts[row] for row in rows] if parts else ()
