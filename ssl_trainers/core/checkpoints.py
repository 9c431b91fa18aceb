"""Checkpoints: all state of a step in one safetensors file, which appears whole or not at all."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ssl_trainers.console import log
from ssl_trainers.core.networks import average_name
from ssl_trainers.engines.base import Arrays
from ssl_trainers.errors import UserError, first_few
from ssl_trainers.files import atomic_path

KEPT = 5
BEST = "best"
_FILE_NAME = re.compile(r"step-(\d+)\.safetensors")


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = safe_open(path, "np")  # held open: a live run may delete the file
        except (OSError, SafetensorError) as error:
            raise UserError(f"{path} is not a whole checkpoint ({error}).") from None
        notes = self._file.metadata() or {}
        self.step = int(notes.get("step", 0))
        self.towers = int(notes.get("towers", 1))
        self.seconds = float(notes.get("seconds", 0))  # of training, up to this step
        self.score = float(notes.get("score", math.inf))  # of a best checkpoint
        self.score_basis = notes.get("score_basis")
        self.names = set(self._file.keys())

    def read(self, names: Iterable[str]) -> Arrays:
        names = list(names)
        if missing := [name for name in names if name not in self.names]:
            raise UserError(f"{self.path} lacks {first_few(missing)}. Is it another run's?")
        return {name: self._file.get_tensor(name) for name in names}

    def states(self, names: Iterable[str], per_tower: Sequence[str], towers: range) -> list[Arrays]:
        """Tower k takes the per-tower parts of stored tower k mod their count."""
        first = self.read(names)
        return [
            first
            | {
                name: self.read([stored := tower_name(name, tower % self.towers)])[stored]
                for name in per_tower
            }
            for tower in towers
        ]


def tower_name(name: str, tower: int) -> str:
    return f"towers/{tower}/{name}" if tower else name


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best_file = path / f"{BEST}.safetensors"

    def steps(self) -> list[int]:
        matches = (_FILE_NAME.fullmatch(file.name) for file in self.path.glob("step-*"))
        return sorted(int(match[1]) for match in matches if match)

    def file(self, step: int) -> Path:
        return self.path / f"step-{step}.safetensors"

    def newest(self) -> Checkpoint | None:
        steps = self.steps()
        for step in reversed(steps):
            try:
                return Checkpoint(self.file(step))
            except UserError as error:
                if step == steps[0]:
                    raise UserError(f"{error} No earlier one is left to fall back on.") from None
                log.warning(f"{error} Falling back to the one before.")
        return None

    def save(self, step: int, state: Arrays, towers: int, seconds: float) -> None:
        notes = {"step": str(step), "towers": str(towers), "seconds": f"{seconds:.3f}"}
        _write(self.file(step), state, notes)
        for old in [other for other in self.steps() if other <= step][:-KEPT]:
            self.file(old).unlink()

    def best_score(self, basis: str) -> float:
        """Infinite if there is no best checkpoint yet, or none whose score compares."""
        try:
            best = Checkpoint(self.best_file)
        except UserError:
            return math.inf
        return best.score if best.score_basis == basis else math.inf

    def save_best(self, step: int, state: Arrays, score: float, basis: str) -> None:
        _write(
            self.best_file, state, {"step": str(step), "score": repr(score), "score_basis": basis}
        )

    def remove_leftovers(self) -> None:
        """Of a save that was killed. Only the run's writer may call this."""
        for file in self.path.glob(".*"):
            file.unlink()


def _write(path: Path, state: Arrays, notes: dict[str, str]) -> None:
    try:
        with atomic_path(path) as scratch:
            save_file(state, scratch, notes)
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"{path} cannot be written ({error}). Earlier checkpoints are intact: "
            "make room, then give the same command again."
        ) from None


def evaluated_weights(checkpoint: Checkpoint, names: Iterable[str]) -> Arrays:
    """The variables as evaluation sees them: their moving averages, where the run kept any."""
    stored = {n: average_name(n) if average_name(n) in checkpoint.names else n for n in names}
    values = checkpoint.read(stored.values())
    return {name: values[entry] for name, entry in stored.items()}
