"""Parquet and .nii.gz: the memory and processor time of the first pass and of two streamed epochs.

python benchmarks/formats.py [--gb 2] [--volumes 8]

The images are noise, so that their files are large and quick to decode.
"""

import argparse
import io
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import nibabel
import numpy as np
import pyarrow.parquet
from PIL import Image

from ssl_trainers.datasets.loading.images import open_images

SIDE, SLICES = 256, 150


def write_parquet(path: Path, gb: float, rows_per_group: int | None) -> None:
    random, cells = np.random.default_rng(0), []
    for _ in range(int(gb * 1e9 / (3 * SIDE**2))):
        noise = Image.frombytes("RGB", (SIDE, SIDE), random.bytes(3 * SIDE**2))
        noise.save(file := io.BytesIO(), "BMP")
        cells.append(file.getvalue())
    table = pyarrow.table({"image": cells, "label": np.arange(len(cells)) % 10})
    pyarrow.parquet.write_table(table, path, rows_per_group)


def write_volumes(folder: Path, count: int) -> None:
    folder.mkdir()
    voxels = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, SLICES), np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), folder / "0.nii.gz")
    for number in range(1, count):
        os.link(folder / "0.nii.gz", folder / f"{number}.nii.gz")


def measure(source: Path) -> str:
    times = [time.process_time()]
    images = open_images(source, (64, 64), cache_gb=0)
    times.append(time.process_time())
    for epoch in range(2):
        order = np.random.default_rng(epoch).permutation(len(images))
        for batch in np.array_split(order, len(order) // 64):
            images.raw(batch)
        times.append(time.process_time())
    each = ", ".join(f"{ms:.1f}" for ms in 1000 * np.diff(times) / len(images))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{len(images):,} images: {each} ms each, peak {peak:.2f} GB"


def apart(function, *arguments):
    """Call the function in a process of its own, so that the peaks do not mix."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gb", type=float, default=2)
    parser.add_argument("--volumes", type=int, default=8)
    args = parser.parse_args()
    for title, name, write, options in (
        ("Parquet, row groups of 100", "a.parquet", write_parquet, (args.gb, 100)),
        ("Parquet, one row group", "a.parquet", write_parquet, (args.gb, None)),
        (".nii.gz", "volumes", write_volumes, (args.volumes,)),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["SSL_TRAINERS_CACHE"] = str(Path(scratch, "cache"))
            apart(write, Path(scratch, name), *options)
            print(f"{title}, {apart(measure, Path(scratch, name))}", flush=True)
