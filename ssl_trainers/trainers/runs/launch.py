"""Launching checks a plan against the run folder and the data, and then starts training."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ssl_trainers.core.config.method import Config, architecture
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import flag
from ssl_trainers.core.logs.progress import logging_to
from ssl_trainers.core.logs.tracking.senders import trackers_of, tracking
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.state.init_sources import revisions_of
from ssl_trainers.core.state.migrations import with_former_defaults
from ssl_trainers.core.state.run_folder import Record, RunFolder, Sources, package_versions
from ssl_trainers.core.training.hooks import build_hooks
from ssl_trainers.core.training.job import NO_PREPARATION, Job, Preparation
from ssl_trainers.core.training.monitors import Monitor
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.engines.base import Engine
from ssl_trainers.engines.cluster import Cluster
from ssl_trainers.trainers.base import Trainer
from ssl_trainers.trainers.distill.taught import TaughtConfig
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import TrainingDiverged, UserError, WorkerLost
from ssl_trainers.utils.files import explaining_full_disk
from ssl_trainers.utils.plug_ins import import_callable, is_dotted

_TAKEN_FROM_THE_DATA = ("image_size", "image_kind", "image_fit", "image_levels", "frame_rate")


@dataclass(frozen=True)
class Plan:
    run: RunFolder
    method: str
    trainer_class: type[Trainer[Any]]
    config: Config
    runtime: Runtime
    sources: Sources
    cluster: Cluster = dataclasses.field(default_factory=Cluster)
    steps: int | None = None  # a new length for a run that exists
    hooks: Sequence[Any] = ()  # given as objects, which no run can store

    @property
    def data_spec(self) -> DataSpec[Any]:
        return self.trainer_class.data_spec(self.config)


@contextmanager
def writing(plan: Plan) -> Iterator[None]:
    """Hold the run's lock, keep its log and feed its trackers; only the chief writes."""
    trackers = trackers_of(plan.runtime, plan.config.debug)
    if not plan.cluster.is_chief:
        yield
        return
    with explaining_full_disk(plan.run.path), plan.run.locked(), logging_to(plan.run.log_file):
        try:
            with tracking(plan.run.path, trackers):
                yield
        except (UserError, TrainingDiverged, WorkerLost) as error:
            log.debug(f"Stopped: {error}")
            raise


def reconcile_with_run(plan: Plan) -> Plan:
    """Return the plan with the stored settings of its run, if any. Refuse if they differ."""
    if not plan.run.exists():
        return plan
    record = plan.run.read()
    if record.method != plan.method:
        raise UserError(
            f"{plan.run.path} is a run of {record.method}, not {plan.method}. Give another --out."
        )
    stored = plan.trainer_class.config_class.parse(record.settings)
    plan = dataclasses.replace(
        plan, config=with_former_defaults(plan.config, plan.method, record.settings)
    )
    resolved = plan.config.resolved(record.data).as_dict()
    left_to_the_data = {
        name
        for name, value in plan.config.as_dict().items()
        if resolved[name] is not None and value is None and name != "preset"
    }
    if plan.config.image_levels and record.data.levels == (
        plan.config.image_levels * record.data.channels
    ):
        left_to_the_data.add("image_levels")  # one pair for all channels
    if differences := [
        f"{flag(name)} is {_shown(old)} there and {_shown(new)} here"
        for name, new in plan.config.as_dict().items()
        if (old := stored.as_dict()[name]) != new and name not in left_to_the_data
        if old != resolved[name] or name in _TAKEN_FROM_THE_DATA
    ]:
        raise UserError(
            f"{plan.run.path} was started with other settings: {'; '.join(differences)}. "
            "Give another --out, or carry it on with 'resume', which can also lengthen it."
        )
    # The thread count changes the rounding, so it is kept unless another is asked for.
    threads = plan.runtime.threads or record.runtime.get("threads")
    return dataclasses.replace(plan, config=stored, runtime=plan.runtime.replace(threads=threads))


def make_trainer(plan: Plan, images: ImageSet) -> Trainer[Any]:
    return plan.trainer_class(config_for(plan, images), images.info())


