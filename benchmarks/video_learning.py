"""What video-speed learns with default settings, and whether fine-tuning from it beats scratch.

python benchmarks/video_learning.py TRAIN TEST [--minutes 10] [--seeds 3]

One pretraining serves all seeds, which vary the fine-tuning and the random start. Both starts use
the default rate of video-supervised, and TEST decides nothing.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measuring import pace
from scipy import stats

from ssl_trainers import evaluate, train, transfer
from ssl_trainers.trainers.video.supervised import VideoSupervisedConfig
from ssl_trainers.utils.console import quietly

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--minutes", default=10)
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--out", help="keep the runs and the results here")
args = parser.parse_args()


def rounded(figures: dict) -> dict:
    return {name: round(value, 3) for name, value in figures.items()}


with tempfile.TemporaryDirectory() as scratch, quietly():
    out = Path(args.out or scratch)
    run = out / "pretrain"
    seconds = train("video-speed", args.train, run, minutes=args.minutes)["seconds"]
    print(f"{seconds:.0f} s,", pace(run, 10))
    print(rounded(evaluate(run, args.test, out / "scores")), flush=True)
    tuning = {"mode": "finetune", "learning_rates": VideoSupervisedConfig.learning_rate}
    results = []
    for seed in range(args.seeds):
        results.append(transfer(run, args.train, args.test, out / str(seed), seed=seed, **tuning))
        print({key: rounded(value) for key, value in results[-1].items() if "retrieval" in key})
    for key in ("accuracy", "baseline_accuracy", "gain"):
        values = np.array([result[key] for result in results])
        half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
        over_videos = np.mean([result[f"{key}_interval"] for result in results], axis=0)
        print(
            f"{key}: {values.mean():.3f} ± {half:.3f} over the seeds {values.round(3)}; "
            f"a seed's interval over the test videos is on average {over_videos.round(3)}"
        )
