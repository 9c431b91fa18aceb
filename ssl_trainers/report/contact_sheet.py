"""A contact sheet shows the images of a manifest under their numbers."""

import posixpath

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ssl_trainers.datasets.image_set import ImageSet

_COLUMNS, _SIDE, _GAP, _CAPTION = 10, 160, 8, 24  # The last three are pixels.


def contact_sheet(images: ImageSet) -> np.ndarray:
    """Return uint8 [H, W, 3]. The images are numbered from 1, row by row."""
    from matplotlib.font_manager import findfont  # Pillow's own font has few letters.

    bold, plain = (
        ImageFont.truetype(findfont(name), size)
        for name, size in (("DejaVu Sans:bold", 17), ("DejaVu Sans", 11))
    )
    width, height = _SIDE + _GAP, _SIDE + _CAPTION + _GAP
    size = min(len(images), _COLUMNS) * width + _GAP, -(-len(images) // _COLUMNS) * height + _GAP
    pen = ImageDraw.Draw(sheet := Image.new("RGB", size, "white"))
    for position, pixels in enumerate(images.pictures(np.arange(len(images)))):
        left, top = _GAP + position % _COLUMNS * width, _GAP + position // _COLUMNS * height
        picture = Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
        sheet.paste(picture, (left, top + _CAPTION))
        baseline, number = top + _CAPTION - 5, str(position + 1)
        pen.text((left, baseline), number, "black", bold, "ls")
        name = posixpath.basename(images.names[images.rows[position]])
        name = " ".join(name.encode(errors="replace").decode().split())
        while plain.getlength(name) > _SIDE - bold.getlength(number) - _GAP:
            name = f"…{name[2:]}"
        pen.text((left + _SIDE, baseline), name, "dimgrey", plain, "rs")
    return np.asarray(sheet)
