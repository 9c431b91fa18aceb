"""The arguments of `sweep` become a plan, with every setting parsed and checked."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ssl_trainers.core.config.image_settings import IMAGE_SETTINGS
from ssl_trainers.core.config.method import LENGTHS
from ssl_trainers.core.config.own_data import as_source
from ssl_trainers.core.config.runtime import Runtime
from ssl_trainers.core.config.settings import divide, plain
from ssl_trainers.core.logs.tracking.senders import trackers_of
from ssl_trainers.core.state.layering import layered
from ssl_trainers.core.state.output_guard import results_folder
from ssl_trainers.core.state.run_folder import Sources
from ssl_trainers.engines.cluster import find_cluster
from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.evaluation.compare.sets import LEAK, OpenedSets, open_sets, supervised_for
from ssl_trainers.evaluation.compare.terms import shared_terms
from ssl_trainers.evaluation.sweep.space import Space, shown_name
from ssl_trainers.evaluation.sweep.trials import Sweep, Trials
from ssl_trainers.tasks.registry import with_inferred_task
from ssl_trainers.trainers.registry import find_method
from ssl_trainers.trainers.runs.planning import require_places
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.files import PathLike, absolute

_SETS = ("data", "val_data", "labelled_data", "test_data")
_PLACES = ("method", "out", *_SETS, "image_root")
_MAY_GROW = ("repeats", "trials")


class SweepPlan(NamedTuple):
    trials: Trials
    opened: OpenedSets
    terms: dict[str, Any]  # which all runs in the folder share


def plan_sweep(config: PathLike | Sequence[PathLike] | None, **given: Any) -> SweepPlan:
    """Take the arguments of the public `sweep`, all by name. Nothing is written."""
    given = {k: v for k, v in given.items() if v is not None or k not in (*_PLACES, "vary")}
    # Python's own values are neither searched for references nor copied.
    objects = {name: given.pop(name) for name in _SETS if not isinstance(given.get(name, ""), str)}
    stated = layered(config, given, resolve=False).values
    require_places(stated | objects)
    backend = choose_backend(Runtime.fields()["backend"].parse(stated.get("backend")))
    prepare(backend)  # a user's method may import Keras
    name, method = find_method(stated["method"])
    if not method.learns_features:
        raise UserError(f"{name} learns no features, by which a sweep ranks. Use 'train' instead.")
    space = Space.parse(stated.pop("vary", None), method.config_class)
    stated = _without_varied(stated, given, space)

    values, referred_to = layered(None, stated | space.corner(0))
    places = {key: values.pop(key, None) for key in _PLACES} | objects
    classes = Sweep, method.config_class, Runtime
    helpers = referred_to.difference(*(one.fields() for one in classes))
    own, first, running = divide({k: v for k, v in values.items() if k not in helpers}, *classes)
    fixed = {k: v for k, v in stated.items() if k not in (*_PLACES, *own, *running)}
    if Sweep.parse(own).trials is None:
        space.require_grid()

    inputs = [places[key] for key in (*_SETS, "image_root")]
    folder = results_folder(places["out"], "sweep", inputs)
    data, validation, labelled, test = (as_source(places[key], first) for key in _SETS)
    sources = Sources(data, validation, absolute(places["image_root"]), labelled)
    sweep = Sweep.parse(with_inferred_task(own, validation or labelled or data))
    runtime = _with_own_gpus(Runtime.parse(running | {"backend": backend}))
    trackers_of(runtime, method.config_class.fields()["debug"].parse(first.get("debug", False)))
    reading = {key: first[key] for key in IMAGE_SETTINGS if key in fixed}
    size = first["image_size"] if "image_size" in fixed else None
    opened = open_sets(supervised_for([method]), sources, test, sweep, reading, runtime, size)
    if opened.would_leak_to(method):
        raise UserError(f"{name} {LEAK}")
    shared = folder, sources, opened.labels, sweep, reading, runtime
    trials = Trials(*shared, method, space, fixed, opened.splits)
    return SweepPlan(trials, opened, _terms(name, trials, opened))


def _without_varied(
    stated: Mapping[str, Any], given: Mapping[str, Any], space: Space
) -> dict[str, Any]:
    """A varied setting replaces what a file states. As a flag too, it is a mistake."""
    varied = {one.name for one in space.settings}
    if both := [name for name in varied if given.get(name) is not None]:
        raise UserError(f"--{shown_name(both[0])} is both given and varied. Leave one out.")
    if not varied.isdisjoint(LENGTHS):  # Those from flags stay, to be refused as in `train`.
        varied |= set(LENGTHS) - set(given)
    if stated.get("val_image_root"):
        raise UserError("A sweep has one --image-root for all its sets. Leave out val_image_root.")
    return {k: v for k, v in stated.items() if k not in (*varied, "val_image_root")}


def _with_own_gpus(runtime: Runtime) -> Runtime:
    """Slurm's tasks work apart in a sweep, but still share out the GPUs of their node."""
    if runtime.devices is None and (gpus := find_cluster().gpus):
        return runtime.replace(devices=",".join(map(str, gpus)))
    return runtime


def _terms(name: str, trials: Trials, opened: OpenedSets) -> dict[str, Any]:
    """Values, trials and seeds may be added later, but no setting may change or begin to vary."""
    fields, sweep = trials.method.config_class.fields(), trials.comparison
    varied = sorted(one.name for one in trials.space.settings)
    settings = {key: field.default for key, field in fields.items() if key not in varied}
    settings |= {key: value for key, value in trials.fixed.items() if key not in fields}
    for key in trials.fixed.keys() & fields.keys():
        settings[key] = trials.fixed[key]
        with suppress(UserError):  # A reference is compared as it is written.
            settings[key] = fields[key].parse(settings[key])
    settings |= {key: value for key, value in vars(sweep).items() if key not in _MAY_GROW}
    first = [split for split in opened.splits if split.seed == sweep.seed]
    terms = {"the method": name, "the names of --vary": varied}
    return terms | shared_terms(plain(settings), opened.images, first)
