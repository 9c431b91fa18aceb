"""Faults for the benchmarks of `inspect --audit` to plant in real images, and their scoring."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps
from scipy.fft import dctn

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


def saved(folder: Path, images: list[Image.Image]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        image.save(folder / f"{number}.png")
    return [folder / f"{number}.png" for number in range(len(images))]


def rgb(file: Path) -> Image.Image:
    return Image.open(file).convert("RGB")


def copies_of(files: list[Path], random: np.random.Generator) -> list[Image.Image]:
    return [COPIES[n % len(COPIES)](rgb(file), random) for n, file in enumerate(files)]


def report(title: str, found: set, planted: set) -> None:
    right = len(found & planted)
    print(
        f"  {title}: recall {right / len(planted):.3f}, precision {right / max(len(found), 1):.3f}"
    )


def report_at_best(title: str, similarity: np.ndarray, files: list[Path], planted: set) -> None:
    first, second = np.triu_indices(len(files), 1)
    values = similarity[first, second]
    order = np.argsort(-values)[: 20 * len(planted)]
    pairs = [frozenset((files[first[n]], files[second[n]])) for n in order]
    f1 = np.cumsum([pair in planted for pair in pairs]) / (
        np.arange(1, len(pairs) + 1) + len(planted)
    )
    f1[:-1][np.diff(values[order]) == 0] = 0  # A threshold cannot part equal values.
    report(title, set(pairs[: f1.argmax() + 1]), planted)


def hashes(files: list[Path]) -> np.ndarray:
    small = [rgb(file).convert("L").resize((32, 32), Image.Resampling.LANCZOS) for file in files]
    low = dctn(np.array(small, float), axes=(1, 2))[:, :8, :8].reshape(len(files), -1)
    return np.where(low > np.median(low, axis=1, keepdims=True), 1, -1)
