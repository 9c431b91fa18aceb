"""A long run's memory, then the same run killed twenty times at random moments.

python benchmarks/endurance.py TRAIN

Linux only. The network is tiny, so that saving and logging take much of the time.
"""

import argparse
import json
import random
import subprocess
import tempfile
import time
from pathlib import Path

from measuring import command_line, run_command
from safetensors.numpy import load_file

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train")
parser.add_argument("--steps", type=int, default=50_000)
parser.add_argument("--killed-steps", type=int, default=4000)
parser.add_argument("--kills", type=int, default=20)
args = parser.parse_args()
TINY = ["--data", args.train, "--width", 0.125, "--batch-size", 4, "--threads", 1]
TINY += ["--model", "convnet4"]


def start(*arguments: object) -> subprocess.Popen[bytes]:
    quiet = subprocess.DEVNULL
    return subprocess.Popen(command_line(*arguments), stdout=quiet, stderr=quiet)


def logged(run: Path) -> list[tuple[int, float]]:
    file = run / "metrics.jsonl"
    lines = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else [])
    return [(line["step"], line["loss"]) for line in lines]


def watch_memory(run: Path) -> None:
    marks = [args.steps * tenths // 10 for tenths in range(1, 10)] + [args.steps * 99 // 100]
    with start("train", "simclr", *TINY, "--out", run, "--steps", args.steps) as process:
        while marks and process.poll() is None:
            time.sleep(1)
            if (lines := logged(run)) and lines[-1][0] >= marks[0]:
                status = Path(f"/proc/{process.pid}/status").read_text()
                resident = int(status.partition("VmRSS:")[2].split()[0]) * 1024 / 1e6
                print(f"step {marks.pop(0):,}: {resident:.0f} MB", flush=True)


def kill_often(whole: Path, broken: Path) -> None:
    """Three kills in four fall after the run has got going; the others anywhere in its start."""
    command = ["train", "simclr", *TINY, "--steps", args.killed_steps]
    command += ["--checkpoint-every", 5, "--log-every", 1, "--out"]
    seconds, chance, kills = run_command(*command, whole, quiet=True).seconds, random.Random(0), 0
    for _ in range(args.kills):
        before, process = len(logged(broken)), start(*command, broken)
        if chance.random() < 0.75:
            while len(logged(broken)) <= before and process.poll() is None:
                time.sleep(0.05)
            time.sleep(chance.uniform(0, seconds / args.kills))
        else:
            time.sleep(chance.uniform(0, 10))
        kills += process.poll() is None
        process.kill()
        process.wait()
    reached = len(logged(broken))
    run_command(*command, broken, quiet=True)
    print(f"{kills} kills, the last at step {reached:,} of {args.killed_steps:,}")
    print("same bits:", last_state(whole) == last_state(broken))
    print("same log, each step once:", logged(whole) == logged(broken))


def last_state(run: Path) -> dict[str, bytes]:
    state = load_file(run / "checkpoints" / f"step-{args.killed_steps}.safetensors")
    return {name: values.tobytes() for name, values in state.items()}


with tempfile.TemporaryDirectory() as scratch:
    if args.steps:
        watch_memory(Path(scratch, "long"))
    if args.kills:
        kill_often(Path(scratch, "whole"), Path(scratch, "broken"))
