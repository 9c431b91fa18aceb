"""`train` and `resume`."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ssl_trainers.api.monitoring import Monitoring
from ssl_trainers.api.outputs import absolute
from ssl_trainers.core.config.method import LENGTHS, Config
from ssl_trainers.core.config.own_data import Data, as_source
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import divide, flag
from ssl_trainers.core.logs.diagnosis import diagnose
from ssl_trainers.core.state.branching import branch
from ssl_trainers.core.state.checkpoints import BEST, DamagedCheckpoint
from ssl_trainers.core.state.init_sources import open_init, stored_form
from ssl_trainers.core.state.layering import layered
from ssl_trainers.core.state.resumed_data import as_at_start
from ssl_trainers.core.state.run_folder import RunFolder, Sources
from ssl_trainers.datasets.cache.entries import hold
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.engines.cluster import find_cluster
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.evaluation.measure import measure
from ssl_trainers.evaluation.suspects import find_suspects
from ssl_trainers.report.suspects import write_suspects
from ssl_trainers.trainers.gan.gan import Adversarial
from ssl_trainers.trainers.registry import Method, find_method
from ssl_trainers.trainers.runs import launch
from ssl_trainers.trainers.runs.following import wait_for_start
from ssl_trainers.trainers.runs.launch import Plan
from ssl_trainers.trainers.runs.stored import LoadedRun
from ssl_trainers.trainers.supervised.bilevel import Bilevel
from ssl_trainers.trainers.supervised.wsci import WSCI
from ssl_trainers.utils.console import log, quietly
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, write_json

_SETS = ("data", "val_data", "labelled_data")
_PLACES = ("method", "out", *_SETS, "image_root", "val_image_root")
_OF_MEASUREMENTS = ("image_kind", "image_channels", "image_levels")
_NOT_RETRAINED = ("debug", "init_scopes", "init_exclude", "init_exclude_keywords")
_DEBUG_RUNS = Path("runs", "debug")


def train(
    method: str | Method | None = None,
    data: Data = None,
    out: PathLike | None = None,
    *,
    val_data: Data = None,
    labelled_data: Data = None,
    image_root: PathLike | None = None,
    val_image_root: PathLike | None = None,
    config: PathLike | Sequence[PathLike] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train `method` on `data` in the run folder `out`, or carry on the run that is there.

    `settings` are the flags of `ssl-trainers train METHOD`, with underscores. They override the
    YAML files `config`, which may state the other arguments too. Returns the run's results.json.
    """
    arguments = method, out, data, val_data, labelled_data, image_root, val_image_root
    given: dict[str, Any] = {
        name: value for name, value in zip(_PLACES, arguments, strict=True) if value is not None
    }
    # Python's own values are neither searched for references nor copied.
    objects = {name: given.pop(name) for name in _SETS if not isinstance(given.get(name, ""), str)}
    settings, referred_to = layered(config, given | settings)
    places = {name: settings.pop(name, None) for name in _PLACES} | objects
    places["out"] = run_folder_of(settings | places)
    for name in ("method", "data", "out"):
        if places[name] is None:
            wanted = "METHOD" if name == "method" else flag(name)
            raise UserError(f"{wanted} is required. Give it, or state '{name}' in --config.")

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
    parsed, running = config_class.parse(own), Runtime.parse(runtime | {"backend": backend})
    sources = Sources(
        **{name: as_source(places[name], own) for name in _SETS},
        image_root=absolute(places["image_root"]),
        val_image_root=absolute(places["val_image_root"]),
    )
    return _carry_out(
        Plan(run, name, trainer_class, parsed, running, sources, find_cluster(), hooks=hooks)
    )


def run_folder_of(settings: dict[str, Any]) -> PathLike | None:
    """A trial needs no --out."""
    if settings.get("out") is None and Config.fields()["debug"].parse(settings.get("debug", False)):
        return _DEBUG_RUNS / time.strftime("%Y-%m-%dT%H-%M-%S")
    return settings.get("out")


def resume(
    run: PathLike,
    *,
    steps: int | None = None,
    data: Data = None,
    checkpoint: int | PathLike | None = None,
    out: PathLike | None = None,
    **runtime: Any,
) -> dict[str, Any]:
    """Carry on `run` with its stored settings. Returns the content of its results.json.

    `steps` lengthens it, `data` says where its data has moved to, and `runtime` may name another
    `backend`, number of `towers`, and so on. With `out`, the run stays as it is, and a branch of
    it carries on in that folder, from `checkpoint` or the newest.
    """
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
    return _carry_out(plan)


