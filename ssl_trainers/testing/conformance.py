"""Every method must pass these checks, on tiny networks. A failure raises AssertionError."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ssl_trainers.core.config.runtime import Compute, Runtime
from ssl_trainers.core.method.networks import Networks
from ssl_trainers.core.method.parts import Part, WeightDecay, in_scopes
from ssl_trainers.core.state.checkpoints import tower_name
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.engines.base import Arrays
from ssl_trainers.testing import synthetic
from ssl_trainers.trainers.distill.taught import TEACHER_MOMENTS, TaughtConfig
from ssl_trainers.trainers.registry import Method, find_method
from ssl_trainers.trainers.runs.planning import plan_resuming, plan_training
from ssl_trainers.trainers.runs.stored import StoredRun
from ssl_trainers.trainers.runs.training import execute_plan
from ssl_trainers.utils import yaml_text
from ssl_trainers.utils.console import quietly
from ssl_trainers.utils.errors import first_few

CHECKS = ("trains", "resumes", "towers", "engines", "parts", "montages", "channels")
STEPS = 3
_COMPARED_STEP = 2  # the second uses the optimizers' memory; later, rounding has grown
_TOLERANCE = 0.02  # of the size of the update


class Conformance:
    """The suite checks one method. `runtime` picks the engine and the devices under test."""

    def __init__(
        self, method: str | Method, folder: Path, channels: int = 3, **runtime: Any
    ) -> None:
        self.method, trainer_class = find_method(method)
        self._class, self._starts_from = trainer_class, trainer_class.starts_from
        self.folder, self._runtime = folder, runtime
        self.settings = {
            "width": 0.125,
            "batch_size": 8,
            "steps": STEPS,
            "checkpoint_every": 1,
            "towers": 1,
            "precision": "float32",
            "deterministic": True,
            "monitor_images": 0,
            **trainer_class.trial_settings,
            **runtime,
        }
        folder.mkdir(parents=True, exist_ok=True)
        random = np.random.default_rng(0)
        images = synthetic.blocky_images(random, channels)
        self.data = synthetic.write_arrays(images, folder / "data.npz")
        if trainer_class.data_spec_class.kind == "videos":
            self.data = synthetic.write_panning_shots(images[:9], folder / "videos")
        elif trainer_class.data_spec_class.kind == "people":
            self.data = synthetic.write_pairs_of_people(images[:5], random, folder / "people")

    def check(self, name: str) -> str:
        """Return "passed", or "skipped" with the reason that a check gives if it cannot apply."""
        with quietly():
            assert self._reference.exists()
            reason = getattr(self, f"_check_{name}")()
        return f"skipped: {reason}" if reason else "passed"

    def trial_settings(self) -> dict[str, Any]:
        """Return the settings of a tiny run, after training its --init or teacher, if any."""
        is_taught = issubclass(self._class.config_class, TaughtConfig)
        if method := "supervised" if is_taught else self._starts_from:
            source = self.folder / method
            runtime = {k: v for k, v in self._runtime.items() if k in Runtime.fields()}
            shared = "width", "batch_size", "towers", "monitor_images"
            common = {key: self.settings[key] for key in shared}
            _train(method, self.data, source, steps=1, model="dcgan", **common | runtime)
            self.settings["teacher" if is_taught else "init"] = str(source)
        return self.settings

    @cached_property
    def _reference(self) -> RunFolder:
        self.trial_settings()
        return self._train("reference")

    @cached_property
    def _networks(self) -> Networks:
        compute = Compute(devices=self.settings.get("devices"))
        return StoredRun(self._reference.path, compute, None).load().networks

    def _check_trains(self) -> None:
        """The loss moves every network that has an optimizer. Weight decay does not count."""
        networks, changed = self._networks, _changed_by(self._reference)
        undecayed = [
            name for name in networks.trained if not networks.part_of[name].decay.covers(name)
        ]
        idle = _roots(networks.trained) - _roots(set(changed) & set(undecayed))
        if idle and undecayed != networks.trained:  # only a run without decay can tell
            run = RunFolder(self.folder / "no-decay")
            _train(_without_decay(self._class), self.data, run.path, **self.settings)
            idle -= _roots(set(_changed_by(run)) & set(networks.trained))
        _require_none(
            sorted(idle),
            f"These networks get no gradient, for the loss did not change them in {STEPS} steps",
        )

    def _check_resumes(self) -> None:
        """A run that stopped after one step, and is then watched more, ends with the same bits."""
        self._require_identical_resume(self._reference)

    def _check_towers(self) -> str | None:
        """Two towers give the update of one, or keep the per-tower state that is declared."""
        engine = Compute(devices=self.settings.get("devices")).start_shared()
        if engine.accelerator and engine.towers < 2:
            return "it needs two GPUs, or --devices cpu"
        two = self._train("two-towers", towers=2)
        state, per_tower = _state(two, STEPS), self._networks.per_tower_names()
        expected = {*self._networks.state_names(), *(tower_name(name, 1) for name in per_tower)}
        _require_none(sorted(expected ^ set(state)), "Two towers stored other state than declared")
        if per_tower and all(np.array_equal(state[n], state[tower_name(n, 1)]) for n in per_tower):
            raise AssertionError("The towers' own parts are identical, so they are tied.")
        if per_tower or self._networks.trainer.config.batch_norm == "tower":
            self._require_identical_resume(two)
        else:
            require_same_update(self._reference, two)
        return None

    def _check_engines(self) -> str | None:
        """The other engine starts from the same weights, and agrees within rounding."""
        if not importlib.util.find_spec("jax"):
            return "it needs the jax extra"
        if not importlib.util.find_spec("tensorflow"):
            return "it needs TensorFlow"
        if self._class.__module__ == "__main__" or "<locals>" in self.method:
            return "another process cannot import the class; put it in a module"
        own = self._reference.read().runtime["backend"]
        other = RunFolder(self.folder / "other-engine")
        settings = self.settings | {"backend": "jax" if own == "tensorflow" else "tensorflow"}
        config = self.folder / "other-engine.yaml"
        config.write_text(yaml_text.dump(settings))
        flags = ["--data", self.data, "--out", other.path, "--config", config]
        command = [sys.executable, "-m", "ssl_trainers", "train", self.method, *map(str, flags)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run(command, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise AssertionError(f"Training on {settings['backend']} failed:\n{done.stderr}")
        require_same_update(self._reference, other)
        return None

    def _check_parts(self) -> None:
        """Frozen parts never change, and nothing does outside the train scopes."""
        networks, changed = self._networks, _changed_by(self._reference)
        frozen = {name for name, part in networks.part_of.items() if not part.optimizer}
        _require_none([name for name in changed if name in frozen], "Frozen variables changed")

        scope = networks.trained[-1].partition("/")[0]
        scoped = self._train("scoped", train_scopes=[scope])
        changed = _changed_by(scoped)
        strays = [n for n in changed if n in networks.variables and not in_scopes(n, [scope])]
        _require_none(strays, f"Variables outside --train-scopes {scope} changed")

    def _check_montages(self) -> None:
        """The method shows a picture of its own, and it is not blank."""
        pictures = self._reference.images.glob(f"*-{STEPS:07d}.png")
        own = [path for path in pictures if not path.name.startswith("weights-")]
        if not own:
            raise AssertionError("compute_losses returned no Montage in Outcome.images.")
        blank = [path.name for path in own if np.ptp(np.asarray(Image.open(path))) == 0]
        _require_none(blank, "Montages are blank")

    def _check_channels(self) -> str | None:
        """The method also trains on, and shows, measurements with one channel and with five."""
        if self._class.data_spec_class.kind != "images":
            return "videos and people are read as RGB"
        for count in (1, 5):
            suite = Conformance(
                self._class, self.folder / f"{count}-channels", count, **self._runtime
            )
            try:
                suite.check("trains")
                suite.check("montages")
            except Exception as error:  # a fixed count of channels fails in many ways
                raise AssertionError(f"With {count} channels: {error}") from error
        return None

    def _train(self, name: str, **changes: Any) -> RunFolder:
        _train(self.method, self.data, self.folder / name, **self.settings | changes)
        return RunFolder(self.folder / name)

    def _require_identical_resume(self, whole: RunFolder) -> None:
        stopped = RunFolder(shutil.copytree(whole.path, f"{whole.path}-resumed"))
        for step in range(2, STEPS + 1):
            stopped.checkpoints.file(step).unlink()
        execute_plan(plan_resuming(stopped.path, summary_every=1, log_every=1, monitor_images=4))
        differing = _changed(_state(whole, STEPS), _state(stopped, STEPS))
        _require_none(differing, "A resumed run ended with other bits")


def require_same_update(first: RunFolder, second: RunFolder, step: int = _COMPARED_STEP) -> None:
    """Compare weights, statistics and each optimizer slot by itself.

    Adam hides a wrongly scaled gradient from the weights, but not from its slots.
    """
    # A teacher's moments are computed, so they differ by the engines' rounding.
    start = {n: v for n, v in _state(first, 0).items() if not in_scopes(n, [TEACHER_MOMENTS])}
    _require_none(_changed(start, _state(second, 0)), "The runs started from other weights")
    ours, theirs = _state(first, step), _state(second, step)
    errors: dict[str, float] = defaultdict(float)
    sizes: dict[str, float] = defaultdict(float)
    for name in start:
        value = ours[name]
        components = name.split("/")
        group = "/".join(components[: 3 if components[0] == "optimizer" else 1])
        group += " statistics" if components[-1].startswith("moving_") else ""
        errors[group] += np.sum(np.square(value - theirs[name], dtype=np.float64))
        sizes[group] += np.sum(np.square(value - start[name], dtype=np.float64))
    apart = [
        f"{group} by {np.sqrt(errors[group] / (sizes[group] or np.inf)):.1%}"
        for group in errors
        if not errors[group] <= _TOLERANCE**2 * sizes[group]
    ]
    _require_none(apart, "The updates differ")


def _without_decay(method: Method) -> Method:
    class WithoutDecay(method):  # type: ignore[valid-type, misc]
        def build_model(self) -> list[Part]:
            return [replace(part, decay=WeightDecay(0.0)) for part in super().build_model()]

    return WithoutDecay


def _roots(names: Iterable[str]) -> set[str]:
    """Return the names of the networks that hold these variables."""
    return {name.partition("/")[0] for name in names}


def _train(method: str | Method, data: Path, out: Path, **settings: Any) -> None:
    execute_plan(plan_training(method=method, data=data, out=out, **settings))


def _state(run: RunFolder, step: int) -> Arrays:
    checkpoint = run.checkpoint(step)
    return checkpoint.read(sorted(checkpoint.names))


def _changed(before: Arrays, after: Arrays) -> list[str]:
    return [name for name, value in before.items() if value.tobytes() != after[name].tobytes()]


def _changed_by(run: RunFolder) -> list[str]:
    return _changed(_state(run, 0), _state(run, STEPS))


def _require_none(offenders: list[str], problem: str) -> None:
    if offenders:
        raise AssertionError(f"{problem}: {first_few(offenders)}.")
