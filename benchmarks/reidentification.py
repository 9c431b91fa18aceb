"""Train `metric`, then rank identities that it has not seen.

python benchmarks/reidentification.py FOLDER --image-root ROOT [--minutes 5 | --losses STEPS]

FOLDER holds train.csv, query.csv and gallery.csv. With --losses, every loss takes so many steps.
"""

import argparse
import tempfile
from pathlib import Path

from ssl_trainers import embed, rank, train
from ssl_trainers.utils.console import quietly

LOSSES = (
    "batch_hard", "batch_all", "weighted_triplet", "batch_sample", "semi_hard_triplet",
    "random_semi_hard", "lifted_loss", "contrastive_loss", "npairs_loss", "angular_loss",
)  # fmt: skip


def report(title: str, run: Path) -> None:
    files = [run / f"{name}.h5" for name in ("query", "gallery")]
    for file in files:
        data = args.folder / f"{file.stem}.csv"
        embed(run, data, file, image_root=args.image_root)
    results = rank(*files, run / "ranking")
    scores = f"rank-1 {results['CMC'][0]:.3f}, rank-5 {results['CMC'][4]:.3f}"
    print(title, scores + ", mAP {mAP:.3f}, NMI {nmi:.3f}".format(**results), flush=True)


def trained(name: str, **settings: object) -> None:
    data = args.folder / "train.csv"
    common = {"image_root": args.image_root, "image_size": args.image_size}
    results = train("metric", data, out / name, **common, **settings)
    title = "{name}: {step} steps in {seconds:.0f} s, {warnings};".format(name=name, **results)
    report(title, out / name)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--image-root")
parser.add_argument("--image-size", type=int, default=32)
parser.add_argument("--minutes", type=float, default=5)
parser.add_argument("--losses", type=int, metavar="STEPS")
parser.add_argument("--out", help="keep the runs here")
args = parser.parse_args()

with tempfile.TemporaryDirectory() as scratch, quietly():
    out = Path(args.out or scratch)
    if not args.losses:
        trained("defaults", minutes=args.minutes)
    else:
        for loss in LOSSES:
            trained(loss, loss=loss, steps=args.losses, monitor_images=0)
        # It learns nothing but its batch-norm statistics.
        trained("random-start", learning_rate=1e-12, weight_decay=0, steps=250, monitor_images=0)