def _carry_out(plan: Plan) -> dict[str, Any]:
    with launch.writing(plan), nullcontext() if plan.cluster.is_chief else quietly():
        plan = launch.agreed_with_run(plan)
        opened, images = as_at_start(plan.run, partial(_open_training_set, plan))
        trainer = launch.make_trainer(plan, images)
        # A pretext task may cut its examples in its own way; a classifier only leaves some out.
        watched = images if trainer.needs_labels else opened
        set_aside = plan.data_spec.held_out_examples(opened)
        open_like = partial(_open, replace(plan, config=trainer.config), like=trainer.data)
        monitoring = Monitoring(plan, trainer, watched, set_aside, open_like)
        engine = plan.runtime.start(plan.cluster)
        networks = launch.train(plan, trainer, images, engine, monitoring.monitors(engine))
        if not plan.cluster.is_chief:
            return {}
        lines, checkpoint = plan.run.metrics(), plan.run.checkpoint()
        is_logged = lines and lines[-1]["step"] == checkpoint.step  # unless that line is damaged
        last = lines[-1] if is_logged else {"seconds": checkpoint.seconds}
        results = {key: value for key, value in last.items() if not key.startswith("validation/")}
        warnings = diagnose(lines, trainer, checkpoint.step)
        results |= {"step": checkpoint.step, "warnings": [*monitoring.warnings, *warnings.values()]}
        if isinstance(trainer, Adversarial):
            results |= _best_checkpoint(plan.run)
        elif monitoring.held_out:
            finished = LoadedRun.at(checkpoint, engine, networks)
            results["validation"] = measure(finished, monitoring.held_out)
        if isinstance(trainer, Bilevel | WSCI):
            results |= _suspects(plan.run, LoadedRun.at(checkpoint, engine, networks), images)
        earlier = plan.run.results()  # a fine-tuned run also holds its transfer's figures
        results = earlier | results if earlier.get("step") == results["step"] else results
        write_json(plan.run.results_file, results)
        return results


def _open_training_set(plan: Plan) -> tuple[ImageSet, ImageSet]:
    opened = _open(plan, plan.sources.data)
    return opened, _for_trial(plan, plan.data_spec.training_examples(opened))


def _open(
    plan: Plan, source: str, like: DataInfo | None = None, root: str | None = None
) -> ImageSet:
    hold(source)  # data that was given from Python lives in the cache
    options = {"image_root": root or plan.sources.image_root, "cache_gb": plan.runtime.cache_gb}
    images = plan.data_spec.open(source, like, **options)
    return _for_trial(plan, images.showing(plan.runtime.show_channels))


def _for_trial(plan: Plan, images: ImageSet) -> ImageSet:
    most = plan.config.most_examples
    return random_subset(images, most) if most and most < len(images) else images


def _suspects(run: RunFolder, finished: LoadedRun, images: ImageSet) -> dict[str, Any]:
    suspects = find_suspects(finished, images)
    write_suspects(run.path, suspects)
    return {"suspects": f"{suspects.kind}.csv", **suspects.precision()}


def _best_checkpoint(run: RunFolder) -> dict[str, Any]:
    if not run.checkpoints.best_file.exists():
        return {}
    try:
        best = run.checkpoint(BEST)
    except DamagedCheckpoint as error:
        log.warning(f"{error} The run has no best checkpoint.")
        return {}
    return {"best": {"step": best.step, "kid": best.score, **json.loads(best.score_basis or "{}")}}


def _choose_backend(settings: dict[str, Any], stored: dict[str, Any]) -> str:
    """Settled first, because importing a user's method may import Keras."""
    requested = Runtime.fields()["backend"].parse(settings.get("backend"))
    backend = choose_backend(requested, stored.get("backend"))
    prepare(backend)
    return backend


def _take_hook_objects(settings: dict[str, Any]) -> list[Any]:
    """Dotted paths stay among the settings, which the run stores."""
    if "hooks" not in settings:
        return []
    named = (
        settings["hooks"] if isinstance(settings["hooks"], list | tuple) else [settings["hooks"]]
    )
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
        inherited |= {name: stored[name] for name in _OF_MEASUREMENTS}  # the weights expect them
    if trainer_class.config_class.fields()["retrain"].parse(settings.get("retrain", False)):
        has_length = any(settings.get(name) for name in LENGTHS)
        known = trainer_class.config_class.fields().keys() - {
            *_NOT_RETRAINED,
            *LENGTHS * has_length,
        }
        inherited |= {name: value for name, value in stored.items() if name in known}
    return inherited | settings
