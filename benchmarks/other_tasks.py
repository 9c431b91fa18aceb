"""`fit` on tags, numbers or masks, beside DINOv2-small with a linear head from scikit-learn.

python benchmarks/other_tasks.py TRAIN TEST --labels N [--draws 3] [--minutes 3]

The first fit is timed without TEST, from an empty cache if SSL_TRAINERS_CACHE names one. For tags
and numbers, the peer is the first row of `fit`'s own table. For masks it is fitted here, to each
patch token and the class at its centre.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from measuring import run_command

from ssl_trainers import evaluate, fit
from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.datasets.decode.masks import resized_mask
from ssl_trainers.datasets.labels.masks import IGNORED
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.datasets.sampling.draws import few_labels
from ssl_trainers.tasks.masks.task import Masks
from ssl_trainers.tasks.regressors import plain_classifier
from ssl_trainers.trainers.supervised.branches import TrainedBranch
from ssl_trainers.utils.console import quietly

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--labels", type=int, required=True)
parser.add_argument("--draws", type=int, default=3)
parser.add_argument("--minutes", type=float, default=3)
parser.add_argument("--out", help="keep the last model here")
args = parser.parse_args()


def peer_of_masks(seed: int) -> float:
    task, engine = Masks(), Compute().start()
    train, test = (open_images(one, (224, 224), **task.opening) for one in (args.train, args.test))
    train = few_labels(task.with_targets(train), args.labels, seed)
    test = task.with_targets(test, data := train.info())
    dinov2 = TrainedBranch.open("facebook/dinov2-small").changed(layers=["block12"])
    encoder = dinov2.encoder_of(dinov2.branch.maps)
    tokens = encoder(engine, train)["block12"]
    classes = np.stack([resized_mask(train.mask(n), (16, 16)) for n in range(len(train))])
    head = plain_classifier(tokens[classes != IGNORED], classes[classes != IGNORED])

    def model(images):
        found = head.predict_proba(encoder(engine, images)["block12"].reshape(-1, 384))
        return (found @ np.eye(len(task.names(data)))[head.classes_]).reshape(
            len(images), 16, 16, -1
        )

    return task.metrics(task.targets(test), task.test(model, test, data))["mIoU"]


with tempfile.TemporaryDirectory() as scratch:
    out = Path(args.out or Path(scratch, "model"))
    flags = "--out", out, "--minutes", args.minutes, "--labels", args.labels
    cost = run_command("fit", "--data", args.train, *flags, quiet=True)
    results = json.loads((out / "results.json").read_text())
    print(f"{cost.seconds:.0f} s, {cost.peak_gb:.2f} GB, a pool of {results['pool_images']}")
    metric, given = results["metric"], {"minutes": args.minutes, "labels": args.labels}
    for seed in range(args.draws):
        with quietly():
            if metric == Masks.metric:
                results = fit(args.train, out, seed=seed, **given) if seed else results
                ours = evaluate(out, args.test, Path(scratch, "scores"))[metric]
                peer = peer_of_masks(seed)
            else:
                results = fit(args.train, out, val_data=args.test, seed=seed, **given)
                peer, *_, ours = (row[f"validation_{metric}"] for row in results["ingredients"])
        expected = "{:.3f} to {:.3f}".format(*results[f"{metric}_interval"])
        print(f"{metric}: peer {peer:.3f}, fit {ours:.3f}; it expected {expected}", flush=True)
