"""Fine-tuning and embedding with pretrained weights, as the commands do them, beside PyTorch.

python benchmarks/pretrained_speed.py TRAIN --torch-python PYTHON

Ours reads, augments, logs and caches. PyTorch's batch is ready in memory. The sides take turns, and
a ratio is the median over the rounds after the first. TRAIN needs 500 labelled images.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from backbone_speed import pytorch
from measuring import run_command

from ssl_trainers import train
from ssl_trainers.core.training.loop import Loop
from ssl_trainers.evaluation.embedding import EmbeddingJob
from ssl_trainers.utils.console import quietly

RESNET, DINOV2 = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
ROUNDS, BATCHES_PER_TURN = 7, 4
Ask = Callable[[Any], Any]


def prepare_twin(ask: Ask, model: str, side: int, batch_size: int, trains: bool) -> None:
    cell = {"side": side, "batch_size": batch_size, "trains": trains, "precision": "float32"}
    ask({**cell, "config": {"model": model, "resnet_variant": None}, "flop": 0})


def show(job: str, batch_size: int, times: list[tuple[float, float]]) -> None:
    ours, theirs = BATCHES_PER_TURN * batch_size / np.transpose(times[1:])
    print(
        f"{job}: {np.median(ours):.0f} images/s, PyTorch {np.median(theirs):.0f}; "
        f"ratio {np.median(ours / theirs):.2f}",
        flush=True,
    )


def fine_tune(data: str, out: Path, ask: Ask) -> None:
    prepare_twin(ask, "resnet18", 64, 32, trains=True)
    times, start, after_call = [], time.perf_counter(), Loop._after_call

    def taking_turns(loop: Any, *arguments: Any) -> None:
        nonlocal start
        if loop.step % BATCHES_PER_TURN == 0:
            times.append((time.perf_counter() - start, ask(BATCHES_PER_TURN)))
            start = time.perf_counter()
        after_call(loop, *arguments)

    Loop._after_call = taking_turns
    settings = {"image_size": 64, "batch_size": 32, "steps": (1 + ROUNDS) * BATCHES_PER_TURN}
    train("supervised", data, out, init=RESNET, devices="cpu", monitor_images=0, **settings)
    show(f"train supervised --init {RESNET} --image-size 64 --batch-size 32", 32, times)


def embed(data: str, ask: Ask) -> None:
    size = 10  # the default at 112 px
    prepare_twin(ask, "dinov2", 112, size, trains=False)
    job = EmbeddingJob(DINOV2, data, None, None, {"image_size": 112, "devices": "cpu"})
    loaded, times = job.source.load(), []
    encoder = loaded.encoder()
    for positions in np.arange((1 + ROUNDS) * BATCHES_PER_TURN * size).reshape(1 + ROUNDS, -1):
        start = time.perf_counter()
        encoder(loaded.engine, job.images.subset(positions))
        times.append((time.perf_counter() - start, ask(BATCHES_PER_TURN)))
    show(f"embed {DINOV2} --image-size 112", size, times)


def fixed_cost(scratch: Path) -> None:
    np.savez(one := scratch / "one.npz", images=np.zeros((1, 112, 112, 3), np.uint8))
    flags = "--image-size", 112, "--data", one, "--out", scratch / "one.h5"
    print(f"embed of one image: {run_command('embed', DINOV2, *flags, quiet=True).seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("--torch-python", required=True)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SSL_TRAINERS_CACHE"] = folder  # Cached features would take no time.
        with pytorch(args.torch_python) as ask_pytorch, quietly():
            fine_tune(args.train, Path(folder, "run"), ask_pytorch)
            embed(args.train, ask_pytorch)
        fixed_cost(Path(folder))
