"""The GPU check: conformance on the device, then each method's speed beside plain PyTorch.

python benchmarks/device_check.py [--backend jax] [--methods lci] [--no-conformance]

Without a GPU it runs a smaller form on the CPU. It needs PyTorch, and no data.
"""

import argparse
import importlib.util
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from figures import write_scenes
from measuring import pace
from PIL import Image

from ssl_trainers import train
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.training.loop import Loop
from ssl_trainers.engines.base import Engine
from ssl_trainers.engines.startup import BACKENDS
from ssl_trainers.testing.conformance import CHECKS, Conformance
from ssl_trainers.trainers.joint_embedding.base import JointEmbedding
from ssl_trainers.trainers.registry import METHODS
from ssl_trainers.utils.console import quietly
from ssl_trainers.utils.errors import UserError

CLASSES = 10
TWO_VIEWS = {
    "batch_size": 256,
    "model": "resnet18",
    "views": 2,
    "view_scale": 1,
    "optimizer": "adam",
}
ON_A_GPU: dict[str, dict[str, Any]] = {
    "autoencoder": {"batch_size": 512},
    "rotation": {"batch_size": 128, "model": "resnet18"},
    "lci": {"batch_size": 128, "model": "resnet18"},
    "spot-artifacts": {"batch_size": 256, "model": "resnet18"},
    "supervised": {"batch_size": 512, "model": "resnet18"},
    "gan": {"batch_size": 256, "width": 1},
    "dfgan": {"batch_size": 256, "width": 1, "noise_width": 0.125},
    "video-speed": {"batch_size": 32},
    "video-supervised": {"batch_size": 128},
    **dict.fromkeys(("simclr", "byol", "vicreg", "dino"), TWO_VIEWS),
    "mae": {"batch_size": 1024, "optimizer": "adam"},
    "metric": {"batch_size": 512, "model": "resnet18", "optimizer": "adam"},
    "bilevel": {"batch_size": 512, "model": "resnet18"},
    "wsci": {"batch_size": 4096},
    "posefix": {"batch_size": 128, "width": 1, "image_size": (256, 192), "head_filters": 256},
}


def check_conformance(method: str, backend: str, folder: Path) -> bool:
    suite, passed = Conformance(method, folder, backend=backend), True
    for check in CHECKS:
        outcome = "passed"
        try:
            if check == "engines" and not all(map(importlib.util.find_spec, BACKENDS)):
                outcome = "skipped: only one engine is installed"
            else:
                suite.check(check)
        except AssertionError as error:
            outcome, passed = f"FAILED: {error}", False
        except UserError as error:
            if "needs more devices" not in str(error):
                raise
            outcome = "skipped: it needs two devices"
        print(f"{method} {check}: {outcome}", flush=True)
    return passed


def twin_of(trainer: Any) -> tuple[str, dict[str, Any]]:
    """The task of torch_reference.py that has this trainer's networks."""
    config, model, name = trainer.config, trainer.config.model, type(trainer).__name__
    if name == "Autoencoder":
        return "autoencoder", {}
    if name == "LCI":
        sides = {"side": trainer.geometry.crop, "patch": trainer.geometry.patch}
        return "lci", {"model": model, **sides, "width": trainer.config.inpainter_width}
    if name in ("GAN", "DFGAN"):
        return "gan", {"width": config.width, "noise_width": getattr(config, "noise_width", None)}
    if name == "SpotArtifacts":
        sizes = {"width": config.autoencoder_width, "units": config.head_units}
        return "spot_artifacts", {"model": model, **sizes}
    if name == "MAE":
        return "mae", {"patch": trainer.patch, "visible": trainer.visible}
    if name == "Metric":
        head = {"hidden": config.head.startswith("fc1024"), "dimensions": config.embedding_dim}
        return "metric", {"model": model, **head, "k": config.k, "grid": config.grid}
    if name == "Bilevel":
        return "bilevel", {"model": model, "classes": CLASSES, "groups": config.groups}
    if name == "WSCI":
        return "wsci", {"features": trainer.encoder.input_shape[1], "classes": CLASSES}
    if name == "PoseFix":
        return "posefix", {
            "size": trainer.size,
            "width": config.width,
            "filters": config.head_filters,
        }
    if isinstance(trainer, JointEmbedding):
        head = [config.prototypes] if name == "DINO" else []
        head += [config.predictor_units, config.projector[-1]] if name == "BYOL" else []
        views = {"views": config.views, "side": round(config.view_scale * trainer.data.height)}
        sizes = {"projector": config.projector, "head": head}
        return "joint_embedding", {"method": name, "model": model, **views, **sizes}
    classes = trainer.head.output_shape[-1]
    if name.startswith("Video"):
        clips = len(getattr(config, "kinds", [None]))
        shape = {"frames": config.frames, "side": trainer.side}
        return "video", {"clips": clips, **shape, "outputs": classes}
    views = 4 if name == "Rotation" else 1
    return "classification", {
        "model": model,
        "classes": classes,
        "side": trainer.size[0],
        "views": views,
    }


