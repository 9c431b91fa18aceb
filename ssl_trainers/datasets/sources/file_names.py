"""The ending of its name tells what a file holds."""

from collections.abc import Iterable

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp",
    ".avif", ".ppm", ".pgm", ".pbm",
    ".heic", ".heif", ".jxl",  # Pillow cannot read these; listed, they are named as skipped
)  # fmt: skip
VIDEO_SUFFIXES = (
    ".mp4", ".mov", ".avi", ".webm", ".mkv", ".mpg", ".mpeg", ".m4v", ".mts", ".m2ts", ".3gp",
)  # fmt: skip


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_array_name(name: str) -> bool:
    return name.lower().endswith(".npy")


def images_among(names: Iterable[str]) -> list[str]:
    """Return the images or, if there are none, the .npy files, which beside images hold labels."""
    names = sorted(names)
    return list(filter(is_image_name, names)) or list(filter(is_array_name, names))


def is_video_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def is_example_name(name: str) -> bool:
    return is_image_name(name) or is_video_name(name) or is_array_name(name)
