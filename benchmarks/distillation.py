"""A student beside its teacher: accuracy, size and speed in ONNX Runtime.

python benchmarks/distillation.py TRAIN TEST --teacher FIT_RUN --out OUT
python benchmarks/distillation.py TRAIN TEST --teacher facebook/dinov2-small --out OUT

The student of a classifier is tested as it is. The student of an encoder gets linear probes, and so
does `vicreg`, which trains for as long on the same images.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import onnxruntime
from measuring import run_command

from ssl_trainers import evaluate, export, transfer
from ssl_trainers.core.state.init_sources import names_weights
from ssl_trainers.utils.console import quietly

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--teacher", required=True)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--minutes", type=float, default=5)
args = parser.parse_args()


def trained(method: str, *flags: object) -> Path:
    run = args.out / method
    flags = *flags, "--data", args.train, "--out", run, "--minutes", args.minutes
    cost = run_command("train", method, *flags, quiet=True)
    fidelity = json.loads((run / "results.json").read_text()).get("fidelity", "")
    print(f"{method}: {cost.seconds:.0f} s, {cost.peak_gb:.2f} GB {fidelity}", flush=True)
    return run


def images_per_second(file: Path, batch: int) -> float:
    session = onnxruntime.InferenceSession(file)
    shape = json.loads(Path(f"{file}.json").read_text())["input"]["shape"][1:]
    images, times = np.random.default_rng(0).uniform(0, 255, (batch, *shape)).astype("f4"), []
    for _ in range(5):
        start = time.perf_counter()
        session.run(None, {"images": images})
        times.append(time.perf_counter() - start)
    return batch / min(times)


student = trained("distill", "--teacher", args.teacher)
if names_weights(args.teacher):
    for run in (student, trained("vicreg", "--model", "dctnet")):
        for count, repeats in ((5, 5), (20, 5), (None, 1)):
            protocol = {"labels_per_class": count, "repeats": repeats, "baseline": False}
            with quietly():
                results = transfer(run, args.train, args.test, args.out / "probe", **protocol)
            print(f"{run.name}, {count or 'all'} labels per class: {results['accuracy']:.3f}")
else:
    for name, run in (("teacher", args.teacher), ("student", student)):
        with quietly():
            accuracy = evaluate(run, args.test, args.out / f"{name}-tested")["accuracy"]
            file = export(run, args.out / f"{name}.onnx")
        print(
            f"{name}: accuracy {accuracy:.3f}, {file.stat().st_size / 1e6:.1f} MB, images/s "
            f"{images_per_second(file, 1):,.0f} singly and {images_per_second(file, 8):,.0f} by 8",
            flush=True,
        )
