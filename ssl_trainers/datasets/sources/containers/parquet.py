"""pyarrow reads Parquet files with a column of images, as Hugging Face stores data sets."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

from ssl_trainers.datasets.decode.pictures import DecodeError, as_decode_error
from ssl_trainers.datasets.sources.containers.unpacking import Container, PartsFrom
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.datasets.sources.members import refuse_bomb
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.extras import Extra

_EXTRA = Extra("parquet", "pyarrow.parquet", "Parquet")
_IMAGE_COLUMNS = ("image", "img")
_ROWS_AT_ONCE, _READ_AHEAD = 8, 1 << 20  # so that a row group need not fit in memory
_LONGEST_CELLS = 256  # bytes on average; longer texts are neither targets nor groups
_BYTES_PER_ROW = 1000  # that a listed row counts for, against the limit on unpacking


class Columns(NamedTuple):
    cells: dict[str, list[str]]  # by title, as a manifest would have them
    named_classes: list[str]  # the titles of those whose numbers were replaced by class names


def parquet_container(files: Listing, row: int, image_key: str | None) -> Container:
    with _opened(files, row) as (parquet, where):
        column, metadata = _image_column(parquet, image_key, where), parquet.metadata
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        sizes = [group.total_byte_size for group in groups]
        refuse_bomb(files.place(row)[0], sum(sizes) + _BYTES_PER_ROW * metadata.num_rows)
        counts = [chunk.statistics for chunk in _chunks(metadata) if chunk.path_in_schema == column]
        if metadata.num_rows and sum(n.null_count or 0 for n in counts if n) == metadata.num_rows:
            raise UserError(
                f"{where} has no bytes in '{column}', so its images are elsewhere. Name their "
                "folder, or save the table as a .csv manifest."
            )
        starts = [0, *itertools.accumulate(group.num_rows for group in groups)][:-1]
    return Container(
        (metadata.num_rows,),
        starts,
        partial(_images, column=column, starts=starts),
        reading=column,
        size=sum(sizes),
        held=max(sizes, default=0),
    )


def parquet_columns(files: Listing, row: int) -> Columns:
    """Return the columns of numbers, short texts and lists of them. No image is read."""
    with _opened(files, row) as (parquet, where):
        sizes: Counter[str] = Counter()
        for chunk in _chunks(parquet.metadata):
            sizes[chunk.path_in_schema.partition(".")[0]] += chunk.total_uncompressed_size
        most = _LONGEST_CELLS * parquet.metadata.num_rows + _READ_AHEAD
        schema = parquet.schema_arrow
        titles = [one.name for one in schema if _is_plain(one.type) and sizes[one.name] <= most]
        table, names = parquet.read(titles, use_threads=False), _class_names(schema)
        cells = {
            title: [_cell(v, names.get(title), where) for v in table.column(title).to_pylist()]
            for title in titles
        }
    return Columns(cells, [t for t in titles if t in names and not schema.field(t).type.num_fields])


@contextmanager
def _opened(files: Listing, row: int) -> Iterator[tuple[Any, str]]:
    path, member = files.place(row)
    where = f"{path}/{member}" if member else str(files.path(row))
    try:
        _EXTRA.require()
    except ImportError as error:
        raise UserError(f"{where} cannot be read. {error}") from None
    try:
        with files.open(row) as file, as_decode_error():
            if file.read(32).startswith(b"version https://git-lfs"):
                raise UserError(f"{where} is only a pointer to a file. Run 'git lfs pull'.")
            yield _parquet_file(file), where
    except DecodeError as error:
        raise UserError(
            f"{where} is not a whole Parquet file ({error}). Copy or download it again."
        ) from None


def _parquet_file(file: IO[bytes]) -> Any:
    from pyarrow.parquet import ParquetFile

    return ParquetFile(file, buffer_size=_READ_AHEAD, pre_buffer=False)


def _chunks(metadata: Any) -> Iterator[Any]:
    for number in range(metadata.num_row_groups):
        yield from map(metadata.row_group(number).column, range(metadata.num_columns))


def _images(file: IO[bytes], column: str, starts: list[int]) -> PartsFrom:
    import pyarrow

    parquet = _parquet_file(file)

    def images_from(start: int) -> Iterator[bytes]:
        for group in range(starts.index(start), len(starts)):
            for batch in parquet.iter_batches(_ROWS_AT_ONCE, [group], [column], use_threads=False):
                cells = batch.column(0)
                cells = cells.flatten()[0] if pyarrow.types.is_struct(cells.type) else cells
                yield from (cell or b"" for cell in cells.to_pylist())

    return images_from


def _image_column(parquet: Any, image_key: str | None, where: str) -> str:
    """Return the path of the images' bytes in the schema, such as `image.bytes`."""
    found = {}
    for field in parquet.schema_arrow:
        inner = [field.type.field(number) for number in range(field.type.num_fields)]
        if _is_binary(field.type):
            found[field.name] = field.name
        elif any(one.name == "bytes" and _is_binary(one.type) for one in inner):
            found[field.name] = f"{field.name}.bytes"
    if not found:
        raise UserError(
            f"{where} has no column of images, but {first_few(parquet.schema_arrow.names, 12)}. If "
            "it lists their paths, save it as a .csv manifest."
        )
    usual = [name for name in found if name.lower() in _IMAGE_COLUMNS or len(found) == 1]
    if (chosen := image_key or next(iter(usual), None)) not in found:
        raise UserError(
            f"{where} has images in {first_few(list(found))}. Name one of them with --image-key."
        )
    return found[chosen]


def _is_binary(kind: Any) -> bool:
    from pyarrow import types

    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)


def _is_plain(kind: Any) -> bool:
    from pyarrow import types

    kind = getattr(kind, "value_type", kind)  # of a list, or of a categorical column
    is_text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
    return is_text or is_number or types.is_boolean(kind) or types.is_date(kind)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """Return the names of each ClassLabel column, which Hugging Face keeps in the schema."""
    notes = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    found = {}
    for title, feature in (notes.get("info", notes).get("features") or {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and inner.get("_type") == "ClassLabel" and inner.get("names"):
            counts = Counter(names := list(map(str, inner["names"])))
            # ImageNet has two classes called crane.
            found[title] = [f"{n} ({i})" if counts[n] > 1 else n for i, n in enumerate(names)]
    return found


def _cell(value: Any, names: list[str] | None, where: str) -> str:
    if isinstance(value, list):
        return ";".join(_cell(item, names, where) for item in value) + ";"
    if value is None or value != value:  # NaN is not itself
        return ""
    if not (names and isinstance(value, int)):
        return str(value).strip()
    if value >= len(names):
        raise UserError(
            f"{where} has the label {value}, but names {len(names)} classes. Repair it."
        )
    return names[value] if value >= 0 else ""