def config_for(plan: Plan, images: ImageSet) -> Config:
    """Fill in the settings that are left to the data, and refuse those that do not suit it."""
    data = images.info()
    config = plan.config.resolved(data)
    multiple = plan.trainer_class.data_spec(config).side_multiple
    if data.height % multiple or data.width % multiple:
        raise UserError(
            f"{plan.method} with {config.model} needs sides divisible by {multiple}, not "
            f"{data.height} by {data.width}. Change --image-size."
        )
    if architecture(config).family.is_opaque:
        raise UserError(
            "An ONNX file cannot be trained. Probe it by 'transfer --mode linear' without "
            "--augment, or give it to 'train distill' as --teacher."
        )
    if min(data.height, data.width) < (least := architecture(config).least_side):
        raise UserError(f"{config.model} needs sides of at least {least}. Raise --image-size.")
    if is_dotted(config.model):
        import_callable(config.model, "--model")
    _check_batch(plan, plan.runtime.towers or plan.cluster.size)
    if plan.run.exists() and (stored := plan.run.read().data).fingerprint != data.fingerprint:
        raise UserError(
            f"{images.source} is not the data that {plan.run.path} was started on: it had "
            f"{stored.count:,} {images.noun}, and has {data.count:,}, with other content or "
            "labels. Put the data back, or start a new run from this one with --init."
        )
    return config


def train(
    plan: Plan,
    trainer: Trainer[Any],
    images: ImageSet,
    engine: Engine,
    monitors: Sequence[Monitor] = (),
    preparation: Preparation = NO_PREPARATION,
) -> Networks:
    _check_batch(plan, engine.towers)
    runtime = plan.runtime.replace(
        backend=engine.name, towers=engine.towers, threads=engine.threads
    )
    data = trainer.data
    precision = runtime.precision_on(engine, data, cpu_too=trainer.prefers_cpu_bfloat16())
    log.info(
        f"Training {plan.method} on {data.count:,} {images.noun} of {data.height}x{data.width}"
        f"{', streamed' if images.streamed else ''}; {engine.description}, {precision}"
    )
    record = _record(plan, trainer, runtime)
    hooks = build_hooks([*runtime.hooks, *plan.hooks], trainer.config)
    with engine.explaining_failures():
        sampler = trainer.data_spec(trainer.config).sampler(images)
        watchers = monitors, hooks
        job = Job(
            plan.run, record, images, sampler, engine, runtime, precision, *watchers, preparation
        )
        return trainer.train_model(job)


def _record(plan: Plan, trainer: Trainer[Any], runtime: Runtime) -> Record:
    config, data = trainer.config, trainer.data
    if not plan.run.exists():
        is_debug_run = config.debug and config.debug_steps > 0
        total = config.debug_steps if is_debug_run else config.total_steps(data.count)
        parts = config.as_dict(), runtime.as_dict(), plan.sources, data, total
        revisions = revisions_of(
            config.init, config.teacher if isinstance(config, TaughtConfig) else None
        )
        return Record(plan.method, *parts, versions=package_versions() | revisions)
    old = plan.run.read()
    earlier = Runtime().as_dict() | old.runtime  # an older run lacks the newer settings
    before = {"total_steps": old.total_steps, **earlier, **vars(old.sources)}
    total = plan.steps or old.total_steps
    after = {"total_steps": total, **runtime.as_dict(), **vars(plan.sources)}
    changes = {k: {"from": before.get(k), "to": v} for k, v in after.items() if before.get(k) != v}
    history = list(old.history)
    if changes:
        history.append({"at_step": max(plan.run.checkpoints.steps(), default=0), **changes})
    return dataclasses.replace(
        old, runtime=runtime.as_dict(), sources=plan.sources, total_steps=total, history=history
    )


def _check_batch(plan: Plan, towers: int) -> None:
    config = plan.config
    factors = {
        "towers": towers,
        "passes (--accumulate)": config.passes,
        f"examples that {plan.method} takes together": plan.data_spec.batch_multiple,
    }
    multiple = towers * config.passes * plan.data_spec.batch_multiple
    if config.batch_size % multiple:
        reason = " times ".join(f"{count} {what}" for what, count in factors.items() if count > 1)
        raise UserError(f"--batch-size must be a multiple of {multiple}, for {reason}.")


def _shown(value: Any) -> str:
    if value in (None, []):
        return "unset"
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)
