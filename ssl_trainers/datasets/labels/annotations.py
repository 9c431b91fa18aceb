"""This module finds the keypoints and masks of a set's images, by stored row."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ssl_trainers.datasets.decode.decoder import Decoder
from ssl_trainers.datasets.decode.options import PICTURES
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.loading.images import open_listing
from ssl_trainers.datasets.poses.coco import read_annotations
from ssl_trainers.datasets.poses.skeletons import COCO
from ssl_trainers.datasets.sampling.draws import evenly_spaced
from ssl_trainers.datasets.sources.dispatch import list_source
from ssl_trainers.datasets.sources.file_names import without_suffix
from ssl_trainers.datasets.sources.listing import NO_CLASS, Listing
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.keys import digest

FOREGROUND = 100.5  # of 255; a mask's greater values
_EXAMINED_MASKS = 64


def keypoints_for(images: ImageSet, path: Path) -> np.ndarray:
    """Return [stored, 17, 3]: row and column as shares of the sides, and 1 for a marked joint.

    Of several people in an image, the one with the most marked joints counts.
    """
    _, pictures, everyone = read_annotations(path, len(COCO))
    by_joints = sorted(everyone, key=lambda person: person.joints[:, 2].sum())
    people = {pictures[person.image_id].file_name: person for person in by_joints}
    listed, found = list(people.values()), _matches(images.names, list(people))
    keypoints = np.zeros((len(images.names), len(COCO), 3), np.float32)
    for row in np.flatnonzero(found >= 0):
        person = listed[found[row]]
        keypoints[row, :, :2] = (person.joints[:, 1::-1] + 0.5) / pictures[person.image_id].size
        keypoints[row, :, 2] = person.joints[:, 2]
    bare = [images.names[row] for row in images.rows if not keypoints[row, :, 2].any()]
    if len(bare) == len(images):
        raise UserError(
            f"{path} has keypoints for no image of {images.source}, such as {bare[0]}. "
            "Its file_name entries must be the images' paths, or their file names."
        )
    if bare:
        log.warning(f"{len(bare):,} images have no keypoints to learn from: {first_few(bare)}.")
    return keypoints


def masks_for(images: ImageSet, folder: str, cache_gb: float) -> ImageSet:
    """Return a grey mask for each stored row, matched by path or name, whatever the extension."""
    available = list_source(folder)
    found = _matches(images.names, available.names)
    if missing := [images.names[row] for row in images.rows if found[row] < 0]:
        raise UserError(
            f"{len(missing):,} images have no mask in {folder}: {first_few(missing)}. Save each "
            "mask under its image's path."
        )
    listing = Listing(
        [available.names[position] for position in found],
        [NO_CLASS] * len(found),
        lambda row: available.read(found[row]),
        digest([available.stamp, *found]),
    )
    decoder = Decoder(images.size, 1, replace(PICTURES, stretch=True))
    masks = open_listing(folder, listing, decoder, cache_gb)
    if masks.skipped:
        raise UserError(f"These masks cannot be read: {first_few(list(masks.skipped))}.")
    examined = evenly_spaced(len(masks), _EXAMINED_MASKS)
    if masks.take(examined).max() < FOREGROUND:
        raise UserError(f"The masks in {folder} are all dark. Save the foreground as white.")
    return masks


def _matches(names: Sequence[str], candidates: Sequence[str]) -> np.ndarray:
    """Return the position of each name's candidate, or −1 if none matches it unambiguously.

    Whole paths are tried first, then paths without extensions, then file names without extensions.
    """
    found = np.full(len(names), -1)
    for key in (posixpath.normpath, _stem, lambda name: posixpath.basename(_stem(name))):
        wanted, offered = defaultdict(set), defaultdict(list)
        for name in names:
            wanted[key(name)].add(name)
        for position, candidate in enumerate(candidates):
            offered[key(candidate)].append(position)
        for row in np.flatnonzero(found < 0).tolist():
            if len(wanted[own := key(names[row])]) == len(offered[own]) == 1:
                found[row] = offered[own][0]
    return found


def _stem(name: str) -> str:
    return without_suffix(posixpath.normpath(name))
