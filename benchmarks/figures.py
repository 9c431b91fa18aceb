"""Rendered people, whose joints, outlines and identities are known exactly. Tests use them too."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

# For a figure that faces us and is about 1 tall: a joint's parent, the bone's length, its usual
# angle from straight down, outwards, and the deviation of that. Right joints follow left ones.
_LIMBS = {7: (5, 0.18, 0.5, 0.6), 9: (7, 0.17, 0.4, 0.9), 13: (11, 0.24, 0.2, 0.25)}
_LIMBS |= {15: (13, 0.23, 0.05, 0.3)}
_TRUNK = {1: (0.03, -0.42), 3: (0.07, -0.39), 5: (0.12, -0.27), 11: (0.08, 0.03)}
_COLOURS, _OVERSAMPLING = 6, 2


def random_pose(random: np.random.Generator) -> np.ndarray:
    """[17, 2]: x and y of COCO's joints, about the hips."""
    joints = np.zeros((17, 2))
    joints[0] = 0, -0.37
    for side, outwards in enumerate((1, -1)):
        for joint, (x, y) in _TRUNK.items():
            joints[joint + side] = outwards * x, y
        for joint, (parent, length, usual, deviation) in _LIMBS.items():
            angle = random.normal(usual, deviation)
            bone = length * np.array([outwards * np.sin(angle), np.cos(angle)])
            joints[joint + side] = joints[parent + side] + bone
    joints[:5] += random.normal(0, 0.012, 2)
    lean = random.normal(0, 0.12)
    return joints @ np.array([[np.cos(lean), np.sin(lean)], [-np.sin(lean), np.cos(lean)]])


def random_clothes(random: np.random.Generator) -> list[tuple[int, ...]]:
    return [tuple(colour) for colour in random.integers(0, 256, (_COLOURS, 3)).tolist()]


def render(
    size: tuple[int, int],
    people: list[tuple[np.ndarray, float, list[tuple[int, ...]]]],
    random: np.random.Generator,
) -> tuple[Image.Image, Image.Image]:
    """A picture and its mask, of people given as joints in pixels, height and clothes."""
    large = _OVERSAMPLING * size[1], _OVERSAMPLING * size[0]
    blobs = random.integers(60, 200, (4, 4, 3), np.uint8)
    picture = Image.fromarray(blobs).resize(large, Image.Resampling.BICUBIC)
    mask = Image.new("L", large)
    for joints, height, clothes in people:
        placed = _OVERSAMPLING * (joints + 0.5) - 0.5, _OVERSAMPLING * height
        _draw(ImageDraw.Draw(picture), *placed, clothes, "black")
        _draw(ImageDraw.Draw(mask), *placed, [255] * _COLOURS, 255)
    return picture.reduce(_OVERSAMPLING), mask.reduce(_OVERSAMPLING)


def write_identities(folder: Path, people: int, views: int, size: tuple[int, int]) -> None:
    """images/PERSON/VIEW.png, the same under masks/, and keypoints.json."""
    random, images, annotations = np.random.default_rng(0), [], []
    for person in range(people):
        clothes = random_clothes(random)
        for view in range(views):
            height, name = size[0] * random.uniform(0.75, 0.9), f"{person}/{view}.png"
            joints = height * random_pose(random) + (size[1] / 2, 0.48 * size[0])
            pictures = render(size, [(joints, height, clothes)], random)
            for kind, picture in zip(("images", "masks"), pictures, strict=True):
                (folder / kind / str(person)).mkdir(parents=True, exist_ok=True)
                picture.save(folder / kind / name)
            annotations.append(_annotation(len(annotations) + 1, len(images), joints, height))
            images.append(_image(len(images), name, size))
    _write_coco(folder / "keypoints.json", images, annotations)


def write_scenes(folder: Path, count: int, seed: int, side: int = 160) -> Path:
    """Pictures of one to three people, who may hide each other, and their keypoints.json."""
    random, images, annotations = np.random.default_rng(seed), [], []
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(1, count + 1):
        people = []
        for _ in range(random.integers(1, 4)):
            height = side * random.uniform(0.5, 0.8)
            joints = height * random_pose(random)
            joints += random.uniform(4 - joints.min(axis=0), side - 4 - joints.max(axis=0))
            people.append((joints, height, random_clothes(random)))
            annotations.append(_annotation(len(annotations) + 1, number, joints, height))
        render((side, side), people, random)[0].save(folder / f"{number}.png", compress_level=1)
        images.append(_image(number, f"{number}.png", (side, side)))
    _write_coco(folder / "keypoints.json", images, annotations)
    return folder / "keypoints.json"


def _draw(canvas: ImageDraw.ImageDraw, joints: np.ndarray, height: float, colours, eyes) -> None:
    skin, shirt, *limbs = colours

    def disc(joint: np.ndarray, radius: float, colour: object) -> None:
        canvas.ellipse([*(joint - radius * height), *(joint + radius * height)], colour)

    canvas.polygon(joints[[5, 6, 12, 11]].ravel().tolist(), shirt)
    for (joint, (parent, *_)), colour in zip(_LIMBS.items(), limbs, strict=True):
        for ends in (joints[[parent + side, joint + side]] for side in (0, 1)):
            canvas.line(ends.ravel().tolist(), colour, max(1, round(0.06 * height)))
            disc(ends[1], 0.035, colour)
    disc(joints[3:5].mean(axis=0), 0.075, skin)
    for joint in joints[:3]:
        disc(joint, 0.012, eyes)


def _image(number: int, name: str, size: tuple[int, int]) -> dict:
    return {"id": number, "file_name": name, "height": size[0], "width": size[1]}


def _annotation(number: int, image: int, joints: np.ndarray, height: float) -> dict:
    corner, extent = joints.min(axis=0) - 0.04 * height, np.ptp(joints, axis=0) + 0.08 * height
    return {
        "id": number,
        "image_id": image,
        "category_id": 1,
        "iscrowd": 0,
        "bbox": [*corner.round(2), *extent.round(2)],
        "area": round(0.2 * height**2, 1),  # about that of the outline
        "num_keypoints": len(joints),
        "keypoints": np.pad(joints.round(2), ((0, 0), (0, 1)), constant_values=2).ravel().tolist(),
    }


def _write_coco(path: Path, images: list[dict], annotations: list[dict]) -> None:
    categories = [{"id": 1, "name": "person"}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    path.write_text(json.dumps(content))
