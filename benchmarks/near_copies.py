"""The audit's search for copies on larger sets, beside a perceptual hash at its best threshold.

python benchmarks/near_copies.py IMAGES.. [--count 2000]

A quarter of the images get a copy: resized, recompressed, cropped, mirrored, or all four. Copies
that a set has of its own count against the precision.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from planting import copies_of, drawn_files, hashes, report, report_at_best, saved

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.datasets.checks.copies import near_copies, originals_of
from ssl_trainers.datasets.checks.thumbnails import thumbnails_of
from ssl_trainers.datasets.decode.options import ReadOptions
from ssl_trainers.evaluation.curation.reading import Reader
from ssl_trainers.utils.console import quietly

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", type=Path, nargs="+")
parser.add_argument("--count", type=int, default=2000)
args = parser.parse_args()

for folder in args.images:
    with tempfile.TemporaryDirectory() as scratch, quietly():
        files = drawn_files(folder, args.count, random := np.random.default_rng(0))
        copies = saved(Path(scratch), copies_of(files[: len(files) // 4], random))
        every, manifest = [*files, *copies], Path(scratch, "all.csv")
        manifest.write_text("\n".join(map(str, every)))
        reader = Reader(ReadOptions(stretch=True), None, Compute.cache_gb)
        images, start = reader.open(str(manifest), reader.list(str(manifest))), time.process_time()
        found = originals_of(near_copies(thumbnails_of(images)), range(len(every))).values()
        seconds = time.process_time() - start
        print(f"{folder}: {len(files):,} images and {len(copies)} copies in {seconds:.1f} s of CPU")
        planted = set(map(frozenset, zip(files, copies, strict=False)))
        report("ours", {frozenset((every[one], every[kept])) for one, kept, _ in found}, planted)
        report_at_best("a hash", (bits := hashes(every)) @ bits.T, every, planted)
