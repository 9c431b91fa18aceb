"""A folder of masks may lie beside the folder `images`. Its files are targets, and no examples."""

import posixpath
from dataclasses import replace
from unicodedata import normalize

from ssl_trainers.datasets.sources.file_names import without_suffix
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing, Masks
from ssl_trainers.utils.errors import UserError

IMAGES, MASK_FOLDERS = "images", ("masks", "labels", "annotations")


def without_masks(listing: Listing, source: str) -> Listing:
    """Set the masks apart, if any has an image's stem. Otherwise the folders are classes."""
    tops = {name.partition("/")[0].lower() for name in set(listing.classes)}
    if IMAGES not in tops:
        return listing
    image_rows, stems = _under(listing, IMAGES)
    for folder in filter(tops.__contains__, MASK_FOLDERS):
        mask_rows, mask_stems = _under(listing, folder)
        if set(stems).isdisjoint(mask_stems):
            continue
        images, masks = listing.subset(image_rows), listing.subset(mask_rows)
        row_of: dict[str, int] = {}
        for row, stem in enumerate(mask_stems):
            if (twin := row_of.setdefault(stem, row)) != row:
                raise UserError(
                    f"{source} has two masks for one image: {masks.names[twin]} and "
                    f"{masks.names[row]}. Remove one."
                )
        pairs = zip(images.names, stems, strict=True)
        rows = {name: row_of[stem] for name, stem in pairs if stem in row_of}
        return replace(
            images, classes=[NO_CLASS] * len(stems), masks=Masks(masks, rows), is_excerpt=False
        )
    return listing


def _under(listing: Listing, top: str) -> tuple[list[int], list[str]]:
    """Return the rows in the folder `top`, and their paths within it, without endings or case."""
    rows, stems = [], []
    for row, (name, folder) in enumerate(zip(listing.names, listing.classes, strict=True)):
        first, _, inner = folder.partition("/")
        if first.lower() == top:
            stem = without_suffix(posixpath.basename(name))
            rows.append(row)
            stems.append(normalize("NFC", f"{inner}/{stem}").casefold())
    return rows, stems
