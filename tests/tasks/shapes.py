"""Pictures of a red square and a blue bar, with their tags, the square's side, and their masks."""

import numpy as np
from PIL import Image

SIDE = 24


def scenes(count, seed, size=(SIDE, SIDE)):
    random = np.random.default_rng(seed)
    masks, sides = np.zeros((count, *size), np.uint8), random.integers(5, 14, count)
    for number, (mask, side) in enumerate(zip(masks, sides, strict=True)):
        if number % 3:
            top = random.integers(size[0] - 4)
            mask[top : top + 4] = 2
        top, left = random.integers(np.subtract(size, side))
        mask[top : top + side, left : left + side] = 1 if number % 4 else mask[top, left]
    colours = np.array([[110, 130, 110], [230, 50, 40], [40, 60, 230]])
    return random.normal(colours[masks], 10).clip(0, 255).astype(np.uint8), masks


def write_scenes(root, count, seed):
    """Write images/ and masks/, and a manifest for each task beside them."""
    images, masks = scenes(count, seed)
    for name, arrays in (("images", images), ("masks", masks)):
        (root / name).mkdir(parents=True)
        for number, array in enumerate(arrays):
            Image.fromarray(array).save(root / name / f"{number:03d}.png")
    paths = [f"images/{number:03d}.png" for number in range(count)]
    areas = np.stack([(masks == value).sum(axis=(1, 2)) for value in (1, 2)], axis=1)
    write_table(root / "tags.csv", "path,Square,Bar", paths, *(areas > 0).astype(int).T)
    write_table(root / "numbers.csv", "path,Area", paths, 1000.5 + areas[:, 0])
    return root


def write_table(path, header, *columns, separator=","):
    rows = (separator.join(map(str, row)) for row in zip(*columns, strict=True))
    path.write_text("\n".join([header, *rows]))
    return path
