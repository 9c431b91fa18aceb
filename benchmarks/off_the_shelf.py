"""A linear probe on our pretraining, on its random start, and on weights from Hugging Face.

python benchmarks/off_the_shelf.py TRAIN TEST --out OUT
"""

import argparse
from pathlib import Path

from ssl_trainers import train, transfer, write_report

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--method", default="simclr")
parser.add_argument("--steps", type=int, default=1000, help="about five minutes on two cores")
parser.add_argument("--labels", type=int, nargs="+", default=[5, 50], help="per class")
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument(
    "--weights", nargs="+", default=["timm/resnet50.a1_in1k", "facebook/dinov2-small"]
)
args = parser.parse_args()

train(args.method, args.train, ours := args.out / args.method, model="convnet4", steps=args.steps)
lines, folders = [], []
for start in (ours, *args.weights):
    for count in args.labels:
        folders.append(args.out / f"{Path(start).name}-{count}")
        drawn = {"labels_per_class": count, "repeats": args.repeats}
        results = transfer(start, args.train, args.test, folders[-1], **drawn)
        for title, key in ((start, "accuracy"), ("  its random start", "baseline_accuracy")):
            low, high = results[f"{key}_interval"]
            lines.append(f"{title}, {count} labels: {results[key]:.3f} ({low:.3f} to {high:.3f})")
print("\n".join(lines))
print(write_report(folders, args.out / "report.html"))
