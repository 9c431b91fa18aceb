"""The arguments of `train` or `resume` become a plan, with every setting parsed and checked."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ssl_trainers.core.config.image_settings import MEASUREMENT_SETTINGS
from ssl_trainers.core.config.method import LENGTHS, Config
from ssl_trainers.core.config.own_data import Data, as_source
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import divide, flag
from ssl_trainers.core.state.branching import branch
from ssl_trainers.core.state.init_sources import open_init, stored_form
from ssl_trainers.core.state.layering import layered
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.engines.cluster import find_cluster
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.tasks.registry import TaskSettings
from ssl_trainers.trainers.distill.taught import TaughtConfig
from ssl_trainers.trainers.registry import Method, find_method
from ssl_trainers.trainers.runs.following import wait_for_start
from ssl_trainers.trainers.runs.launch import Plan
from ssl_trainers.trainers.runs.teaching import with_teachers_settings
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, absolute

_SETS = ("data", "val_data", "labelled_data")
_PLACES = ("method", "out", *_SETS, "image_root", "val_image_root")
_NOT_RETRAINED = ("debug", "init_scopes", "init_exclude", "init_exclude_keywords")
_DEBUG_RUNS = Path("runs", "debug")


def plan_training(config: PathLike | Sequence[PathLike] | None = None, **settings: Any) -> Plan:
    """Take the arguments of the public `train`, all by name."""
    given = {name: value for name in _PLACES if (value := settings.pop(name, None)) is not None}
    # Python's own values are neither searched for references nor copied.
    objects = {name: given.pop(name) for name in _SETS if not isinstance(given.get(name, ""), str)}
    settings, referred_to = layered(config, given | settings)
    places = {name: settings.pop(name, None) for name in _PLACES} | objects
    places["out"] = run_folder_of(settings | places)
    require_places(places)

    run = RunFolder(places["out"])
    run.require_run_or_empty()
    earlier = run.read().runtime if run.exists() else {}
    backend = _choose_backend(settings, earlier)
    if settings.get("keep_checkpoints") is None:  # a flag that is left out must delete nothing
        settings["keep_checkpoints"] = earlier.get("keep_checkpoints")
    name, trainer_class = find_method(places["method"])
    hooks, config_class = _take_hook_objects(settings), trainer_class.config_class
    helpers = referred_to - {*config_class.fields(), *Runtime.fields()}
    own, runtime = divide(
        {k: v for k, v in settings.items() if k not in helpers}, config_class, Runtime
    )
    if init := own.get("init", config_class.init):
        own = _with_init(own | {"init": init}, run, trainer_class)
    if issubclass(config_class, TaughtConfig):
        own = with_teachers_settings(own, config_class)
    running = Runtime.parse(runtime | {"backend": backend})
    sources = Sources(
        **{name: as_source(places[name], own) for name in _SETS},
        image_root=absolute(places["image_root"]),
        val_image_root=absolute(places["val_image_root"]),
    )
    if run.exists() and issubclass(config_class, TaskSettings):  # It is not inferred anew.
        own["task"] = own.get("task") or run.read().settings.get("task") or "classes"
    parsed = config_class.parse(trainer_class.with_settings_from_data(own, sources.data))
    return Plan(run, name, trainer_class, parsed, running, sources, find_cluster(), hooks=hooks)


def require_places(places: dict[str, Any]) -> None:
    for name in ("method", "data", "out"):
        if places.get(name) is None:
            wanted = "METHOD" if name == "method" else flag(name)
            raise UserError(f"{wanted} is required. Give it, or state '{name}' in --config.")


def run_folder_of(settings: dict[str, Any]) -> PathLike | None:
    """Return --out, or a new folder for a --debug run that names none."""
    if settings.get("out") is None and Config.fields()["debug"].parse(settings.get("debug", False)):
        return _DEBUG_RUNS / time.strftime("%Y-%m-%dT%H-%M-%S")
    return settings.get("out")


def plan_resuming(
    run: PathLike,
    steps: int | None = None,
    data: Data = None,
    checkpoint: int | PathLike | None = None,
    out: PathLike | None = None,
    **runtime: Any,
) -> Plan:
    """Take the arguments of the public `resume`. With `out`, this also starts the branch."""
    if checkpoint is not None and out is None:
        raise UserError(
            f"Going back to --checkpoint {checkpoint} would overwrite the later steps of {run}. "
            "Give --out a new folder for the branch."
        )
    folder = RunFolder(run if out is None else out)
    record = (folder if folder.exists() else RunFolder(run)).read()
    backend = _choose_backend(runtime, record.runtime)
    name, trainer_class = find_method(record.method)
    if steps is not None:
        steps = trainer_class.config_class.fields()["steps"].parse(steps)
        if steps < (record.total_steps or 0):
            raise UserError(
                f"{folder.path} is {record.total_steps} steps long. --steps can only lengthen it."
            )
    stored, hooks = record.sources, _take_hook_objects(runtime)
    plan = Plan(
        folder,
        name,
        trainer_class,
        trainer_class.config_class.parse(record.settings),
        Runtime.parse(record.runtime | runtime | {"backend": backend}),
        replace(stored, data=as_source(data, record.settings) or stored.data),
        find_cluster(),
        steps,
        hooks,
    )
    if out is not None and plan.cluster.is_chief:
        branch(RunFolder(run), checkpoint, folder)
    elif out is not None:
        wait_for_start(folder)
    return plan


def _choose_backend(settings: dict[str, Any], stored: dict[str, Any]) -> str:
    """Choose the engine first, because importing a user's method may import Keras."""
    requested = Runtime.fields()["backend"].parse(settings.get("backend"))
    backend = choose_backend(requested, stored.get("backend"))
    prepare(backend)
    return backend


def _take_hook_objects(settings: dict[str, Any]) -> list[Any]:
    """Remove and return the hooks that are objects. Dotted paths stay, for the run to store."""
    if "hooks" not in settings:
        return []
    given = settings["hooks"]
    named = given if isinstance(given, list | tuple) else [given]
    settings["hooks"] = [hook for hook in named if isinstance(hook, str)]
    return [hook for hook in named if hook is not None and not isinstance(hook, str)]


def _with_init(settings: dict[str, Any], run: RunFolder, trainer_class: Method) -> dict[str, Any]:
    init = stored_form(os.fspath(settings["init"]))
    settings = settings | {"init": init}
    is_resumed = run.exists() and run.checkpoints.steps()  # then it needs --init no longer
    stored = run.read().settings if is_resumed else open_init(init).settings
    if not is_resumed and RunFolder(init).is_run():
        RunFolder(init).warn_if_unfinished()
    if is_resumed and stored.get("init") == os.path.abspath(init):  # its folder has since gone
        settings["init"] = stored["init"]
    if not stored:
        return settings
    inherited = trainer_class.inherited_settings(stored, settings)
    if stored.get("image_kind") == "measured" and settings.get("image_kind") != "picture":
        inherited |= {name: stored[name] for name in MEASUREMENT_SETTINGS if name in stored}
    fields = trainer_class.config_class.fields()
    if fields["retrain"].parse(settings.get("retrain", False)):
        has_length = any(settings.get(name) for name in LENGTHS)
        inheritable = fields.keys() - {*_NOT_RETRAINED, *(LENGTHS if has_length else ())}
        inherited |= {name: value for name, value in stored.items() if name in inheritable}
    return inherited | settings
