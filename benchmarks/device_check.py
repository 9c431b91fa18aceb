"""Check the device, time it beside PyTorch, and train CIFAR-10 without labels.

python benchmarks/device_check.py TRAIN TEST [--torch-python PYTHON] [--minutes 9]

Without TRAIN and TEST, the last stage is left out. Without a GPU, smaller networks run on the CPU.
One engine is enough, and nothing is downloaded: see docs/scaling.md.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from figures import write_scenes
from measuring import command_line, pace
from PIL import Image
from torch_twins import CLASSES, twin_of

from ssl_trainers import train, transfer
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.state.run_folder import RunFolder, package_versions
from ssl_trainers.core.training.loop import Loop
from ssl_trainers.datasets.loading.images import open_images
from ssl_trainers.engines.base import Engine
from ssl_trainers.engines.startup import BACKENDS
from ssl_trainers.testing.conformance import CHECKS, Conformance, require_same_update
from ssl_trainers.trainers.registry import METHODS
from ssl_trainers.utils import yaml_text
from ssl_trainers.utils.console import quietly

RATIO_GOAL, IDLE_GOAL, ACCURACY_GOAL, GOAL_MINUTES = 1.5, 0.05, 0.9, 10  # on an H100
BESIDE_TRAINING = 120  # seconds that are kept for compiling and the probe
LEAST_TRAINING = 20  # seconds
# These follow published CIFAR-10 recipes and this package's short runs; no GPU has tuned them.
# Four views of 24 px cost about as much as two of 32 px, and give six pairs in place of one.
CIFAR_ON_A_GPU = {
    "model": "resnet18",
    "batch_size": 512,
    "views": 4,
    "view_scale": 0.75,
    "min_crop_area": 0.15,
    "colour_strength": 0.5,
    "projector": [1024, 1024, 128],
    "temperature": 0.2,
    "optimizer": "muon",
    "learning_rate": 5e-3,
    "momentum": 0.9,
    "weight_decay": 3e-4,  # per step, so a run of thousands wants less than a short one
}
TWO_VIEWS = {
    "batch_size": 256,
    "model": "resnet18",
    "views": 2,
    "view_scale": 1,
    "optimizer": "adam",
}
AS_THE_TWIN: dict[str, dict[str, Any]] = {  # These twins have the paper's form.
    "autoencoder": {"model": "encoder5", "decoder": "bilinear", "optimizer": "adam"},
    "spot-artifacts": {
        "damage": "mean",
        "repair": "paper",
        "pairs": True,
        "head": "dense",
        "head_units": 256,
        "batch_size": 16,
        "optimizer": "adam",
    },
}
WITHOUT_A_TWIN = ("barlow", "simsiam", "moco", "swav", "ijepa", "distill", "projected-gan")
ON_A_GPU: dict[str, dict[str, Any]] = {
    "autoencoder": {"batch_size": 512},
    "rotation": {"batch_size": 128, "model": "resnet18"},
    "lci": {"batch_size": 128, "model": "resnet18"},
    "spot-artifacts": {"batch_size": 256, "model": "resnet18"},
    "supervised": {"batch_size": 512, "model": "resnet18"},
    "gan": {"batch_size": 256, "width": 1},
    "dfgan": {"batch_size": 256, "width": 1, "noise_width": 0.125},
    "projected-gan": {"batch_size": 256, "generator_width": 1, "discriminator_width": 1},
    "distill": {"batch_size": 512, "model": "resnet18"},
    "video-speed": {"batch_size": 32},
    "video-supervised": {"batch_size": 128},
    **dict.fromkeys(("simclr", "byol", "vicreg", "dino"), TWO_VIEWS),
    **dict.fromkeys(("barlow", "simsiam", "moco", "swav"), TWO_VIEWS),
    **{method: {"batch_size": 1024, "optimizer": "adam"} for method in ("mae", "ijepa")},
    "metric": {"batch_size": 512, "model": "resnet18", "optimizer": "adam"},
    "bilevel": {"batch_size": 512, "model": "resnet18"},
    "wsci": {"batch_size": 4096},
    "posefix": {"batch_size": 128, "width": 1, "image_size": (256, 192), "head_filters": 256},
}


def check(args: argparse.Namespace, engine: Engine, scratch: Path) -> bool:
    """By default one method stands for all, on a ResNet whose stem pools."""
    pooling = {"model": "resnet18", "resnet_variant": "torchvision", "image_size": 64}
    cases = {method: {} for method in args.methods} if args.methods else {"simclr": pooling}
    passed = True
    for method, settings in cases.items():
        suite = Conformance(method, scratch / method, backend=engine.name, **settings)
        for name in (*(CHECKS if args.methods else ("trains", "resumes")), "beside the CPU"):
            try:
                outcome = suite.check(name) if name in CHECKS else beside_the_cpu(suite)
            except AssertionError as error:
                outcome, passed = f"FAILED: {error}", False
            print(f"{method} {name}: {outcome}", flush=True)
    return passed


def beside_the_cpu(suite: Conformance) -> str:
    """Require the device's update from a process that has only the CPU."""
    config, run = suite.folder / "cpu.yaml", suite.folder / "cpu"
    config.write_text(yaml_text.dump(suite.settings | {"devices": "cpu"}))
    flags = "--data", suite.data, "--out", run, "--config", config
    done = subprocess.run(
        command_line("train", suite.method, *flags), capture_output=True, text=True
    )
    assert not done.returncode, done.stderr
    require_same_update(RunFolder(suite.folder / "reference"), RunFolder(run))
    return "passed"


