"""The built-in tasks, and the task that --task names."""

from dataclasses import fields, replace

from ssl_trainers.core.config.settings import Settings, flag
from ssl_trainers.tasks.base import Task
from ssl_trainers.tasks.classes import Classes
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import import_plug_in, is_dotted

TASKS: dict[str, type[Task]] = {"classes": Classes}
TASK_HELP = f"what is predicted: {', '.join(TASKS)} (the default), or the dotted path of a Task"
_FOR_CLASSES = ("labels_per_class", "class_weights", "label_noise", "all_classes")


def find_task(name: str | None, settings: Settings) -> Task:
    """Build the task that `name` stands for, with the flags of a command's `settings`."""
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
    return with_flags(found(), settings)


def with_flags(task: Task, settings: Settings) -> Task:
    """Pass the flags for classes among `settings` on to `Classes`; other tasks refuse them."""
    given = vars(settings)
    if isinstance(task, Classes):
        return replace(task, **{f.name: given[f.name] for f in fields(task) if f.name in given})
    if unfit := [name for name in _FOR_CLASSES if given.get(name)]:
        raise UserError(
            f"{flag(unfit[0])} is for classes, not {type(task).__name__}. Leave it out."
        )
    return task


def task_of(trainer: object) -> Task:
    """Return a trainer's task. A classifier that declares none predicts classes."""
    task = getattr(trainer, "task", None)
    return task if isinstance(task, Task) else Classes()
