"""This module reads and writes a run folder and its config.yaml."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import Timeout

from ssl_trainers.core.state.checkpoints import BEST, Checkpoint, CheckpointFolder
from ssl_trainers.core.state.migrations import with_unstated_settings
from ssl_trainers.datasets.image_set import DataInfo
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.files import PathLike, json_in, write_text
from ssl_trainers.utils.locks import acquire
from ssl_trainers.utils.yaml_text import InvalidYaml, dump, load_record

FORMAT_VERSION = 1
_PACKAGES = ("ssl-trainers", "keras", "tensorflow", "jax", "numpy", "pillow", "tifffile")


@dataclass(frozen=True)
class Sources:
    """The sources say where a run's images are, as absolute paths."""

    data: str
    val_data: str | None = None
    image_root: str | None = None
    labelled_data: str | None = None
    val_image_root: str | None = None


@dataclass(frozen=True)
class Record:
    """A record is the content of config.yaml."""

    method: str
    settings: dict[str, Any]
    runtime: dict[str, Any]
    sources: Sources
    data: DataInfo
    total_steps: int | None  # None until --minutes has been measured
    history: list[dict[str, Any]] = field(default_factory=list)  # changes made on resuming
    versions: dict[str, str] = field(default_factory=dict)  # of the packages that began the run

    @property
    def network(self) -> dict[str, Any]:
        """Return what names this network in results.json, and so in legends and tables."""
        return {
            "trained_by": self.method,
            "model": self.settings["model"],
            "width": self.settings.get("width", 1),
            "image_size": [self.data.height, self.data.width],
        }

    @property
    def revisions(self) -> dict[str, str]:
        """`versions` also has the commit of each model on Hugging Face that the run stems from."""
        return {name: commit for name, commit in self.versions.items() if "/" in name}


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.checkpoints = CheckpointFolder(self.path / "checkpoints")
        self.config_file = self.path / "config.yaml"
        self.metrics_file = self.path / "metrics.jsonl"
        self.results_file = self.path / "results.json"
        self.log_file = self.path / "train.log"
        self.tensorboard = self.path / "tensorboard"
        self.images = self.path / "images"
        self.tracking = self.path / "tracking"
        self.code = self.path / "code"

    def exists(self) -> bool:
        return self.config_file.is_file()

    def is_run(self) -> bool:
        """Tell whether this is a run. Unlike `exists`, a user's own config.yaml does not count."""
        return self.exists() and self.checkpoints.path.is_dir()

    def read(self) -> Record:
        if not self.exists():
            problem = "has no config.yaml" if self.path.exists() else "does not exist"
            raise UserError(f"{self.path} {problem}. Name a folder that 'train' wrote.")
        try:
            return parse_record(load_record(self.config_file), self.path)
        except InvalidYaml:
            raise _not_a_run(self.path) from None

    def write(self, record: Record) -> None:
        content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(record)}
        write_text(self.config_file, dump(content))

    def metrics(self) -> list[dict[str, Any]]:
        """Return the logged steps, without damaged lines and one that is still being written."""
        lines = self.metrics_file.read_bytes().split(b"\n") if self.metrics_file.exists() else []
        parsed = {n: _logged_step(line) for n, line in enumerate(lines, 1) if line.strip()}
        if damaged := [n for n, step in parsed.items() if not step and n < len(lines)]:
            log.warning(f"Leaving out damaged lines of {self.metrics_file}: {first_few(damaged)}.")
        return [step for step in parsed.values() if step]

    def write_metrics(self, lines: Iterable[dict[str, Any]]) -> None:
        write_text(self.metrics_file, "".join(f"{json.dumps(line)}\n" for line in lines))

    def montages(self) -> list[tuple[int, str, Path]]:
        """Return the step, the kind and the file of each picture that training logged."""
        files = [*self.images.glob("*-*.png"), *self.images.glob("*-*.gif")]
        named = ((file, *file.stem.rpartition("-")) for file in files)
        return [(int(step), kind, file) for file, kind, _, step in named if step.isdecimal()]

    def results(self) -> dict[str, Any]:
        """Return the content of results.json, which is empty if the file is missing or damaged."""
        if isinstance(results := json_in(self.results_file), dict):
            return results
        if self.results_file.exists():
            log.warning(f"{self.results_file} is damaged, so its figures are left out.")
        return {}

    def warn_if_unfinished(self, step: int | None = None) -> list[str]:
        """Log the warning and return it. `step` is by default that of the newest checkpoint."""
        step = max(self.checkpoints.steps(), default=0) if step is None else step
        if (total := self.read().total_steps) is not None and step >= total:
            return []
        progress = f"{step:,} of {total:,}" if total else f"{step:,}"
        warning = (
            f"{self.path} is unfinished: it is at step {progress}. Wait for it, or carry it on "
            "with 'resume'."
        )
        log.warning(warning)
        return [warning]

    def checkpoint(self, which: int | PathLike | Checkpoint | None = None) -> Checkpoint:
        """Open the newest checkpoint, the best, or the one with this step or at this path."""
        if isinstance(which, Checkpoint):
            return which
        steps = self.checkpoints.steps()
        if which is None:
            if newest := self.checkpoints.newest():
                return newest
            raise UserError(f"{self.path} has no checkpoint yet. Train or resume it first.")
        if which == BEST and self.checkpoints.best_file.is_file():
            return Checkpoint(self.checkpoints.best_file)
        if str(which).isdecimal():
            candidates = [self.checkpoints.file(int(str(which)))]
        else:
            candidates = [Path(str(which)), self.checkpoints.path / str(which)]
        if found := next((path for path in candidates if path.is_file()), None):
            return Checkpoint(found)
        raise UserError(
            f"--checkpoint {which} does not exist. The run has steps {first_few(steps)}."
        )

    def require_run_or_empty(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Give --out a folder.")
        if self.exists():
            return
        if others := [entry.name for entry in self.path.glob("[!.]*") if entry != self.log_file]:
            raise UserError(
                f"{self.path} is not a run, and holds {first_few(sorted(others))}. "
                "Give --out a new or empty folder."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder against other writers. The lock ends if the process dies."""
        self.require_run_or_empty()
        is_new = not self.path.exists()
        lock_file = self.path / ".lock"
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = acquire(lock_file, wait=False)
        except Timeout:
            raise UserError(
                f"Another process is writing {self.path}. Stop it, or give another --out."
            ) from None
        except OSError as error:
            raise UserError(f"{self.path} cannot be written: {error.strerror}.") from None
        try:
            with lock:
                self.checkpoints.remove_leftovers()
                yield
        finally:
            if is_new and not self.exists():  # the start was refused
                for leftover in (self.log_file, lock_file):
                    leftover.unlink(missing_ok=True)
                with suppress(OSError):
                    self.path.rmdir()


def parse_record(content: Any, run: Path) -> Record:
    try:
        if (version := content.pop("format_version")) > FORMAT_VERSION:
            raise UserError(f"{run} has format {version}. Upgrade ssl-trainers to open it.")
        data: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in content["data"].items()}
        parsed = {"data": DataInfo(**data), "sources": Sources(**content["sources"])}
        settings = with_unstated_settings(
            content["method"], content["settings"], is_video=bool(data.get("frame_rate"))
        )
        return Record(**content | parsed | {"settings": settings})
    except (AttributeError, KeyError, TypeError):
        raise _not_a_run(run) from None


def _logged_step(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, AttributeError, RecursionError):
        values = json.loads(line)
        if all(isinstance(value, int | float) for value in values.values()) and "step" in values:
            return values
    return None


def _not_a_run(path: Path) -> UserError:
    return UserError(
        f"{path} is not a run: its config.yaml was not written by ssl-trainers. "
        "Name another folder."
    )


def package_versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
