"""`train` and `resume`."""

import json
import os
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ssl_trainers.api.monitoring import Monitoring
from ssl_trainers.api.outputs import absolute
from ssl_trainers.console import quietly
from ssl_trainers.core import launch
from ssl_trainers.core.checkpoints import BEST
from ssl_trainers.core.config import LENGTHS
from ssl_trainers.core.diagnosis import diagnose
from ssl_trainers.core.init_sources import open_init, stored_form
from ssl_trainers.core.launch import Plan
from ssl_trainers.core.run_folder import RunFolder, Sources
from ssl_trainers.core.runtime import Runtime
from ssl_trainers.core.settings import divide, read_settings_file
from ssl_trainers.datasets.image_set import DataInfo, ImageSet
from ssl_trainers.engines.cluster import find_cluster
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.errors import UserError
from ssl_trainers.evaluation.measure import measure
from ssl_trainers.evaluation.stored import LoadedRun
from ssl_trainers.evaluation.suspects import find_suspects
from ssl_trainers.files import PathLike, write_json
from ssl_trainers.report.suspects import write_suspects
from ssl_trainers.trainers.bilevel import Bilevel
from ssl_trainers.trainers.gan import Adversarial
from ssl_trainers.trainers.registry import Method, find_method
from ssl_trainers.trainers.wsci import WSCI


def train(
    method: str | Method,
    data: PathLike,
    out: PathLike,
    *,
    val_data: PathLike | None = None,
    labelled_data: PathLike | None = None,
    image_root: PathLike | None = None,
    val_image_root: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train `method` on `data` in the run folder `out`, or carry on the run that is there.

    `settings` are the flags of `ssl-trainers train METHOD`, with underscores. They override the
    YAML file `config`. Returns the content of the run's results.json.
    """
    settings = _layered(read_settings_file(Path(config)) if config else {}, settings)
    run = RunFolder(out)
    run.require_run_or_empty()
    stored_runtime = run.read().runtime if run.exists() else {}
    backend = _choose_backend(settings, stored_runtime)
    name, trainer_class = find_method(method)
    own, runtime = divide(settings, trainer_class.config_class, Runtime)
    if init := own.get("init", trainer_class.config_class.init):
        own = _with_init(own | {"init": init}, run, trainer_class)
    plan = Plan(
        run,
        name,
        trainer_class,
        trainer_class.config_class.parse(own),
        Runtime.parse(runtime | {"backend": backend}),
        Sources(
            os.path.abspath(data) if os.fspath(data) else "",
            absolute(val_data),
            absolute(image_root),
            absolute(labelled_data),
            absolute(val_image_root),
        ),
        find_cluster(),
    )
    return _carry_out(plan)


def resume(
    run: PathLike, *, steps: int | None = None, data: PathLike | None = None, **runtime: Any
) -> dict[str, Any]:
    """Carry on `run` with its stored settings. Returns the content of its results.json.

    `steps` lengthens it, `data` says where its data has moved to, and `runtime` may name another
    `backend`, number of `towers`, and so on.
    """
    folder = RunFolder(run)
    record = folder.read()
    backend = _choose_backend(runtime, record.runtime)
    name, trainer_class = find_method(record.method)
    if steps is not None:
        steps = trainer_class.config_class.fields()["steps"].parse(steps)
        if steps < (record.total_steps or 0):
            raise UserError(
                f"{run} is {record.total_steps} steps long. --steps can only lengthen it."
            )
    stored = record.sources
    plan = Plan(
        folder,
        name,
        trainer_class,
        trainer_class.config_class.parse(record.settings),
        Runtime.parse(record.runtime | runtime | {"backend": backend}),
        replace(stored, data=absolute(data) or stored.data),
        find_cluster(),
        steps,
    )
    return _carry_out(plan)


def _carry_out(plan: Plan) -> dict[str, Any]:
    with launch.writing(plan), nullcontext() if plan.cluster.is_chief else quietly():
        plan = launch.agreed_with_run(plan)
        opened = _open(plan, plan.sources.data)
        images = plan.trainer_class.select_examples(plan.config, opened)
        trainer = launch.make_trainer(plan, images)
        # A pretext task may cut its examples in its own way; a classifier only leaves some out.
        watched = images if trainer.needs_labels else opened
        set_aside = plan.trainer_class.held_out_examples(plan.config, opened)
        open_like = partial(_open, plan, like=trainer.data)
        monitoring = Monitoring(plan, trainer, watched, set_aside, open_like)
        engine = plan.runtime.start(plan.cluster)
        networks = launch.train(plan, trainer, images, engine, monitoring.monitors(engine))
        if not plan.cluster.is_chief:
            return {}
        lines, checkpoint = plan.run.metrics(), plan.run.checkpoint()
        last = lines[-1] if lines else {}
        results = {key: value for key, value in last.items() if not key.startswith("validation/")}
        warnings = diagnose(lines, trainer, checkpoint.step)
        results |= {"step": checkpoint.step, "warnings": list(warnings.values())}
        if isinstance(trainer, Adversarial):
            results |= _best_checkpoint(plan.run)
        elif monitoring.held_out:
            finished = LoadedRun.at(checkpoint, engine, networks)
            results["validation"] = measure(finished, monitoring.held_out)
        if isinstance(trainer, Bilevel | WSCI):
            results |= _suspects(plan.run, LoadedRun.at(checkpoint, engine, networks), images)
        if plan.run.results_file.exists():  # a fine-tuned run also holds its transfer's figures
            earlier = json.loads(plan.run.results_file.read_text())
            results = earlier | results if earlier.get("step") == results["step"] else results
        write_json(plan.run.results_file, results)
        return results


def _open(
    plan: Plan, source: str, like: DataInfo | None = None, root: str | None = None
) -> ImageSet:
    options = {"image_root": root or plan.sources.image_root, "cache_gb": plan.runtime.cache_gb}
    return plan.trainer_class.open_data(plan.config, source, like, **options)


def _suspects(run: RunFolder, finished: LoadedRun, images: ImageSet) -> dict[str, Any]:
    suspects = find_suspects(finished, images)
    write_suspects(run.path, suspects)
    return {"suspects": f"{suspects.kind}.csv", **suspects.precision()}


def _best_checkpoint(run: RunFolder) -> dict[str, Any]:
    if not run.checkpoints.best_file.exists():
        return {}
    best = run.checkpoint(BEST)
    return {"best": {"step": best.step, "kid": best.score, **json.loads(best.score_basis or "{}")}}


def _choose_backend(settings: dict[str, Any], stored: dict[str, Any]) -> str:
    """Settled first, because importing a user's method may import Keras."""
    requested = Runtime.fields()["backend"].parse(settings.get("backend"))
    backend = choose_backend(requested, stored.get("backend"))
    prepare(backend)
    return backend


def _layered(from_file: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A length that is given replaces the file's, whichever way each is stated."""
    if any(given.get(name) is not None for name in LENGTHS):
        from_file = {name: value for name, value in from_file.items() if name not in LENGTHS}
    return from_file | given


def _with_init(settings: dict[str, Any], run: RunFolder, trainer_class: Method) -> dict[str, Any]:
    init = stored_form(os.fspath(settings["init"]))
    settings = settings | {"init": init}
    is_resumed = run.exists() and run.checkpoints.steps()  # then it needs --init no longer
    stored = run.read().settings if is_resumed else open_init(init).settings
    if is_resumed and stored.get("init") == os.path.abspath(init):  # its folder has since gone
        settings["init"] = stored["init"]
    return (trainer_class.inherited_settings(stored, settings) if stored else {}) | settings
