"""These warnings say where the network gets other pixels than the files hold."""

from collections.abc import Mapping, Sequence

import numpy as np

from ssl_trainers.datasets.decode.formats.registry import MEDICAL
from ssl_trainers.datasets.decode.options import PICTURES, ReadOptions
from ssl_trainers.datasets.decode.pictures import Size
from ssl_trainers.datasets.loading.scan import Scan
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import first_few

_TOLERATED_LOSS = 0.5  # a square keeps 56% of a frame of 16:9
_REMEDY = "Give --stretch, --image-fit tile, or an --image-size with a height and a width."


def warn_of_changes(scan: Scan) -> None:
    """Name the files that were filled, reduced to eight bits, or mostly cropped away."""
    source, listing, decoder = scan.source, scan.listing, scan.decoder

    def counted(counts: Mapping[int, int]) -> str:
        return first_few([f"{listing.names[row]} ({count:,})" for row, count in counts.items()])

    if scan.gaps and not decoder.reading.as_first_released:
        log.warning(
            f"Filling NaN or nodata values with each channel's mean in {len(scan.gaps):,} files "
            f"of {source}: {counted(scan.gaps)}."
        )
    if scan.holes:
        log.warning(f"Leaving out tiles of NaN or nodata in {counted(scan.holes)}.")
    reduced = [listing.names[row] for row in scan.reduced]
    if reduced and scan.formats.keys() <= set(MEDICAL):
        log.info(f"{len(reduced):,} images of {source} are read in 8 bits, as a viewer shows them")
    elif reduced:
        white = (
            "65,535, so that one of 12 bits is nearly black"
            if decoder.full_range
            else "the top of the 8, 10, 12 or 16 bits that it uses"
        )
        log.warning(
            f"{len(reduced):,} files of {source} have more bits or channels than a picture, and "
            f"are read as 8-bit ones: {first_few(reduced)}. In a 16-bit file, white is {white}. "
            "A run with --image-kind measured keeps all."
        )
    if not listing.regions:
        rows = np.delete(np.arange(len(listing.names)), list(scan.problems))
        names = [listing.names[row] for row in rows.tolist()]
        warn_of_cropping(source, names, scan.sizes[rows], decoder.size, decoder.reading)


def warn_of_cropping(
    source: str,
    names: Sequence[str],
    sizes: np.ndarray,
    size: Size,
    reading: ReadOptions = PICTURES,
    remedy: str = _REMEDY,
) -> None:
    """Name the images that lose most of their area. `sizes` is [N, 2]: heights and widths."""
    if reading.stretches or not len(names):
        return
    scales = sizes / size
    lost = 1 - scales.min(axis=1) / scales.max(axis=1)
    if reading.fit != "scale":  # only those that are too small are scaled
        lost[scales.min(axis=1) >= 1] = 0
    if len(rows := np.flatnonzero(lost > _TOLERATED_LOSS)):
        worst_first = rows[np.argsort(-lost[rows], kind="stable")]
        examples = first_few([f"{names[row]} ({lost[row]:.0%})" for row in worst_first])
        log.warning(
            f"The centre crop to {size[0]}x{size[1]} drops more than half of {len(rows):,} of the "
            f"{len(names):,} examples in {source}: {examples}. {remedy}"
        )