def train_watched(method: str, data: Path, out: Path, **settings: Any) -> tuple[Loop, float]:
    """Also returns the share of the time in which the CPU was not inside a compiled call."""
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
        with quietly():
            train(method, data, out, towers=1, **settings)
    finally:
        Loop.run = run_loop
    starts, ends = np.array(spans[len(spans) // 3 :]).T  # past timing and compiling
    return loops[0], (starts[1:] - ends[:-1]).sum() / (starts[-1] - starts[0])


def back_to_back_seconds(loop: Loop) -> float:
    """The time of a step when calls are queued with nothing between them."""
    size = loop.feed.steps_per_call
    inputs = loop.feed.inputs(range(loop.step, loop.step + size), loop.step)
    calls, start = max(2, loop.step // size // 3), time.perf_counter()
    for _ in range(calls):
        pending = loop.program.run(inputs)
    pending.scalars()
    return (time.perf_counter() - start) / (calls * size)


def compare(method: str, engine: Engine, data: Path, out: Path, seconds: float) -> None:
    settings: dict[str, Any] = {"backend": engine.name, "score_images": 0, "monitor_images": 0}
    if method == "spot-artifacts":
        small = {"model": "convnet4", "width": 0.25, "steps": 1, "towers": 1}
        with quietly():
            train("autoencoder", data, f"{out}-autoencoder", **settings | small)
        settings["init"] = f"{out}-autoencoder"
    if method.startswith("video"):
        data = data.with_name("videos")
    if method == "wsci":
        settings["init"] = None  # its steps see only the features
    if method == "posefix":
        data = write_scenes(data.with_name("scenes"), 200, seed=0)
    if ON_A_GPU[method] is TWO_VIEWS:
        settings["model"] = "convnet4"  # their default has no twin in PyTorch
    settings |= ON_A_GPU[method] if engine.accelerator else {}
    loop, idle = train_watched(method, data, out, minutes=seconds / 60, **settings)
    ours = pace(out, after_step=max(10, 2 * loop.feed.steps_per_call)).step_seconds
    if engine.accelerator:  # it works on while the host is between calls
        idle = 1 - back_to_back_seconds(loop) / ours
    trainer, batch_size = loop.networks.trainer, loop.config.batch_size
    task, arguments = twin_of(trainer)
    spec = {
        "task": task,
        "arguments": arguments,
        "batch_size": batch_size,
        "side": trainer.data.height,
        "device": "cuda" if engine.accelerator else "cpu",
        "bfloat16": loop.job.precision == "bfloat16",
        "seconds": seconds / 2,
    }
    script = Path(__file__).with_name("torch_reference.py")
    torch = json.loads(subprocess.check_output([sys.executable, script, json.dumps(spec)]))
    parameters = sum(math.prod(loop.networks.variables[n].shape) for n in loop.networks.trained)
    if parameters != torch["parameters"]:
        raise SystemExit(f"{method}: {parameters} weights here, {torch['parameters']} in PyTorch.")
    print(
        f"{method} ({trainer.config.model}, batch {batch_size}): "
        f"{batch_size / ours:,.0f} images/s, "
        f"{torch['flop'] / ours / 1e9:,.0f} GFLOP/s, idle {idle:.1%}; "
        f"PyTorch {batch_size / torch['step_seconds']:,.0f} images/s, "
        f"{torch['flop'] / torch['step_seconds'] / 1e9:,.0f} GFLOP/s; "
        f"ratio {torch['step_seconds'] / ours:.2f}",
        flush=True,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=BACKENDS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seconds", type=float, default=15, help="of training, per method")
    parser.add_argument("--conformance", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--speed", action=argparse.BooleanOptionalAction, default=True)
    args = parser.parse_args()
    if args.speed and not importlib.util.find_spec("torch"):
        parser.error("The comparison needs PyTorch: pip install torch, or give --no-speed")
    if args.conformance and args.speed:  # deterministic kernels stay on for a whole process
        failed = subprocess.call([sys.executable, *sys.argv, "--no-speed"])
        return subprocess.call([sys.executable, *sys.argv, "--no-conformance"]) or failed

    engine = Runtime(backend=args.backend, deterministic=args.conformance).start()
    print(engine.description, flush=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if args.conformance:
            results = [check_conformance(m, engine.name, scratch / m) for m in args.methods]
            return int(not all(results))
        images = np.random.default_rng(0).integers(0, 256, (10_000, 32, 32, 3), np.uint8)
        np.savez(scratch / "data.npz", images=images, labels=np.arange(len(images)) % CLASSES)
        for number, frames in enumerate(images[:1280].reshape(20, 64, 32, 32, 3)):
            (folder := scratch / "videos" / str(number % CLASSES) / str(number)).mkdir(parents=True)
            for moment, frame in enumerate(frames):
                Image.fromarray(frame).resize((36, 36)).save(folder / f"{moment}.png")
        for method in args.methods:
            compare(method, engine, scratch / "data.npz", scratch / method, args.seconds)
    return 0


if __name__ == "__main__":
    sys.exit(main())
