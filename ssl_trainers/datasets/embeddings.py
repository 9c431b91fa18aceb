"""This module reads the HDF5 files of `embed`, and other programs' files that hold only `emb`."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.datasets.decode.decoder import Decoder
from ssl_trainers.datasets.decode.display import Display
from ssl_trainers.datasets.decode.formats.base import Stacks
from ssl_trainers.datasets.decode.gaps import filled
from ssl_trainers.datasets.decode.measurements import read_header, read_values
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.decode.pictures import DecodeError
from ssl_trainers.datasets.decode.tiling import resized
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.loading.images import is_npz, native_shape, open_images
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.datasets.sources.file_names import is_image_name, is_parquet_name
from ssl_trainers.datasets.sources.listing import Listing
from ssl_trainers.datasets.sources.manifest import MANIFEST_SUFFIXES, manifest_rows
from ssl_trainers.datasets.sources.table import read_table
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Embeddings:
    file: Path
    vectors: np.ndarray  # float32 [N, D]
    paths: Sequence[str] | None = None
    identities: Sequence[str] | None = None  # '' where an image has none
    data: str | None = None  # where the images were, as given to --data and --image-root
    image_root: str | None = None
    metric: str | None = None  # the distance that they were trained for

    @property
    def root(self) -> str:
        """Embeddings with the same root mean the same image by the same path."""
        if self.data and self.data.lower().endswith(MANIFEST_SUFFIXES):
            return os.path.realpath(self.image_root or os.path.dirname(self.data))
        if self.data and is_parquet_name(self.data):
            return os.path.realpath(os.path.dirname(self.data))
        return os.path.realpath(self.data or self.file)

    def described_by(self, manifest: PathLike) -> "Embeddings":
        """Return a copy with the manifest's paths and identities. Its images need not exist."""
        if not Path(manifest).is_file():
            raise UserError(f"{manifest} is not a file. Name the CSV manifest of {self.file}.")
        paths, identities = manifest_rows(read_table(Path(manifest), is_image_name))
        if len(paths) != len(self.vectors) or (self.paths or paths) != paths:
            raise UserError(
                f"The {len(paths):,} rows of {manifest} are not the {len(self.vectors):,} of "
                f"{self.file}. Give the manifest that was embedded."
            )
        return replace(self, paths=paths, identities=identities, data=os.path.abspath(manifest))

    def of(self, images: ImageSet) -> np.ndarray:
        """Return a vector for each of `images`, by its path or else by its row in the data."""
        if self.paths is None:
            if len(self.vectors) == len(images.names):
                return self.vectors[images.rows]
            problem = f"has {len(self.vectors):,} rows for {len(images.names):,} images"
        else:
            rows = {path: row for row, path in enumerate(self.paths)}
            if not (missing := [path for path in images.paths if path not in rows]):
                return self.vectors[[rows[path] for path in images.paths]]
            problem = f"lacks {first_few(missing)}"
        raise UserError(f"{self.file} {problem}. Write it with 'embed' from {images.source}.")


def read_embeddings(path: PathLike) -> Embeddings:
    import h5py  # slow to import

    if not Path(path).is_file():
        raise UserError(f"{path} is not a file. Name one that 'embed' wrote.")
    try:
        with h5py.File(path, "r") as file:
            if (version := file.attrs.get("format_version", 0)) > FORMAT_VERSION:
                raise UserError(f"{path} has format {version}. Upgrade ssl-trainers to open it.")
            vectors = np.asarray(file["emb"], np.float32)
            paths, identities = (_texts(file.get(name)) for name in ("paths", "identities"))
            notes = {name: file.attrs.get(name) for name in ("data", "image_root", "metric")}
    except (OSError, KeyError, TypeError, ValueError):
        raise UserError(
            f"{path} is not an HDF5 file with numbers under 'emb'. Write one with 'embed'."
        ) from None
    if vectors.ndim != 2 or not vectors.size:
        raise UserError(f"'emb' in {path} has shape {vectors.shape}. It needs a row per image.")
    if any(texts is not None and len(texts) != len(vectors) for texts in (paths, identities)):
        raise UserError(f"{path} has more or fewer names than rows of 'emb'. Embed it again.")
    if len(broken := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
        raise UserError(f"Rows {first_few(list(broken))} of {path} are not finite. Embed again.")
    texts = {name: os.fsdecode(note) for name, note in notes.items() if note is not None}
    return Embeddings(Path(path), vectors, paths, identities, **texts)


def _texts(dataset: Any) -> list[str] | None:
    return None if dataset is None else list(dataset.asstr("utf-8", "surrogateescape")[:])


def thumbnails(embeddings: Embeddings, rows: Sequence[int], height: int) -> list[np.ndarray]:
    """Return the images of some rows as uint8 RGB, in their own proportions."""
    source, paths = embeddings.data, embeddings.paths
    if not (source and paths):
        raise UserError(f"{embeddings.file} does not say where its images are.")
    if is_npz(source):
        images = open_images(source, native_shape(source)[:2])
        names, picture = images.names, lambda row: images.pictures(np.array(row))
    else:
        listing = _listing_with(paths[0], source, embeddings.image_root)
        names, picture = listing.names, lambda row: _thumbnail(listing, row, height)
    positions = {name: position for position, name in enumerate(names)}
    # The path of a tile is that of its file, then '#top,left'.
    files = (
        paths[row] if paths[row] in positions else paths[row].rpartition("#")[0] for row in rows
    )
    try:
        return [picture(positions[file]) for file in files]
    except (KeyError, DecodeError):
        raise UserError(f"{source} has changed since it was embedded.") from None


def _listing_with(path: str, source: str, image_root: str | None) -> Listing:
    """List stacks as they were embedded, which a path tells: it names a slice, or a file."""
    listing = list_source(source, image_root)
    file = re.sub(r"#\d+,\d+$", "", path)
    if file in listing.names:
        return listing
    stacks: Stacks = "slices" if re.search(r"\.tiff?#", file, re.IGNORECASE) else "channels"
    return list_source(source, image_root, reading=ReadOptions(stacks=stacks))


def _thumbnail(listing: Listing, row: int, height: int) -> np.ndarray:
    with listing.open(row) as file:
        header = read_header(file)
        width = int(np.clip(round(height * header.width / header.height), 1, 3 * height))
        if not header.is_measured:
            return Decoder((height, width))(file)[0].image
        stored = read_values(file)
    values = stored.values[..., :3]  # the channels that are shown
    for number in range(1, values.shape[-1] + 1):
        with suppress(DecodeError):  # the run may have left out a channel that is all gaps
            values = filled(values, stored.nodata, [number])[0]
    return Display(stretch=True)(resized(values, (height, width)))
