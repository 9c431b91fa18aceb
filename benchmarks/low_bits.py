"""Five channels of 12 bits, whose classes differ only in the lowest four bits of the fifth.

python benchmarks/low_bits.py PHOTOGRAPHS

The first four channels are unrelated photographs. The class is the direction of faint stripes.
The 8-bit RGB copy keeps the fifth channel as its blue, so that it loses nothing but those bits.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from ssl_trainers import train, transfer
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.utils.console import quietly

SIDE, CLASSES = 32, 4
COUNTS = {"unlabelled": 2000, "labelled": 300, "test": 500}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("photographs")
parser.add_argument("--steps", type=int, default=600)
parser.add_argument("--beneath", nargs="+", default=["dark", "levels", "photograph"])
args = parser.parse_args()
# No mirror: it would turn one diagonal into the other.
SETTINGS = {
    "steps": args.steps,
    "model": "convnet4",
    "mirror": False,
    "width": 0.5,
    "monitor_images": 0,
}
photographs, random = open_images(args.photographs, (SIDE, SIDE)), np.random.default_rng(0)


def image_of(label: int, beneath: str) -> np.ndarray:
    """Uint16 [H, W, 5]. `beneath` is what the fifth channel's upper eight bits hold."""
    upper = photographs.take(random.integers(len(photographs), size=5))[..., 1].astype(np.uint16)
    if beneath != "photograph":
        upper[4] = 6 if beneath == "dark" else random.integers(256)
    lower = random.integers(0, 16, upper.shape)
    rows, columns = np.indices((SIDE, SIDE))
    angle = np.pi * label / CLASSES
    wave = np.sin(1.2 * (rows * np.cos(angle) + columns * np.sin(angle)) + random.uniform(0, 7))
    lower[4] = np.rint(7.5 + 4 * wave + random.normal(0, 2, wave.shape)).clip(0, 15)
    return np.moveaxis(16 * upper + lower, 0, -1).astype(np.uint16)


def write_sets(root: Path, beneath: str) -> None:
    for split, count in COUNTS.items():
        for number in range(count):
            image = image_of(number % CLASSES, beneath)
            deep, rgb = (root / kind / split / str(number % CLASSES) for kind in ("tiff", "rgb"))
            for folder in (deep, rgb):
                folder.mkdir(parents=True, exist_ok=True)
            planes = np.moveaxis(image, -1, 0)
            tifffile.imwrite(deep / f"{number}.tif", planes, photometric="minisblack")
            Image.fromarray((image[..., 2:] >> 4).astype(np.uint8)).save(rgb / f"{number}.png")


def supervised(data: Path, scaling: str | None) -> float:
    given = {"val_data": data / "test", "input_scaling": scaling, **SETTINGS}
    return train("supervised", data / "labelled", data / str(scaling), **given)["validation"][
        "accuracy"
    ]


def pretrained(data: Path, channels: list[int]) -> str:
    run = data / f"simclr-{len(channels)}"
    train("simclr", data / "unlabelled", run, image_channels=channels, **SETTINGS)
    probe = transfer(run, data / "labelled", data / "test", data / "probe")
    return "{accuracy:.3f}, from a random start {baseline_accuracy:.3f}".format(**probe)


for beneath in args.beneath:
    with tempfile.TemporaryDirectory() as scratch, quietly():
        write_sets(root := Path(scratch), beneath)
        for kind, scaling in itertools.product(("tiff", "rgb"), (None, "per-channel")):
            accuracy = supervised(root / kind, scaling)
            print(f"{beneath}, supervised on {kind}, scaling {scaling}: {accuracy:.3f}", flush=True)
        for channels in ([1, 2, 3, 4, 5], [5]) if beneath == "dark" else ():
            print(
                f"{beneath}, simclr on {channels}:", pretrained(root / "tiff", channels), flush=True
            )
