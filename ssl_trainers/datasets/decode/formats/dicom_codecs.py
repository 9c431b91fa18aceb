"""This module is a plug-in for pydicom that decodes the JPEG family with imagecodecs.

pydicom's own plug-in for lossless and 12-bit JPEG needs a library under the GPL.
"""

from functools import cache
from typing import Any

import numpy as np

from ssl_trainers.datasets.decode.formats.jpeg2000 import stated_layout
from ssl_trainers.datasets.decode.pictures import DecodeError


@cache
def decoder_for(syntax: Any) -> Any:
    """Return a decoder of our own, so that the pixels do not depend on what else is installed."""
    from pydicom import uid
    from pydicom.pixels import get_decoder
    from pydicom.pixels.decoders.base import Decoder

    if is_available(syntax):
        decoder = Decoder(syntax)
        decoder.add_plugin("imagecodecs", (__name__, decode_frame.__name__))
        return decoder
    if syntax not in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        name = syntax.name if syntax in uid.AllTransferSyntaxes else "of a private kind"
        raise DecodeError(f"its compression, {name}, cannot be read")
    return get_decoder(syntax)


def is_available(syntax: str) -> bool:
    """pydicom asks this of every plug-in."""
    from pydicom import uid

    families = uid.JPEGTransferSyntaxes, uid.JPEGLSTransferSyntaxes, uid.JPEG2000TransferSyntaxes
    return any(syntax in family for family in families)


def decode_frame(encoded: bytes, runner: Any) -> bytes:
    """Decode without converting colours, which pydicom does as the DICOM header says."""
    import imagecodecs
    from pydicom import uid

    shape = runner.rows, runner.columns, runner.samples_per_pixel
    # The limits were checked on the header, so a frame that claims more must not be decoded.
    room: Any = bytearray(2 * int(np.prod(shape)))
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        if stated_layout(encoded)[0] != shape:
            raise ValueError("The frame has another size than the header.")
        values = imagecodecs.jpeg2k_decode(encoded, planar=False)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(encoded, out=room)
    else:
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(encoded, colorspace=space, outcolorspace=space, out=room)
    runner.set_option("planar_configuration", 0)
    return values.reshape(shape).astype(runner.pixel_dtype).tobytes()
