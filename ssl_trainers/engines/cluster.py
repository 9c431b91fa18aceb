"""A process reads its place among the workers from the environment, before a framework starts."""

import json
import os
from dataclasses import dataclass

from ssl_trainers.utils.errors import UserError


@dataclass(frozen=True)
class Cluster:
    size: int = 1
    index: int = 0
    coordinator: str | None = None  # host:port; under Slurm the frameworks work it out
    gpus: tuple[int, ...] | None = None  # this worker's share of the visible ones; None: all

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    @property
    def from_slurm(self) -> bool:
        return self.size > 1 and self.coordinator is None


def find_cluster() -> Cluster:
    """Read TF_CONFIG, or else the job step that `srun` started. Without either, work alone."""
    if os.environ.get("TF_CONFIG", "").strip() not in ("", "{}"):
        return _from_tf_config(os.environ["TF_CONFIG"])
    # The batch script of a job has SLURM_NTASKS too, but only a step's tasks are workers.
    if (size := int(os.environ.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        return Cluster(size, int(os.environ["SLURM_PROCID"]), gpus=_slurm_gpus(size))
    return Cluster()


def _slurm_gpus(tasks: int) -> tuple[int, ...] | None:
    """A task that has its node to itself takes every GPU; tasks that share a node take one each."""
    visible = [gpu for gpu in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if gpu]
    if not visible:
        return None
    if int(os.environ.get("SLURM_STEP_NUM_NODES", 1)) == tasks:
        return tuple(range(len(visible)))
    return (int(os.environ["SLURM_LOCALID"]) % len(visible),)


def _from_tf_config(text: str) -> Cluster:
    try:
        config = json.loads(text)
        jobs, task = config["cluster"], config["task"]
        places = [(job, n) for job in ("chief", "worker") for n in range(len(jobs.get(job, [])))]
        index = places.index((task["type"], int(task["index"])))
        return Cluster(len(places), index, jobs[places[0][0]][0])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(
            "TF_CONFIG does not name this process as a chief or worker. Write it as "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
