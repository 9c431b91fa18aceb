"""The time and memory of `rank` at Market-1501's size and at ten times its gallery, and the cost of
metric's detailed logs. It needs no data.

python benchmarks/ranking_cost.py
"""

import tempfile
from pathlib import Path

import h5py
import numpy as np
from measuring import pace, run_command

QUERIES, GALLERY, IDENTITIES, DIMENSIONS = 3368, 19732, 750, 128
RANDOM = np.random.default_rng(0)
CENTRES = RANDOM.normal(size=(IDENTITIES, DIMENSIONS))


def write(stem: Path, count: int) -> tuple[Path, Path]:
    """A file that holds only `emb`, and its manifest."""
    identities, cameras = RANDOM.integers(IDENTITIES, size=count), RANDOM.integers(1, 7, count)
    with h5py.File(stem.with_suffix(".h5"), "w") as file:
        file["emb"] = (CENTRES[identities] + RANDOM.normal(0, 1.5, (count, DIMENSIONS))).astype(
            "f4"
        )
    rows = enumerate(zip(identities, cameras, strict=True))
    lines = (f"{i},{stem.name}/{i:04d}_c{camera}s1_{n:06d}_00.jpg\n" for n, (i, camera) in rows)
    stem.with_suffix(".csv").write_text("".join(lines))
    return stem.with_suffix(".h5"), stem.with_suffix(".csv")


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    query, query_data = write(folder / "query", QUERIES)
    for size in (GALLERY, 10 * GALLERY):
        gallery, gallery_data = write(folder / "gallery", size)
        flags = "--query", query, "--query-data", query_data, "--excluder", "market1501"
        flags += "--gallery", gallery, "--gallery-data", gallery_data, "--out", folder / "ranking"
        print(f"a gallery of {size:,}:", run_command("rank", *flags), flush=True)

    images = RANDOM.integers(0, 256, (4000, 32, 32, 3), np.uint8)
    np.savez(folder / "data.npz", images=images, labels=np.arange(len(images)) % 200)
    for turn, logs in enumerate(["false", "true", "true", "false"]):  # so that drift cancels
        run = folder / f"run{turn}"
        flags = "--steps", 150, "--monitor-images", 0, "--detailed-logs", logs
        run_command(
            "train", "metric", "--data", folder / "data.npz", "--out", run, *flags, quiet=True
        )
        print(f"--detailed-logs {logs}: {1000 * pace(run, 10).step_seconds:.1f} ms a step")
