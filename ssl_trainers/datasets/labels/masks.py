"""This module pairs a set's images with their masks, checks them, and numbers their classes."""

import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ssl_trainers.datasets.decode.masks import MOST_VALUES, Mask, decode_mask
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.datasets.decode.pictures import DecodeError
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.labels.columns import table_columns
from ssl_trainers.datasets.sources.archive import find_archive
from ssl_trainers.datasets.sources.columns import holds_files, is_unknown
from ssl_trainers.datasets.sources.containers.examples import examples_in
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.datasets.sources.file_names import split_part, volume_format_named
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing, Masks
from ssl_trainers.datasets.sources.manifest import list_named
from ssl_trainers.datasets.sources.mask_folders import IMAGES
from ssl_trainers.utils.console import log, with_progress
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.keys import digest

IGNORED = 255  # as a class number, and as an index in a file
_ROWS_AT_ONCE = 512
_SPREAD_INDEX = 64  # Indices that leap so far were probably spread out to be visible.


def has_mask_folder(source: Path) -> bool:
    """A folder is listed only if it may hold masks, because a large one takes a while."""
    inner = [*source.glob("*/"), *source.glob("train*/*/")] if source.is_dir() else []
    is_likely = any(folder.name.lower() == IMAGES for folder in inner) or find_archive(source)
    with suppress(UserError):  # Whoever opens the data says what is wrong with it.
        return bool(is_likely and list_source(str(source)).masks)
    return False


def find_masks(source: str, listing: Listing | None, named: Sequence[str]) -> Masks:
    """Return the masks that a manifest's column names, or those in the folder beside the images."""
    if listing and listing.masks and not named:
        return listing.masks
    table = listing and listing.table
    found = [one for one in table_columns(table, named) if holds_files(one.cells)] if table else []
    if not (listing and table and len(found) == 1):
        raise UserError(
            f"{source} has no masks. Give a folder with images/ beside masks/, whose files have "
            "equal stems, or a manifest with the header path,mask. --target names another column."
        )
    pairs = zip(listing.names, found[0].cells, strict=True)
    paths = {name: cell.replace("\\", "/") for name, cell in pairs if not is_unknown(cell)}
    named_files = [split_part(path)[0] for path in paths.values()]
    files = list_named(table.path, listing.image_root, named_files, [NO_CLASS] * len(paths))
    # A volume of masks gives each slice the one with its number.
    parts = [
        split_part(path)[1] or (split_part(name)[1] if volume_format_named(path) else "")
        for name, path in paths.items()
    ]
    if any(parts):
        files = examples_in(files, f"{source} (masks)", ReadOptions(stacks="slices"), parts)
    if len(files.names) != len(paths):
        raise UserError(f"Some masks of {source} are volumes, where the images are not. Pair them.")
    return Masks(files, {name: row for row, name in enumerate(paths)})


def require_partners(source: str, listing: Listing) -> None:
    """In a folder, a file without a partner is a mistake. In a manifest, it has no label."""
    if masks := listing.masks:
        if lonely := [name for name in listing.names if name not in masks.rows]:
            raise UserError(
                f"These images of {source} have no mask: {first_few(lonely)}. Save each mask under "
                "its image's stem, or move the image to a folder of unlabelled ones."
            )
        if strays := sorted(set(range(len(masks.files.names))) - set(masks.rows.values())):
            names = first_few([masks.files.names[row] for row in strays])
            raise UserError(f"These masks of {source} have no image: {names}. Add or remove them.")


@dataclass(frozen=True)
class MaskStore:
    """The store reads the mask of a stored row as class numbers, at the mask's own size."""

    source: str
    names: Sequence[str]  # of the images, by stored row
    masks: Masks
    classes: Sequence[str] = ()  # each is an index, or a colour such as #ff0000

    def __call__(self, row: int) -> np.ndarray:
        """Return uint8 [H, W], with IGNORED where a pixel has no class."""
        mask = self.decoded(row)
        codes = sorted(mask.counts)
        position = {name: number for number, name in enumerate(self.classes)}
        names = (_name(mask, code, self.classes[0].startswith("#")) for code in codes)
        numbers = np.array([position.get(name, IGNORED) for name in names], np.uint8)
        bands = np.split(mask.codes, range(_ROWS_AT_ONCE, len(mask.codes), _ROWS_AT_ONCE))
        return np.concatenate([numbers[np.searchsorted(codes, band)] for band in bands])

    def file_name(self, row: int) -> str:
        return self.masks.files.names[self.masks.rows[self.names[row]]]

    def decoded(self, row: int) -> Mask:
        try:
            with self.masks.files.open(self.masks.rows[self.names[row]]) as file:
                return decode_mask(file)
        except DecodeError as error:
            raise UserError(f"The mask {self.file_name(row)} of {self.source}: {error}.") from None


