"""These settings say how images are read. Runs store them, and other commands may give them."""

from typing import Self

from ssl_trainers.core.config.settings import Settings, setting
from ssl_trainers.datasets.decode.formats.base import Stacks
from ssl_trainers.datasets.decode.options import Fit, Interpolation, PixelKind, ReadOptions
from ssl_trainers.datasets.decode.ranges import RangeName
from ssl_trainers.utils.errors import UserError


class ImageSettings(Settings):
    image_kind: PixelKind | None = setting(
        None, "read 8-bit RGB, or all channels at full depth; by default the files decide"
    )
    image_fit: Fit | None = setting(
        None, "how larger images are fitted; by default pictures are scaled, measurements tiled"
    )
    stretch: bool = setting(False, "stretch images of another shape to the size, not crop them")
    image_interpolation: Interpolation | None = setting(
        None, "how images are resized; by default bilinear, or as downloaded weights state"
    )
    image_channels: tuple[int, ...] = setting((), "the channels to use, counted from 1", at_least=1)
    image_levels: tuple[float, ...] | None = setting(
        None, "the low and high of measurements, per channel or for all; by default estimated"
    )
    image_range: RangeName | None = setting(None, "the range of pictures given as float arrays")
    image_key: str = setting(
        "image", "the image's Parquet column, or its key in a data set, as a/b"
    )
    label_key: str = setting("label", "the label's Parquet column, or its key in a data set")
    image_stacks: Stacks | None = setting(
        None, "what TIFF pages and NIfTI's fourth axis are; by default the files decide"
    )

    def __post_init__(self) -> None:
        levels = self.image_levels or ()
        lows, highs = levels[::2], levels[1::2]
        if len(levels) % 2 or any(low >= high for low, high in zip(lows, highs, strict=True)):
            raise UserError("--image-levels takes pairs: a low, then a higher one, such as 0 4095.")
        if levels and self.image_kind == "picture":
            raise UserError("--image-levels is for measurements. Give --image-kind measured.")
        if self.stretch and self.image_fit in ("crop", "tile"):
            raise UserError(
                f"--image-fit {self.image_fit} keeps the scale. Give --no-stretch, or "
                "--image-fit scale."
            )

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(
            self.image_kind,
            self.image_fit,
            self.stretch,
            self.image_channels,
            self.image_levels or (),
            self.image_range,
            self.image_stacks,
            # A Parquet file's columns are found under other usual names too.
            None if self.image_key == ImageSettings.image_key else self.image_key,
            None if self.label_key == ImageSettings.label_key else self.label_key,
            interpolation=None
            if self.image_interpolation == "bilinear"
            else self.image_interpolation,
        )

    def with_reading_of(self, settled: ReadOptions) -> Self:
        levels = settled.levels or None
        return self.replace(image_kind=settled.pixels, image_fit=settled.fit, image_levels=levels)

    def refuse_for(self, examples: str) -> None:
        """Refuse settings that do not apply to `examples`, which are always scaled pictures."""
        is_plain = self.image_kind != "measured" and self.image_fit in (None, "scale")
        if not is_plain or self.image_channels or self.image_levels or self.image_range:
            raise UserError(
                f"{examples} are read as 8-bit RGB. Leave out --image-kind, -fit, -channels, "
                "-levels and -range."
            )


IMAGE_SETTINGS = tuple(ImageSettings.fields())
# Weights that were trained on measurements expect these settings again.
MEASUREMENT_SETTINGS = ("image_kind", "image_channels", "image_levels", "image_stacks")
