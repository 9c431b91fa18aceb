"""Streaming: what ten times the files cost, and whether 224 px JPEGs keep resnet18 busy.

python benchmarks/streaming.py SMALL_JPEGS PHOTOGRAPHS [--files 50000 500000]

The large folders are hard links to SMALL_JPEGS, so the disk's own speed is not measured.
"""

import argparse
import os
import tempfile
from pathlib import Path

from measuring import pace, run_command

from ssl_trainers.datasets.sources.dispatch import list_source

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("small_jpegs")
parser.add_argument("photographs")
parser.add_argument("--files", type=int, nargs="+", default=[50_000, 500_000])
args = parser.parse_args()


def linked_folder(originals: list[Path], count: int, folder: Path) -> Path:
    for number in range(count):
        subfolder = folder / f"{number // 1000:04d}"
        if number % 1000 == 0:
            subfolder.mkdir(parents=True)
        os.link(originals[number % len(originals)], subfolder / f"{number:07d}.jpg")
    return folder


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    os.environ["SSL_TRAINERS_CACHE"] = str(scratch / "cache")
    listing = list_source(args.small_jpegs)
    (scratch / "originals").mkdir()
    originals = [scratch / "originals" / f"{row}.jpg" for row in range(len(listing.names))]
    for row, path in enumerate(originals):
        path.write_bytes(listing.read(row))

    for count in args.files:
        folder, run = (
            linked_folder(originals, count, scratch / str(count)),
            scratch / f"run-{count}",
        )
        indexing = run_command("inspect", folder, quiet=True)
        flags = ["--data", folder, "--out", run, "--cache-gb", 0, "--steps", 410]
        cost = run_command("train", "rotation", *flags, quiet=True)
        print(
            f"{count:,} files: indexing {indexing.seconds:.1f} s, "
            f"{1000 * pace(run, 10).step_seconds:.1f} ms a step, peak {cost.peak_gb:.3f} GB"
        )

    for kind, cache_gb in (("streamed", 0), ("cached", 8)):
        flags = ["--data", args.photographs, "--out", scratch / kind, "--cache-gb", cache_gb]
        flags += ["--model", "resnet18", "--image-size", 224, "--batch-size", 16]
        run_command("train", "supervised", *flags, "--steps", 20, "--log-every", 1, quiet=True)
        seconds, waiting = pace(scratch / kind, 3)
        print(f"resnet18 at 224 px, {kind}: {seconds:.2f} s a step, waiting for data {waiting:.2%}")
