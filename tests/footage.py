"""Videos made for the tests. Frame i of a counting video shows the number i."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

BITS = 8


def counting(count, height=32, width=64):
    """As a row of black and white bars, which survive any compression."""
    bits = (np.arange(count)[:, None] >> np.arange(BITS)) & 1
    bars = 255 * bits[:, np.arange(width) * BITS // width].astype(np.uint8)
    return np.broadcast_to(bars[:, None, :, None], (count, height, width, 3))


def numbers(frames):
    centres = ((np.arange(BITS) + 0.5) * frames.shape[-2] / BITS).astype(int)
    return ((frames[..., frames.shape[-3] // 2, centres, 0] > 127) << np.arange(BITS)).sum(axis=-1)


def write_video(
    path, frames, codec="libx264", rate=25, milliseconds=None, prepare=None, audio=False, **options
):
    """`milliseconds` gives each frame's time, and `prepare` may change the stream."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as file:
        sound = file.add_stream("aac", rate=8000, layout="mono") if audio else None
        stream = file.add_stream(codec, rate, {"g": "12"} | options)
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = "yuv444p" if stream.height % 2 or stream.width % 2 else "yuv420p"
        if milliseconds is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if prepare:
            prepare(stream)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = number if milliseconds is None else int(milliseconds[number])
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 40000), "f4"), "fltp", "mono")
            silence.sample_rate = 8000
            file.mux([*sound.encode(silence), *sound.encode()])
    return path


def write_frames(folder, frames):
    folder.mkdir(parents=True)
    for number, pixels in enumerate(frames):
        Image.fromarray(pixels).save(folder / f"frame{number}.png")


def drifting(count, seed, down):
    """A blurred pattern of 16 px that moves by half a pixel a frame, down or up."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (count // 8 + 5, 4, 3), np.uint8))
    strip = np.asarray(coarse.resize((16, 8 * coarse.height), Image.Resampling.BICUBIC))
    frames = np.stack([strip[time : time + 32 : 2] for time in range(count)])
    return frames[::-1] if down else frames
