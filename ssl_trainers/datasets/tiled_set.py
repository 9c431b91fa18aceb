"""A tiled set holds files that are larger than the network's input. Labels belong to files."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from ssl_trainers.datasets.decode.masks import resized_mask
from ssl_trainers.datasets.image_set import ImageSet, Originals


@dataclass(frozen=True, kw_only=True)
class TiledSet(ImageSet):
    """The set's rows are files, and its `pixels` their tiles, over which outputs are averaged."""

    is_excerpted: ClassVar[bool] = True

    starts: np.ndarray  # [stored + 1]: the first tile of each file
    corners: np.ndarray  # [tiles, 2]: top, left

    @property
    def tile_counts(self) -> np.ndarray:
        return np.diff(self.starts)[self.rows]

    def raw(self, positions: np.ndarray) -> np.ndarray:
        """Return the middle tile of each file, which stands for the whole."""
        return self._tiles(positions, self.tile_counts[positions] // 2)

    def examples(self, positions: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        drawn = self._tiles(positions, keys % self.tile_counts[positions])
        return self._scaled(drawn), self.labels[positions]

    def each_tile(self) -> ImageSet:
        files = np.repeat(np.arange(len(self.names)), np.diff(self.starts))
        counts = self.tile_counts
        offsets = np.repeat(self.starts[self.rows] - (np.cumsum(counts) - counts), counts)
        return replace(
            ImageSet(**{field.name: getattr(self, field.name) for field in fields(ImageSet)}),
            names=_TileNames(self.names, files, self.corners),
            checksums=self.checksums[files],
            rows=offsets + np.arange(counts.sum()),
            labels=np.repeat(self.labels, counts),
            annotations={name: values[files] for name, values in self.annotations.items()},
            groups=None,
            listing=None,
            originals=self._tiles_as_originals(files),
        )

    def _tiles_as_originals(self, files: np.ndarray) -> Originals | None:
        """Cut the masks as their images were cut. Tiles come in order, so one mask is kept."""
        if not (self.originals and self.originals.masks):
            return None
        of_file, (height, width) = lru_cache(1)(self.originals.masks), self.size

        def mask(tile: int) -> np.ndarray:
            whole, (top, left) = of_file(files[tile]), self.corners[tile]
            if len(whole) < height or whole.shape[1] < width:  # so its image was scaled
                return resized_mask(whole, self.size)
            return whole[top : top + height, left : left + width]

        sizes = np.broadcast_to(self.size, (len(files), 2))
        return Originals(lambda tile: self.pixels[np.array([tile])][0], sizes, mask)

    def _tiles(self, positions: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return np.asarray(self.pixels[np.asarray(self.starts[self.rows[positions]] + numbers)])


def with_tiles(images: ImageSet, starts: np.ndarray, corners: np.ndarray) -> ImageSet:
    """Make a TiledSet of `images` if its `pixels` have more tiles than it has files."""
    if len(corners) == len(images.names):
        return images
    return TiledSet(**vars(images), starts=starts, corners=corners)


class _TileNames(Sequence[str]):
    """The names are `path#top,left`. They are made on demand, as there may be millions."""

    def __init__(self, names: Sequence[str], files: np.ndarray, corners: np.ndarray) -> None:
        self._names, self._files, self._corners = names, files, corners

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, tile: Any) -> Any:
        return "{}#{},{}".format(self._names[self._files[tile]], *self._corners[tile])
