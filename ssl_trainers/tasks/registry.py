"""The built-in tasks, and the task that --task names or that the data leaves no doubt of."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from ssl_trainers.core.config.settings import Settings, flag, setting
from ssl_trainers.datasets.labels.columns import Column, table_columns
from ssl_trainers.datasets.sources.columns import label_column
from ssl_trainers.datasets.sources.file_names import is_array_name, is_image_name, is_video_name
from ssl_trainers.datasets.sources.manifest import MANIFEST_SUFFIXES
from ssl_trainers.datasets.sources.table import read_table
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.classes import Classes
from ssl_trainers.tasks.masks.task import Masks
from ssl_trainers.tasks.numbers import Numbers
from ssl_trainers.tasks.tags import Tags
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import import_plug_in, is_dotted

TASKS: dict[str, type[Task]] = {
    "classes": Classes,
    "masks": Masks,
    "tags": Tags,
    "numbers": Numbers,
}
_OF_SOME_TASKS = sorted({name for task in TASKS.values() for name in task.accepts})


class TaskSettings(Settings):
    task: str | None = setting(
        None, f"{', '.join(TASKS)}, or the dotted path of a Task; by default as the data shows"
    )
    target: tuple[str, ...] | None = setting(None, "the manifest's columns to predict")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.task == "classes":  # The default has one spelling, because keys depend on it.
            object.__setattr__(self, "task", None)

    def make_task(self) -> Task:
        """Build the task. Choose the backend first, because a user's task may import Keras."""
        return with_flags(task_class(self.task)(), self)


def task_class(name: str | None) -> type[Task]:
    found = (
        import_plug_in(name, "--task") if name and is_dotted(name) else TASKS.get(name or "classes")
    )
    if not (isinstance(found, type) and issubclass(found, Task)):
        raise UserError(
            f"--task {name} is no task. Choose from {', '.join(TASKS)}, or give the dotted path "
            "of a subclass of ssl_trainers.Task."
        )
    missing = sorted(found.__abstractmethods__) + ["metric"] * (not hasattr(found, "metric"))
    if missing:
        raise UserError(f"--task {name} lacks {', '.join(missing)}. Add each to the class.")
    return found


def with_flags(task: Task, settings: Settings) -> Task:
    """Pass a command's settings on to the task's fields, and refuse those that do not suit it."""
    given = vars(settings)
    for name in filter(given.__contains__, _OF_SOME_TASKS):
        if name not in task.accepts and given[name] != getattr(type(settings), name):
            takers = " and ".join(key for key, other in TASKS.items() if name in other.accepts)
            remedy = "Leave it out, or give --task." if task.has_classes else "Leave it out."
            raise UserError(
                f"{flag(name)} is for {takers}, not {type(task).__name__.lower()}. {remedy}"
            )
    if not is_dataclass(task):
        return task
    return replace(task, **{f.name: given[f.name] for f in fields(task) if f.name in given})


def with_inferred_task(settings: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Add the task to a command's unparsed `settings`, if `source` has only one reading."""
    if not settings.get("task"):
        columns = _target_columns(Path(source), settings)
        for name, task in TASKS.items():
            if reason := task.recognises(Path(source), columns):
                log.info(f"The task is {name}, because {reason}. --task chooses another.")
                return {**settings, "task": name}
    return dict(settings)


def task_of(trainer: object) -> Task:
    """Return a trainer's task. A classifier that declares none predicts classes."""
    task = getattr(trainer, "task", None)
    return task if isinstance(task, Task) else Classes()


def _target_columns(path: Path, settings: Mapping[str, Any]) -> list[Column]:
    if not (path.suffix.lower() in MANIFEST_SUFFIXES and path.is_file()):
        return []
    table = read_table(path, is_image_name, is_video_name, is_array_name)
    named = TaskSettings.fields()["target"].parse(settings.get("target")) or ()
    if not named and (column := label_column(table)) is not None and any(table.cells(column)):
        named = [table.titles[column]]
    return table_columns(table, named, str(settings.get("group_by") or ""))
