"""These tiny sets of random images, videos and people serve to try a method out."""

import json
from pathlib import Path

import numpy as np
from PIL import Image


def blocky_images(random: np.random.Generator, channels: int) -> np.ndarray:
    """Return uint8 images [20, 16, 16, channels]."""
    blocks = random.integers(0, 192, (20, 4, 4, channels)).repeat(4, axis=1).repeat(4, axis=2)
    return (blocks + random.integers(0, 64, blocks.shape)).astype(np.uint8)


def write_arrays(images: np.ndarray, path: Path) -> Path:
    """Write the images in three classes. Those that are not RGB become measurements of 12 bits."""
    stored = images if images.shape[-1] == 3 else images * np.uint16(16)
    np.savez(path, images=stored, labels=np.arange(len(images)) % 3)
    return path


def write_panning_shots(images: np.ndarray, folder: Path) -> Path:
    """Write a video of each image as a folder of frames, which needs no video decoder."""
    for number, image in enumerate(images):
        (video := folder / str(number % 3) / str(number)).mkdir(parents=True, exist_ok=True)
        for time in range(16 + 3 * number):
            Image.fromarray(np.roll(image, time, axis=number % 2)).save(video / f"{time}.png")
    return folder


def write_pairs_of_people(images: np.ndarray, random: np.random.Generator, folder: Path) -> Path:
    """Write two people for each image. Their joints lie anywhere, and some are not labelled."""
    folder.mkdir(exist_ok=True)
    pictures, people = [], []
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number}.png")
        pictures.append({"id": number, "file_name": f"{number}.png", "height": 16, "width": 16})
        for joints in random.integers((1, 1, 0), (15, 15, 3), (2, 17, 3)):
            people.append({"image_id": number, "keypoints": joints.ravel().tolist()})
    (path := folder / "keypoints.json").write_text(
        json.dumps({"images": pictures, "annotations": people})
    )
    return path
