"""Faults for the benchmarks of `inspect --audit` to plant in real images."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from ssl_trainers.datasets.sources.file_names import is_image_name


def drawn_files(folder: Path, count: int, random: np.random.Generator) -> list[Path]:
    files = sorted(file for file in folder.resolve().rglob("*") if is_image_name(file.name))
    return [files[n] for n in random.permutation(len(files))[:count]]


def resized(image: Image.Image, random: np.random.Generator) -> Image.Image:
    factor = random.choice([0.5, 0.75, 1.5])
    return image.resize([round(factor * side) for side in image.size], Image.Resampling.BICUBIC)


def recompressed(image: Image.Image, random: np.random.Generator) -> Image.Image:
    image.save(file := io.BytesIO(), "JPEG", quality=int(random.integers(40, 86)))
    return Image.open(file)


def cropped(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Cut up to 8% off each side."""
    cuts = np.rint(random.uniform(0, 0.08, 4) * np.tile(image.size, 2))
    return ImageOps.crop(image, tuple(cuts.astype(int).tolist()))


def mirrored(image: Image.Image, _: np.random.Generator) -> Image.Image:
    return ImageOps.mirror(image)


def all_four(image: Image.Image, random: np.random.Generator) -> Image.Image:
    return recompressed(resized(cropped(mirrored(image, random), random), random), random)


def blurred(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """The deviation is 2% to 4% of the shorter side."""
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.02, 0.04) * min(image.size)))


def blank(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Return black, white or grey, half of the time with a sensor's noise."""
    level, noise = random.choice([0, 128, 255]), random.choice([0, 1.5])
    values = random.normal(level, noise, (image.height, image.width, 3))
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


COPIES = (resized, recompressed, cropped, mirrored, all_four)