def train_watched(method: str, data: Path, out: Path, **settings: Any) -> tuple[Loop, float, float]:
    """Return the loop, the seconds of a step, and the share of them in which the device idles."""
    loops, spans, run_loop = [], [], Loop.run

    def watched(loop: Loop) -> None:
        run_program = loop.program.run

        def timed(inputs: Any) -> Any:
            start, pending = time.perf_counter(), run_program(inputs)
            if not loop.engine.accelerator:
                pending.scalars()
            spans.append((start, time.perf_counter()))
            return pending

        loops.append(loop)
        loop.program.run = timed
        run_loop(loop)

    Loop.run = watched
    try:
        train(method, data, out, **{"towers": 1, "monitor_images": 0} | settings)
    finally:
        Loop.run = run_loop
    (loop,) = loops
    warm = max(10, 2 * loop.feed.steps_per_call)
    seconds = pace(out, after_step=warm if loop.step > 2 * warm else 1).step_seconds
    if loop.engine.accelerator:  # it works on while the host is between calls
        return loop, seconds, max(0, 1 - back_to_back_seconds(loop, seconds) / seconds)
    starts, ends = np.array(spans[len(spans) // 3 :]).T  # past timing and compiling
    return loop, seconds, (starts[1:] - ends[:-1]).sum() / (starts[-1] - starts[0])


def back_to_back_seconds(loop: Loop, estimate: float) -> float:
    """Time a step for three seconds, with calls queued and nothing between them."""
    size = loop.feed.steps_per_call
    inputs = loop.feed.inputs(range(size), max(size, loop.step))
    calls, start = max(2, round(3 / (size * estimate))), time.perf_counter()
    for _ in range(calls):
        pending = loop.program.run(inputs)
    pending.scalars()
    return (time.perf_counter() - start) / (calls * size)


def against(goal: str, is_met: bool, engine: Engine) -> str:
    verdict = ("met" if is_met else "MISSED") if engine.accelerator else "not for a CPU"
    return f"(goal {goal}: {verdict})"


def idle_words(idle: float, engine: Engine) -> str:
    return f"idle {idle:.1%} {against(f'under {IDLE_GOAL:.0%}', idle < IDLE_GOAL, engine)}"


def speed(args: argparse.Namespace, engine: Engine, scratch: Path) -> bool:
    images = np.random.default_rng(0).integers(0, 256, (10_000, 32, 32, 3), np.uint8)
    np.savez(scratch / "data.npz", images=images, labels=np.arange(len(images)) % CLASSES)
    for number, frames in enumerate(images[:1280].reshape(20, 64, 32, 32, 3)):
        (folder := scratch / "videos" / str(number % CLASSES) / str(number)).mkdir(parents=True)
        for moment, frame in enumerate(frames):
            Image.fromarray(frame).resize((36, 36)).save(folder / f"{moment}.png")
    methods = args.methods or ["simclr"]
    results = [compare(m, engine, scratch / "data.npz", scratch / m, args) for m in methods]
    return all(results)


def compare(method: str, engine: Engine, data: Path, out: Path, args: argparse.Namespace) -> bool:
    settings: dict[str, Any] = {"backend": engine.name, "score_images": 0, "monitor_images": 0}
    if method == "spot-artifacts":
        small = {"decoder": "bilinear", "width": 0.25, "steps": 1, "towers": 1}
        with quietly():
            train("autoencoder", data, f"{out}-autoencoder", **settings | small)
        settings["init"] = f"{out}-autoencoder"
    if method == "distill":
        with quietly():
            train("rotation", data, f"{out}-teacher", **settings | {"steps": 1, "towers": 1})
        settings["teacher"] = f"{out}-teacher"
    if method == "projected-gan":  # Random weights take as long, and need no download.
        settings |= {"init": None, "resnet_variant": "torchvision"}
    if method.startswith("video"):
        data = data.with_name("videos")
    if method == "wsci":
        settings["init"] = None  # its steps see only the features
    if method == "posefix":
        data = write_scenes(data.with_name("scenes"), 200, seed=0)
    if ON_A_GPU[method] is TWO_VIEWS:
        settings["model"] = "convnet4"  # their default has no twin in PyTorch
    settings |= AS_THE_TWIN.get(method, {})
    settings |= ON_A_GPU[method] if engine.accelerator else {}
    with quietly():
        loop, ours, idle = train_watched(method, data, out, minutes=args.seconds / 60, **settings)
    trainer, batch_size = loop.networks.trainer, loop.config.batch_size
    print(
        f"{method} ({trainer.config.model}, batch {batch_size}, {loop.job.precision}): "
        f"{batch_size / ours:,.0f} images/s, {idle_words(idle, engine)}",
        flush=True,
    )
    if method in WITHOUT_A_TWIN:
        print("  PyTorch: skipped, as this method has no twin there.")
        return True
    task, arguments = twin_of(trainer)
    spec = {
        "task": task,
        "arguments": arguments,
        "batch_size": batch_size,
        "side": trainer.data.height,
        "device": "cuda" if engine.accelerator else "cpu",
        "bfloat16": loop.job.precision == "bfloat16",
        "seconds": args.seconds / 2,
    }
    if not (torch := in_pytorch(args.torch_python, spec)):
        print(f"  PyTorch: skipped, as {args.torch_python} has none. Give --torch-python.")
        return True
    parameters = sum(math.prod(loop.networks.variables[n].shape) for n in loop.networks.trained)
    if parameters != torch["parameters"]:
        print(f"  FAILED: {parameters} weights here, and {torch['parameters']} in PyTorch")
        return False
    ratio = torch["step_seconds"] / ours
    print(
        f"  PyTorch {batch_size / torch['step_seconds']:,.0f} images/s; "
        f"GFLOP/s {torch['flop'] / ours / 1e9:,.0f} here and "
        f"{torch['flop'] / torch['step_seconds'] / 1e9:,.0f} there; "
        f"ratio {ratio:.2f} {against(str(RATIO_GOAL), ratio >= RATIO_GOAL, engine)}",
        flush=True,
    )
    return True


def in_pytorch(python: str, spec: dict[str, Any]) -> dict[str, float] | None:
    """With -E, packages that were carried along for this interpreter do not reach that one."""
    finding = "import importlib.util as u, sys; sys.exit(not u.find_spec('torch'))"
    if subprocess.call([python, "-E", "-c", finding]):
        return None
    script = Path(__file__).with_name("torch_reference.py")
    return json.loads(subprocess.check_output([python, "-E", script, json.dumps(spec)]))


def learn(args: argparse.Namespace, engine: Engine, scratch: Path) -> bool:
    """Train SimCLR for the time that is left, then fit a linear probe to all labels."""
    started, (train_data, test_data) = time.monotonic(), args.data
    counts = [len(open_images(data)) for data in args.data]
    left = 60 * args.minutes - (time.monotonic() - started)
    minutes = max(LEAST_TRAINING, left - BESIDE_TRAINING) / 60
    settings = {"backend": engine.name, "minutes": minutes}
    settings |= CIFAR_ON_A_GPU if engine.accelerator else {}
    settings |= dict(entry.split("=") for entry in args.set)
    run, started = (args.out or scratch) / "simclr", time.monotonic()
    loop, seconds, idle = train_watched("simclr", train_data, run, **settings)
    taken, batch_size = (time.monotonic() - started) / 60, loop.config.batch_size
    print(
        f"simclr without labels ({loop.config.model}): {loop.step * batch_size / counts[0]:.1f} "
        f"epochs in {taken:.1f} minutes, compiling included; {batch_size / seconds:,.0f} images/s, "
        f"{idle_words(idle, engine)}",
        flush=True,
    )
    with quietly():
        probe = transfer(run, train_data, test_data, run.with_name("linear"), baseline=False)
    is_met = probe["accuracy"] >= ACCURACY_GOAL and taken <= GOAL_MINUTES
    goal = against(f"{ACCURACY_GOAL} within {GOAL_MINUTES} minutes", is_met, engine)
    print(f"  linear accuracy {probe['accuracy']:.3f} on {counts[1]:,} images {goal}", flush=True)
    return True


STAGES = {"check": check, "speed": speed, "learn": learn}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="*", type=Path, metavar="TRAIN TEST", help="CIFAR-10's splits"
    )
    parser.add_argument("--backend", choices=BACKENDS)
    parser.add_argument("--stages", nargs="+", choices=STAGES)
    parser.add_argument("--minutes", type=float, default=9, help="in all; learn takes what is left")
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=[*METHODS, "all"],
        metavar="METHOD",
        help="or all; each is checked in full, and timed",
    )
    parser.add_argument("--seconds", type=float, default=15, help="of training, per timed method")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python with PyTorch")
    parser.add_argument("--set", nargs="+", default=[], help="NAME=VALUE, for learn's training")
    parser.add_argument("--out", type=Path, help="a new folder that keeps learn's run")
    args = parser.parse_args()
    args.methods = list(METHODS) if "all" in (args.methods or ()) else args.methods
    args.stages = args.stages or [stage for stage in STAGES if args.data or stage != "learn"]
    if "learn" in args.stages and (len(args.data) != 2 or not all(map(Path.exists, args.data))):
        parser.error("The stage learn needs TRAIN and TEST, as folders or archives that exist.")
    if args.out and args.out.exists() and any(args.out.iterdir()):
        parser.error(f"{args.out} is not empty. Give --out a new folder.")
    if not shutil.which(args.torch_python):
        parser.error(f"--torch-python {args.torch_python} is no program.")
    return args


def main() -> int:
    args, started = arguments(), time.monotonic()
    if len(args.stages) == 1:
        engine = Runtime(backend=args.backend, towers=1).start()
        print(f"== {args.stages[0]} on {engine.description}; {package_versions()}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            return int(not STAGES[args.stages[0]](args, engine, Path(scratch)))
    # Each stage has a process, so that neither a crash nor TensorFlow's determinism outlasts it.
    failed = []
    for stage in args.stages:
        left = args.minutes - (time.monotonic() - started) / 60
        if subprocess.call([sys.executable, *sys.argv, "--stages", stage, f"--minutes={left}"]):
            failed.append(stage)
    verdict = f"FAILED: {', '.join(failed)}" if failed else "Every stage ran"
    print(f"== {verdict}, in {(time.monotonic() - started) / 60:.1f} minutes")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
