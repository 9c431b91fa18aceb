"""Peak memory of training on, and embedding, one image of 10,000 by 10,000 pixels.

python benchmarks/tiling_memory.py
"""

import argparse
import multiprocessing
import os
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from measuring import run_command
from PIL import Image

KINDS = {"deep.tif": (5, 4096), "grey.tif": (1, 65536), "picture.png": (3, 256)}  # channels, values


def write_scene(path: Path, side: int) -> None:
    channels, values = KINDS[path.name]
    patch = np.random.default_rng(0).integers(0, values, (500, 500, channels), np.uint16)
    scene = np.tile(patch, (side // 500, side // 500, 1))
    if path.suffix == ".png":
        Image.fromarray(scene.astype(np.uint8)).save(path, compress_level=1)
    else:
        layout = {"planarconfig": "contig"} if channels > 1 else {}
        tifffile.imwrite(path, scene.squeeze(), photometric="minisblack", **layout)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=10_000)
    side = parser.parse_args().side
    for name in KINDS:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["SSL_TRAINERS_CACHE"] = f"{scratch}/cache"
            (data := Path(scratch, "data")).mkdir()
            # Elsewhere: a child's peak starts at its parent's.
            writer = multiprocessing.Process(target=write_scene, args=(data / name, side))
            writer.start()
            writer.join()
            run = Path(scratch, "run")
            small = ["--steps", 50, "--model", "convnet4", "--width", 0.5]
            for command in (
                ["inspect", data],
                ["train", "simclr", "--data", data, "--out", run, *small],
                ["embed", run, "--data", data, "--out", Path(scratch, "tiles.h5"), "--per-tile"],
            ):
                seconds, peak = run_command(*command, quiet=True)
                print(f"{name}: {command[0]} {seconds:.0f} s, peak {peak:.2f} GB", flush=True)
