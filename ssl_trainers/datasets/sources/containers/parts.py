"""This module turns a listing of files into one of images, with a row for each slice or record."""

import io
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import IO

import numpy as np

from ssl_trainers.datasets.decode.pictures import DecodeError, ImageHeader
from ssl_trainers.datasets.sources.containers.unpacking import Container, PartReader
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.keys import digest

_WHOLE_FILE = -1


def with_parts(
    files: Listing,
    containers: Mapping[str, Container],
    problems: Mapping[str, str],
    named: Sequence[str] = (),
) -> Listing:
    """Give each of the `containers` a row for each part, which has the file's class and columns.

    `named` has, for each file, the only part to keep, or "" for all. A file with one of the
    `problems` has a single row, which cannot be opened.
    """
    if not (containers or problems or any(named)):
        return files
    names, origins, numbers = list[str](), list[int](), list[int]()
    readers: dict[str, PartReader] = {}
    for row, (name, only) in enumerate(itertools.zip_longest(files.names, named, fillvalue="")):
        if container := containers.get(name):
            if name not in readers:
                readers[name] = PartReader(files, row, container)
            parts = _parts(name, container.shape, only)
        elif only and name not in problems:
            raise UserError(f"{name}#{only} is listed, but {name} is one image. Drop the #{only}.")
        else:
            parts = {_WHOLE_FILE: f"{name}#{only}" if only else name}
        names += parts.values()
        numbers += parts
        origins += [row] * len(parts)

    def open_row(row: int) -> IO[bytes]:
        name = files.names[origins[row]]
        if name in problems:
            raise DecodeError(problems[name])
        if numbers[row] == _WHOLE_FILE:
            return files.open(origins[row])
        return io.BytesIO(readers[name](numbers[row]))

    def read(row: int) -> bytes:
        with open_row(row) as file:
            return file.read()

    def known_header(row: int) -> ImageHeader | None:
        container = containers.get(files.names[origins[row]])
        return container.header if container else None

    readings = sorted({container.reading for container in containers.values()})
    return replace(
        files.subset(origins),
        names=names,
        read=read,
        stamp=digest([files.stamp, *readings, *problems, *names]),
        opener=open_row,
        known_header=known_header,
        is_excerpt=files.is_excerpt,
    )


def _parts(name: str, shape: tuple[int, ...], only: str) -> dict[int, str]:
    """Return the names of the parts by their numbers. A name has an index for each axis."""
    if not only:
        places = itertools.product(*(map(str, range(length)) for length in shape))
        return {number: f"{name}#{'-'.join(place)}" for number, place in enumerate(places)}
    try:
        return {
            int(np.ravel_multi_index(tuple(map(int, only.split("-"))), shape)): f"{name}#{only}"
        }
    except (ValueError, TypeError):
        first, last = "-".join("0" * len(shape)), "-".join(str(length - 1) for length in shape)
        raise UserError(
            f"{name}#{only} is listed, but {name} has only #{first} to #{last}. Correct it."
        ) from None
