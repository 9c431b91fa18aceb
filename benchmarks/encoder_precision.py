"""What `--precision bfloat16` gains and loses when pretrained weights encode labelled images.

python benchmarks/encoder_precision.py DATA [--count 200]

The precisions take turns. The accuracy is that of taking the nearest other image's class.
"""

import argparse
import time
from dataclasses import replace

import numpy as np

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.metrics.geometry import unit_rows
from ssl_trainers.models.catalog import FEATURES
from ssl_trainers.trainers.runs.imported import ImportedRun

ENCODERS = ("facebook/dinov2-small", 224), ("timm/resnet18.a1_in1k", 128)
PRECISIONS, TURNS = ("float32", "bfloat16"), 4


def compare(name: str, side: int, data: str, count: int) -> None:
    encoders = []
    for precision in PRECISIONS:
        run = ImportedRun(name, Compute(precision=precision), Sources(data), {"image_size": side})
        loaded = run.load()
        encoders.append(replace(loaded.encoder(), cache_key=None))
    images = run.open_data(data, None, (side, side))
    chosen = np.random.default_rng(0).permutation(len(images))[:count]
    parts, speeds = [[], []], [[], []]
    for positions in np.array_split(chosen, TURNS):
        for encoder, part, speed in zip(encoders, parts, speeds, strict=True):
            start = time.perf_counter()
            part.append(encoder(loaded.engine, images.subset(positions))[FEATURES])
            speed.append(len(positions) / (time.perf_counter() - start))
    exact, rounded = features = [np.concatenate(part) for part in parts]
    errors = np.linalg.norm(rounded - exact, axis=1) / np.linalg.norm(exact, axis=1)
    print(f"{name}, {side} px: a mean error of {errors.mean():.1%}, at most {errors.max():.1%}")
    for precision, own, speed in zip(PRECISIONS, map(unit_rows, features), speeds, strict=True):
        nearest = (own @ own.T - 2 * np.eye(len(own))).argmax(axis=1)
        accuracy = np.mean(images.labels[chosen] == images.labels[chosen[nearest]])
        print(f"  {precision}: {max(speed):.1f} images/s, accuracy {accuracy:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--count", type=int, default=200)
    args = parser.parse_args()
    for encoder_name, encoder_side in ENCODERS:
        compare(encoder_name, encoder_side, args.data, args.count)
