"""How far a GAN's KID falls from the untrained generator's, with default settings.

python benchmarks/gan_quality.py TRAIN TEST --methods gan dfgan --minutes 15
python benchmarks/gan_quality.py TRAIN TEST --loss minimax --steps 1000 --seeds 3 --count 2000

The last checkpoint is scored, so TEST decides nothing.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

from ssl_trainers import score, train
from ssl_trainers.utils.console import quietly

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--methods", nargs="+", default=["gan", "dfgan"])
parser.add_argument("--minutes", default=15)
parser.add_argument("--steps", help="instead of --minutes; no score is tracked then")
parser.add_argument("--loss", help="by default the method's")
parser.add_argument("--seeds", type=int, default=1)
parser.add_argument("--extractor", default="light")
parser.add_argument("--count", default=5000, help="images on each side")
parser.add_argument("--out", help="keep the runs and the results here")
args = parser.parse_args()


def scored(run: Path, checkpoint: int | None = None) -> dict:
    settings = {"extractor": args.extractor, "count": args.count, "checkpoint": checkpoint}
    return score(args.test, run, f"{run}-score", **settings)


with tempfile.TemporaryDirectory() as scratch, quietly():
    out = Path(args.out or scratch)
    # For one seed, both methods start from the same generator.
    train("gan", args.train, out / "untrained", steps=1, score_images=0)
    untrained = scored(out / "untrained", checkpoint=0)
    print("untrained: KID {kid:.4f}, FID {fid:.1f}, by {extractor}".format(**untrained), flush=True)
    settings = {"steps": args.steps, "score_images": 0} if args.steps else {"minutes": args.minutes}
    settings |= {"loss": args.loss} if args.loss else {}
    for method in args.methods:
        kids = []
        for seed in range(args.seeds):
            run = out / f"{method}-{seed}"
            trained, found = train(method, args.train, run, seed=seed, **settings), scored(run)
            kids.append(found["kid"])
            figures = {key: round(v, 4) for key, v in found.items() if isinstance(v, float)}
            print(
                f"{method}, seed {seed}: {trained['step']} steps in {trained['seconds']:.0f} s, "
                f"{found['kid'] / untrained['kid']:.3f} of the untrained; {json.dumps(figures)}",
                flush=True,
            )
        if len(kids) > 1:
            print(f"{method}: KID {np.mean(kids):.4f} ± {np.std(kids, ddof=1):.4f} over seeds")
