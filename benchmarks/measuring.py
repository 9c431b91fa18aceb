"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple


class Cost(NamedTuple):
    seconds: float
    peak_gb: float


def command_line(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "ssl_trainers", *map(str, arguments)]


def run_command(*arguments: object, quiet: bool = False) -> Cost:
    """Run `ssl-trainers` in a process of its own (Linux reports the peak in KiB)."""
    start = time.perf_counter()
    process = subprocess.Popen(
        command_line(*arguments), stdout=subprocess.DEVNULL if quiet else None
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(map(str, arguments))}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9)


class Pace(NamedTuple):
    step_seconds: float
    data_wait: float  # share of the time


def pace(run: Path, after_step: int) -> Pace:
    """From a run's own log, past compiling; logging and saving are included."""
    text = (run / "metrics.jsonl").read_text()
    lines: list[Any] = [json.loads(line) for line in text.splitlines()]
    first, last = next(line for line in lines if line["step"] >= after_step), lines[-1]
    seconds = last["seconds"] - first["seconds"]
    waited = last["data_wait_seconds"] - first["data_wait_seconds"]
    return Pace(seconds / (last["step"] - first["step"]), waited / seconds)
