"""Which way a file is decoded, given how its set is read."""

from dataclasses import dataclass, replace
from typing import IO

import numpy as np

from ssl_trainers.datasets.decode.cutting import Cut, cut
from ssl_trainers.datasets.decode.measurements import (
    describe,
    is_array_file,
    is_deep_png,
    is_tiff,
    read_values,
)
from ssl_trainers.datasets.decode.pictures import picture_of
from ssl_trainers.datasets.decode.pillow import (
    Original,
    Region,
    Size,
    UnreadableImage,
    decode,
    require_within_limit,
    shown,
)
from ssl_trainers.datasets.decode.reading import PICTURES, Reading

Shape = tuple[int, int, int]  # height, width, channels


@dataclass(frozen=True)
class Decoder:
    size: Size
    bands: int = 3  # before any are chosen
    reading: Reading = PICTURES
    dtype: str = "uint8"
    full_range: bool = False  # 16-bit pictures have white at 65,535, whatever bits they use

    def __post_init__(self) -> None:
        object.__setattr__(self, "reading", replace(self.reading, levels=()))  # the cache is raw

    @property
    def shape(self) -> Shape:
        return *self.size, len(self.reading.channels) or self.bands

    def __call__(self, file: IO[bytes], region: Region | None = None) -> tuple[Cut, Original]:
        if self.reading.is_measured:
            return self._measured(file)
        image, original = self._picture(file, region)
        return cut(image, self.size, self.reading), original

    def _measured(self, file: IO[bytes]) -> tuple[Cut, Original]:
        values, original, nodata, *_ = read_values(file)
        if (count := values.shape[-1]) != self.bands:
            raise UnreadableImage(
                f"{count} channel{'s' * (count > 1)}, where most have {self.bands}"
            )
        # Eight bits among deeper files are on another scale.
        is_alike = values.dtype != np.uint8 and np.can_cast(values.dtype, self.dtype)
        if values.dtype != self.dtype and not is_alike:
            raise UnreadableImage(f"{values.dtype}, where most are {self.dtype}")
        if nodata is not None and values.dtype.kind == "f":
            with np.errstate(over="ignore"):  # as it is stored, before the values are widened
                nodata = float(values.dtype.type(nodata))
        values = values.astype(self.dtype, copy=False)
        return cut(values, self.size, self.reading, nodata), original

    def _picture(self, file: IO[bytes], region: Region | None) -> tuple[np.ndarray, Original]:
        """Pillow decodes pictures, but not files whose bits or channels it would drop."""
        size = self.size if self.reading.fit == "scale" else None
        how = size, self.bands, self.reading.stretch, region
        is_array, is_deep = is_array_file(file), is_deep_png(file)
        if not (is_array or is_deep or is_tiff(file)):
            image, original = decode(file, *how)
            if original.mode.startswith("I"):  # a deep PNM file
                original = original._replace(bands=1, dtype="int32")
            return image, original
        stored, is_former = describe(file), self.reading.as_first_released
        if not is_array:
            require_within_limit(stored.height, stored.width, size)
        if not is_array and (is_former or not (is_deep or stored.bands in (1, 3))):
            file.seek(0)
            try:
                image, original = decode(file, *how)
                return image, original._replace(bands=stored.bands, dtype=stored.dtype)
            except UnreadableImage:
                if is_former:
                    raise
        if is_former and is_array and not np.isfinite(read_values(file).values).all():
            raise UnreadableImage("NaN or infinite values")
        image, seen = shown(picture_of(file, self.reading.image_range, self.full_range), *how)
        stored = stored._replace(height=seen.height, width=seen.width)
        if is_deep and not stored.bands:  # it has transparency
            stored = stored._replace(bands=3, dtype="uint16")
        return image, stored._replace(bands=0) if is_array else stored