def survey_masks(
    images: ImageSet, masks: Masks, trained_classes: Sequence[str] = ()
) -> tuple[MaskStore, np.ndarray, dict[str, Any]]:
    """Check the mask of each of `images`. A test set continues the `trained_classes`.

    Returns the store, each class's pixels [stored, classes], and the classes' names and colours.
    """
    store, found, checksums = MaskStore(images.source, images.names, masks), {}, []
    sizes = zip(images.rows.tolist(), map(tuple, images.original_sizes.tolist()), strict=True)
    for row, size in with_progress(sizes, "Checking masks", len(images)):
        mask = store.decoded(row)
        if mask.codes.shape != size:
            raise UserError(
                f"The mask {store.file_name(row)} of {images.source} has {mask.codes.shape[1]} by "
                f"{len(mask.codes)} pixels, and its image {size[1]} by {size[0]}. Resize one."
            )
        checksums.append(zlib.crc32(mask.codes.tobytes()))
        found[row] = mask._replace(codes=np.empty(0))
    by_colour = any(mask.is_colour for mask in found.values())
    if trained_classes and by_colour and not trained_classes[0].startswith("#"):
        raise UserError(
            f"The masks of {images.source} hold colours, and those of training held indices. Save "
            "them alike."
        )
    by_colour |= any(name.startswith("#") for name in trained_classes)
    pixels: dict[int, Counter[str]] = {row: Counter() for row in found}
    colours: dict[str, str] = {}
    for row, mask in found.items():
        for code, count in mask.counts.items():
            pixels[row][name := _name(mask, code, by_colour)] += count
            if by_colour or mask.palette:
                colours.setdefault(name, f"#{mask.colour(code):06x}")
    classes = _classes(store, pixels, trained_classes)
    counts = np.zeros((len(images.names), len(classes)), np.float32)
    counts[images.rows] = [[own[name] for name in classes] for own in pixels.values()]
    info = {"names": classes, "colours": list(map(colours.get, classes))}
    return replace(store, classes=classes), counts, info | {"checksum": digest(checksums)}


def _name(mask: Mask, code: int, by_colour: bool) -> str:
    return f"#{mask.colour(code):06x}" if by_colour else str(code)


def _classes(
    store: MaskStore, pixels: dict[int, Counter[str]], trained: Sequence[str]
) -> list[str]:
    """Return the names in order. Beside any index but 0, 255 means that a pixel has no class."""
    source, white = store.source, str(IGNORED)
    present = sorted({name for own in pixels.values() for name in own}, key=lambda n: (len(n), n))
    by_white = [row for row, own in pixels.items() if white in own]
    is_apart = not any("1" in pixels[row] for row in by_white)
    if {*trained, *present} == {"0", "1", white} and by_white and is_apart:
        raise UserError(
            f"Some masks mark a class by 1, and {store.file_name(by_white[0])} of {source} by 255, "
            "which beside 1 would mean 'ignore'. Save all masks alike."
        )
    if white not in trained and {*trained, *present} != {"0", white}:
        present = [name for name in present if name != white]
        if by_white and not trained and 0 < len(present) < 8 and int(present[-1]) >= _SPREAD_INDEX:
            log.warning(f"In {source}, 255 means 'ignore'. If it is a class, number them 0, 1, 2.")
    unseen = [name for name in present if name not in trained]
    if trained and unseen:
        log.warning(
            f"The masks of {source} have classes that training lacked: {first_few(unseen)}."
        )
    if len(classes := [*trained, *unseen]) not in range(2, MOST_VALUES + 1):
        raise UserError(
            f"The masks of {source} have {len(classes):,} values. Give from 2 to {MOST_VALUES} "
            "classes, each with one index or colour."
        )
    return classes
