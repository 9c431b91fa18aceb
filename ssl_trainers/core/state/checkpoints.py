"""A checkpoint holds all state of a step in one safetensors file, which is written atomically."""

import json
import math
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ssl_trainers.core.method.networks import average_name
from ssl_trainers.engines.base import Arrays
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PARTIAL_SUFFIX, atomic_path

KEPT = 5
BEST = "best"
_FILE_NAME = re.compile(r"step-(0|[1-9][0-9]*)\.safetensors")
_SCRATCH_FILES = (f".*{PARTIAL_SUFFIX}", ".tmp??????")  # ours, and those of safetensors


class DamagedCheckpoint(UserError):
    """The file is cut short, altered or gone, so another attempt to read it cannot succeed."""


class Checkpoint:
    """Opening compares the content with its checksum, unless the file has none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.open("rb").close()  # safetensors reports a file it may not read as missing
            self._file = safe_open(path, "np")  # held open: a live run may delete the file
        except (FileNotFoundError, SafetensorError) as error:
            raise DamagedCheckpoint(f"{path} is not a whole checkpoint ({error}).") from None
        except OSError as error:
            raise UserError(
                f"{path} cannot be read ({error.strerror or error}). Check its permissions and "
                "its disk."
            ) from None
        notes = self._file.metadata() or {}
        self.names = set(self._file.keys())
        stored = notes.pop("checksum", None)
        if stored and stored != _checksum(notes, self.names, self._file.get_tensor):
            raise DamagedCheckpoint(f"{path} is damaged: its content does not match its checksum.")
        self.step = int(notes.get("step", 0))
        self.towers = int(notes.get("towers", 1))
        self.seconds = float(notes.get("seconds", 0))  # of training, up to this step
        self.score = float(notes.get("score", math.inf))  # of a best checkpoint
        self.score_basis = notes.get("score_basis")

    def read(self, names: Iterable[str]) -> Arrays:
        names = list(names)
        if missing := [name for name in names if name not in self.names]:
            raise UserError(f"{self.path} lacks {first_few(missing)}. Is it another run's?")
        return {name: self._file.get_tensor(name) for name in names}

    def states(self, names: Iterable[str], per_tower: Sequence[str], towers: range) -> list[Arrays]:
        """Tower k takes the per-tower parts of stored tower k mod their count."""
        first = self.read(names)
        own = ({name: tower_name(name, k % self.towers) for name in per_tower} for k in towers)
        return [first | self.read_as(stored) for stored in own]

    def read_as(self, stored: Mapping[str, str]) -> Arrays:
        """Read the tensors that the values of `stored` name, and return them under its keys."""
        values = self.read(stored.values())
        return {name: values[entry] for name, entry in stored.items()}


def tower_name(name: str, tower: int) -> str:
    return f"towers/{tower}/{name}" if tower else name


class CheckpointFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best_file = path / f"{BEST}.safetensors"

    def steps(self) -> list[int]:
        """List the saved steps. `glob` would take an unreadable folder for an empty one."""
        entries = self.path.iterdir() if self.path.is_dir() else ()
        named = ((entry, _FILE_NAME.fullmatch(entry.name)) for entry in entries)
        return sorted(int(match[1]) for entry, match in named if match and not entry.is_dir())

    def file(self, step: int) -> Path:
        return self.path / f"step-{step}.safetensors"

    def newest(self) -> Checkpoint | None:
        steps = self.steps()
        for step in reversed(steps):
            try:
                return Checkpoint(self.file(step))
            except DamagedCheckpoint as error:
                if self.steps() != steps:  # a live run has replaced it
                    return self.newest()
                if step == steps[0]:
                    raise UserError(
                        f"{error} No earlier one is left to fall back on. Restore a copy, or "
                        "start a new run."
                    ) from None
                log.warning(f"{error} Falling back to the one before.")
        return None

    def save(self, step: int, state: Arrays, towers: int, seconds: float, kept: int = KEPT) -> None:
        """Only the last `kept` checkpoints stay, or all of them if that is 0."""
        notes = {"step": str(step), "towers": str(towers), "seconds": f"{seconds:.3f}"}
        _write(self.file(step), state, notes)
        for old in [other for other in self.steps() if other <= step][:-kept]:
            self.file(old).unlink(missing_ok=True)

    def best_score(self, basis: str) -> float:
        """Return the best checkpoint's score, or infinity if none has a comparable one."""
        try:
            best = Checkpoint(self.best_file)
        except DamagedCheckpoint:
            return math.inf
        return best.score if best.score_basis == basis else math.inf

    def save_best(self, step: int, state: Arrays, score: float, basis: str) -> None:
        notes = {"step": str(step), "score": repr(score), "score_basis": basis}
        _write(self.best_file, state, notes)

    def remove_leftovers(self) -> None:
        """Delete the files of a save that was killed. Only the run's writer may call this."""
        for pattern in _SCRATCH_FILES:
            for file in self.path.glob(pattern):
                with suppress(OSError):  # a leftover does no harm
                    file.unlink()


def _checksum(
    notes: Mapping[str, str], names: Iterable[str], read: Callable[[str], np.ndarray]
) -> str:
    """Return a CRC-32 of the notes and of each tensor's name, shape and bytes, in order of name."""
    checksum = zlib.crc32(json.dumps(notes, sort_keys=True).encode())
    for name in sorted(names):
        values = read(name)
        checksum = zlib.crc32(json.dumps([name, values.shape]).encode(), checksum)
        checksum = zlib.crc32(values.tobytes(), checksum)
    return f"{checksum:08x}"


def _write(path: Path, state: Arrays, notes: dict[str, str]) -> None:
    # safetensors writes an array's memory as it lies, whatever its strides.
    state = {name: np.asarray(values, order="C") for name, values in state.items()}
    notes = notes | {"checksum": _checksum(notes, state, state.__getitem__)}
    try:
        with atomic_path(path) as scratch:
            save_file(state, scratch, notes)
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"{path} cannot be written ({error}). Earlier checkpoints are intact: "
            "make room, then give the same command again."
        ) from None


def evaluated_weights(checkpoint: Checkpoint, names: Iterable[str]) -> Arrays:
    """Return the variables for evaluation: their moving averages, where the run kept any."""
    stored = {n: average_name(n) if average_name(n) in checkpoint.names else n for n in names}
    return checkpoint.read_as(stored)
