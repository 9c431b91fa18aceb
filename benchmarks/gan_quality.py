"""GANs at equal minutes and default settings, scored on DINOv2's features, which none trains on.

python benchmarks/gan_quality.py TRAIN REAL --methods gan projected-gan --image-size 64
python benchmarks/gan_quality.py TRAIN TEST --methods projected-gan --conditional

The last checkpoint is scored against REAL, which so decides nothing. With --conditional, a
classifier is also trained on samples alone, and one on TRAIN; both are tested on TEST.
"""

import argparse
import tempfile
from pathlib import Path

from ssl_trainers import evaluate, sample, score, train
from ssl_trainers.utils.console import quietly

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("real")
parser.add_argument("--methods", nargs="+", default=["gan", "projected-gan"])
parser.add_argument("--minutes", default=15)
parser.add_argument("--image-size")
parser.add_argument("--conditional", action="store_true")
parser.add_argument("--extractor", default="dinov2")
parser.add_argument("--count", default=1000, help="images on each side")
parser.add_argument("--out", help="keep the runs, their grids and the results here")
args = parser.parse_args()
CLASSIFIER_IMAGES, CLASSIFIER_STEPS = 5000, 500


def accuracy_from(data: object, run: Path) -> float:
    train("supervised", data, run, steps=CLASSIFIER_STEPS, image_size=args.image_size)
    return evaluate(run, args.real, f"{run}-test")["accuracy"]


with tempfile.TemporaryDirectory() as scratch, quietly():
    out = Path(args.out or scratch)
    settings = {name: vars(args)[name] for name in ("minutes", "image_size", "conditional")}
    for method in args.methods:
        run = out / method
        trained = train(method, args.train, run, **settings)
        found = score(args.real, run, f"{run}-score", extractor=args.extractor, count=args.count)
        keys = "fid", "kid", "precision", "recall", "copies"
        figures = ", ".join(f"{key} {found[key]:.4g}" for key in keys)
        print(f"{method}: {trained['step']} steps in {trained['seconds']:.0f} s; {figures}")
        count = CLASSIFIER_IMAGES if args.conditional else 64
        sample(run, samples := out / f"{method}-samples", count=count, grid=f"{run}.png")
        if args.conditional:
            accuracy = accuracy_from(samples, out / f"{method}-classifier")
            print(f"  a classifier of its samples: {accuracy:.3f}")
    if args.conditional:
        print(
            f"A classifier of the real images: {accuracy_from(args.train, out / 'classifier'):.3f}"
        )
