"""One of our methods, with its defaults, beside lightly's SimCLR: speed, kNN and linear accuracy.

python benchmarks/peer_race.py TRAIN TEST --lightly-python VENV/bin/python [--minutes 0.15]

Our command starts with an empty cache, so its time includes decoding the files.
Both sides' features go through the same two classifiers, with all labels of TRAIN.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from measuring import pace, run_command

from ssl_trainers import embed
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.metrics.intervals import exact_interval
from ssl_trainers.tasks import classifiers


def accuracies(features: list[np.ndarray], sets: list[ImageSet], neighbours: int) -> str:
    (known, tested), (labels, truth) = features, (images.labels for images in sets)
    predictors = {
        "kNN": next(classifiers.nearest_neighbours(known, labels, [neighbours])),
        "linear": classifiers.fit_tuned(*classifiers.fitter("linear"), known, labels, 0).predict,
    }
    hits = {name: int(np.sum(p(tested).argmax(axis=1) == truth)) for name, p in predictors.items()}
    return ", ".join(
        "{} {:.3f} ({:.3f} to {:.3f})".format(name, n / len(truth), *exact_interval(n, len(truth)))
        for name, n in hits.items()
    )


def lightlys_features(
    args: argparse.Namespace, sets: list[ImageSet], out: Path
) -> list[np.ndarray]:
    files = [out / "train.npz", out / "test.npz"]
    for file, images in zip(files, sets, strict=True):
        pixels = images.take(np.arange(len(images)))
        np.savez(file, images=np.broadcast_to(pixels, (*pixels.shape[:3], 3)))
    script, features = Path(__file__).with_name("lightly_simclr.py"), out / "lightly.npz"
    flags = ["--minutes", str(args.lightly_minutes), "--embed", *files, "--out", features]
    subprocess.check_call([args.lightly_python, script, files[0], *flags])
    return [np.load(features)[f"arr_{number}"] for number in range(2)]


def our_features(args: argparse.Namespace, out: Path) -> list[np.ndarray]:
    run = out / "ours"
    flags = "--data", args.train, "--out", run, "--minutes", args.minutes
    model = ["--model", args.model] if args.model else []
    whole = run_command("train", args.method, *flags, *model, quiet=True).seconds
    results = json.loads((run / "results.json").read_text())
    images = results["step"] * RunFolder(run).read().settings["batch_size"]
    print(
        f"ours: {images / results['seconds']:.0f} images/s over {results['seconds']:.0f} s of "
        f"training, monitoring and saving; {images / whole:.0f} over the command's {whole:.0f} s"
    )
    print("ours:", *re.findall("Monitoring took.*", (run / "train.log").read_text()))
    return embedded(args, run)


def random_features(args: argparse.Namespace, out: Path) -> list[np.ndarray]:
    """From a run that learns nothing but its batch-norm statistics, on the images as they are."""
    idle = "--learning-rate", 1e-12, "--weight-decay", 0, "--min-crop-area", 1, "--no-colour-jitter"
    flags = "--data", args.train, "--out", out / "random", "--steps", 250, *idle
    model = RunFolder(out / "ours").read().settings["model"]
    run_command("train", "supervised", *flags, "--model", model, quiet=True)
    return embedded(args, out / "random")


def embedded(args: argparse.Namespace, run: Path) -> list[np.ndarray]:
    features = []
    for source in (args.train, args.test):
        embed(run, source, run / "features.h5")
        with h5py.File(run / "features.h5") as file:
            features.append(file["emb"][:])
    return features


def like_for_like(args: argparse.Namespace, out: Path) -> None:
    """Our speed at lightly's work: its network, two full views, its batch and optimizer."""
    same = "--views 2 --view-scale 1 --batch-size 128 --projector 256 128 --optimizer momentum"
    flags = "--data", args.train, "--out", out / "same", "--steps", 80, "--monitor-images", 0
    run_command("train", "simclr", "--model", "convnet4", *flags, *same.split(), quiet=True)
    print(f"ours, at lightly's work: {128 / pace(out / 'same', 10).step_seconds:.0f} images/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--method", default="vicreg")
    parser.add_argument("--model", help="our backbone; by default the method's own")
    parser.add_argument("--minutes", type=float, default=0.15, help="0 leaves ours out")
    parser.add_argument("--lightly-minutes", type=float, default=10, help="0 leaves lightly out")
    parser.add_argument("--lightly-python", default=sys.executable)
    parser.add_argument("--neighbours", type=int, default=200)
    parser.add_argument("--like-for-like", action="store_true")
    parser.add_argument("--random-start", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SSL_TRAINERS_CACHE"] = str(Path(scratch, "cache"))
        ours = our_features(args, Path(scratch)) if args.minutes else []
        training = open_images(args.train)
        sets = [training, open_images(args.test, training.size)]
        if ours:
            print("ours:", accuracies(ours, sets, args.neighbours))
        if args.minutes and args.random_start:
            print(
                "random:", accuracies(random_features(args, Path(scratch)), sets, args.neighbours)
            )
        if args.like_for_like:
            like_for_like(args, Path(scratch))
        if args.lightly_minutes:
            theirs = lightlys_features(args, sets, Path(scratch))
            print("lightly:", accuracies(theirs, sets, args.neighbours))
