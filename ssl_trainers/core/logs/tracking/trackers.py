"""A tracker speaks to one service through its client, which that service's variables configure."""

import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from PIL import Image

from ssl_trainers.core.logs.tracking.senders import FAILED, FINISHED

_PROJECT = "ssl-trainers"
_CREDENTIALS = r"(?<=//)[^/]*@|\?.*"  # where an address may hold a password


class Step(NamedTuple):
    number: int
    scalars: Mapping[str, float]
    pictures: Mapping[str, Path]


class Tracker(ABC):
    name: ClassVar[str]
    is_synchronous: ClassVar[bool]  # else only `close` confirms that the steps have arrived
    destination: Sequence[Any]  # tells servers and projects apart

    @abstractmethod
    def __init__(self, folder: Path) -> None:
        """`folder` is for the client's own files."""

    @abstractmethod
    def open(self, remote_id: str, title: str) -> tuple[str, str]:
        """Carry on the remote run, or start one. Return its id, and where it can be seen."""

    @abstractmethod
    def describe(self, settings: Mapping[str, Any], changing: Mapping[str, Any]) -> None:
        """Send the run's fixed `settings`, and those that may change when it is resumed."""

    @abstractmethod
    def send(self, steps: Sequence[Step]) -> None: ...

    @abstractmethod
    def close(self, outcome: str, results: Mapping[str, float]) -> None: ...


class WeightsAndBiases(Tracker):
    name = "wandb"
    is_synchronous = False

    def __init__(self, folder: Path) -> None:
        import wandb

        # The client's own records would describe the sender's process, not that of training.
        self._quiet = wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
        )
        self._wandb, self._folder = wandb, os.environ.get("WANDB_DIR", folder)
        self._settings = chosen = wandb.setup(self._quiet).settings
        self._project = chosen.project or _PROJECT
        self.destination = chosen.base_url, chosen.entity, self._project, chosen.mode == "disabled"

    def open(self, remote_id: str, title: str) -> tuple[str, str]:
        self._run = run = self._wandb.init(
            id=remote_id,
            resume="allow",
            name=self._settings.run_name or title,
            project=self._project,
            dir=self._folder,
            settings=self._quiet,
        )
        return remote_id, run.settings.sync_dir if run.offline else str(run.url)

    def describe(self, settings: Mapping[str, Any], changing: Mapping[str, Any]) -> None:
        self._run.config.update({**settings, **changing}, allow_val_change=True)

    def send(self, steps: Sequence[Step]) -> None:
        for number, scalars, files in steps:
            pictures = {
                tag: self._wandb.Video(str(file), format="gif")
                if file.suffix == ".gif"
                else self._wandb.Image(str(file))
                for tag, file in files.items()
            }
            self._run.log({**scalars, **pictures}, step=number, commit=True)

    def close(self, outcome: str, results: Mapping[str, float]) -> None:
        self._run.summary.update(dict(results))
        self._run.finish(exit_code=int(outcome != FINISHED))


class MLflow(Tracker):
    name = "mlflow"
    is_synchronous = True

    def __init__(self, folder: Path) -> None:
        import mlflow

        self._mlflow, self._client = mlflow, mlflow.MlflowClient()
        self._address = re.sub(_CREDENTIALS, "", self._client.tracking_uri)
        self._experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID")
        self._experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME") or _PROJECT
        self.destination = self._address, self._experiment_id or self._experiment

    def open(self, remote_id: str, title: str) -> tuple[str, str]:
        client, experiment = self._client, self._experiment_id or self._named_experiment()
        # A run that was deleted there is not found, and begins anew.
        if client.search_runs([experiment], f"attributes.run_id = '{remote_id}'"):
            client.update_run(remote_id, "RUNNING")
        else:
            remote_id = client.create_run(experiment, run_name=title).info.run_id
        self._id = remote_id
        return remote_id, f"run {remote_id} at {self._address}"

    def describe(self, settings: Mapping[str, Any], changing: Mapping[str, Any]) -> None:
        """MLflow's parameters cannot change, so the others are tags."""
        kinds = self._mlflow.entities
        parameters = [kinds.Param(_key(name), str(value)) for name, value in settings.items()]
        tags = [kinds.RunTag(name, str(value)) for name, value in changing.items()]
        self._client.log_batch(self._id, params=parameters, tags=tags, synchronous=True)

    def send(self, steps: Sequence[Step]) -> None:
        now, metric = round(1000 * time.time()), self._mlflow.entities.Metric
        metrics = [
            metric(_key(tag), value, now, step.number)
            for step in steps
            for tag, value in step.scalars.items()
        ]
        for number, _, files in steps:
            for tag, file in files.items():
                self._send_picture(number, tag, file)
        # The scalars go last, so that a batch that fails and is repeated does not double them.
        self._client.log_batch(self._id, metrics, synchronous=True)

    def close(self, outcome: str, results: Mapping[str, float]) -> None:
        self.send([Step(int(results.get("final/step", 0)), results, {})])
        status = {FINISHED: "FINISHED", FAILED: "FAILED"}.get(outcome, "KILLED")
        self._client.set_terminated(self._id, status)

    def _send_picture(self, step: int, tag: str, file: Path) -> None:
        if file.suffix == ".gif":
            self._client.log_artifact(self._id, str(file), "animations")
            return
        with Image.open(file) as picture:
            self._client.log_image(self._id, picture, key=_key(tag), step=step, synchronous=True)

    def _named_experiment(self) -> str:
        found = self._client.get_experiment_by_name(self._experiment)
        return found.experiment_id if found else self._client.create_experiment(self._experiment)


def _key(tag: str) -> str:
    """Replace the characters that MLflow refuses in a name."""
    return re.sub(r"[^A-Za-z0-9_./ -]", "_", tag)


TRACKERS: dict[str, type[Tracker]] = {one.name: one for one in (WeightsAndBiases, MLflow)}
