import io

import numpy as np
import pytest
from PIL import Image, JpegImagePlugin

import ssl_trainers.datasets.decode.pictures as decoding
from ssl_trainers.datasets.decode.pictures import DecodeError, decode


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def flat(mode, colour):
    return Image.new(mode, (9, 7), colour)


@pytest.mark.parametrize(
    ("content", "colour"),
    [
        (saved(flat("L", 100)), (100, 100, 100)),
        (saved(flat("1", 1)), (255, 255, 255)),
        (saved(flat("I;16", 257 * 100)), (100, 100, 100)),
        (saved(flat("I;16B", 257 * 100), "TIFF"), (100, 100, 100)),
        (saved(flat("F", 0.2), "TIFF"), (51, 51, 51)),
        (saved(flat("RGBA", (255, 0, 0, 128))), (255, 127, 127)),
        (saved(flat("LA", (0, 0))), (255, 255, 255)),
        (saved(flat("P", (0, 0, 255)), transparency=0), (255, 255, 255)),
        (saved(flat("CMYK", (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
        (
            saved(flat("RGB", "red"), "GIF", save_all=True, append_images=[flat("RGB", "blue")]),
            (255, 0, 0),
        ),
        (saved(flat("RGB", "lime"), "WEBP", lossless=True), (0, 255, 0)),
        (saved(flat("L", 100), "AVIF", quality=100), (100, 100, 100)),
    ],
    ids=lambda value: "file" if isinstance(value, bytes) else str(value),
)
def test_colour_modes_look_as_in_a_viewer(content, colour):
    pixels, original = decode(content, (4, 6))
    assert (pixels.shape, original[:2]) == ((4, 6, 3), (7, 9))
    np.testing.assert_allclose(pixels, np.broadcast_to(colour, pixels.shape), atol=1)


def test_exif_rotation_is_applied():
    stored = np.zeros((40, 80, 3), np.uint8)
    stored[:, :40] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored left edge is the top
    pixels, original = decode(saved(Image.fromarray(stored), "JPEG", exif=exif), (16, 8))
    assert original[:2] == (80, 40)
    assert pixels[:6].min() > 240
    assert pixels[10:].max() < 15


def test_other_shapes_are_cropped_not_squeezed():
    stored = np.zeros((10, 30), np.uint8)
    stored[:, 10:20] = 255
    assert decode(saved(Image.fromarray(stored)), (10, 10), 1)[0].min() == 255


def test_large_jpegs_are_decoded_at_reduced_size(monkeypatch):
    sizes, load = [], JpegImagePlugin.JpegImageFile.load
    content = saved(Image.new("RGB", (2000, 1000)), "JPEG")
    monkeypatch.setattr(
        JpegImagePlugin.JpegImageFile, "load", lambda image: sizes.append(image.size) or load(image)
    )
    decode(content, (224, 224))
    assert set(sizes) == {(500, 250)}


def test_too_many_pixels_are_refused(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 62)
    with pytest.raises(DecodeError, match="larger than 62"):
        decode(saved(flat("L", 0)), (4, 4))
