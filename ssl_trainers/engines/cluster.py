"""A process reads its place among the workers from the environment, before a framework starts."""

import json
import os
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from ssl_trainers.utils.errors import UserError

_PORTS = range(10_000, 32_000)  # below those that Linux gives to outgoing connections


@dataclass(frozen=True)
class Cluster:
    addresses: tuple[str, ...] = ()  # host:port of each worker, the chief first
    index: int = 0
    gpus: tuple[int, ...] | None = None  # this worker's share of the visible ones; None: all
    from_slurm: bool = False

    @property
    def size(self) -> int:
        return len(self.addresses) or 1

    @property
    def is_chief(self) -> bool:
        return self.index == 0


def find_cluster() -> Cluster:
    """Read TF_CONFIG, or else the job step that `srun` started. Without either, work alone."""
    if os.environ.get("TF_CONFIG", "").strip() not in ("", "{}"):
        return _from_tf_config(os.environ["TF_CONFIG"])
    return slurm_cluster()


def slurm_cluster() -> Cluster:
    """Read the job step. The frameworks' own readers misread some lists of hosts."""
    # The batch script of a job has SLURM_NTASKS too, but only a step's tasks are workers.
    if int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) == 1 or _is_typed_in_a_shell():
        return Cluster()
    try:
        hosts = _hosts(os.environ["SLURM_STEP_NODELIST"])
        counts = _task_counts(os.environ["SLURM_STEP_TASKS_PER_NODE"])
        local, node = int(os.environ["SLURM_LOCALID"]), os.environ.get("SLURM_NODEID")
        # Workers are numbered node by node. Under `--distribution cyclic`, Slurm's ranks are not.
        index = sum(counts[: int(node)]) + local if node else int(os.environ["SLURM_PROCID"])
        # Steps that share a node must not share ports.
        step = f"{os.environ['SLURM_JOB_ID']}.{os.environ.get('SLURM_STEP_ID')}"
        port = _PORTS[zlib.crc32(step.encode()) % len(_PORTS)]
        nodes = zip(hosts, counts, strict=True)
        addresses = tuple(f"{host}:{port + n}" for host, count in nodes for n in range(count))
    except (KeyError, ValueError) as error:
        raise UserError(
            f"SLURM_STEP_NUM_TASKS is set, but Slurm's other variables describe no job step "
            f"({error}). Start the command with srun, or unset it."
        ) from None
    return Cluster(addresses, index, _slurm_gpus(local, max(counts)), from_slurm=True)


def nvidia_cards() -> int:
    return len(list(Path("/dev").glob("nvidia[0-9]*")))


def _is_typed_in_a_shell() -> bool:
    """Tell whether the process descends from `srun --pty bash`, whose other tasks have ended.

    A further `srun` from that shell passes its variables on, but not its terminal.
    """
    if "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_TASK_PID") != str(os.getpid()):
        with suppress(OSError), open("/dev/tty", "rb"):
            return True
    return False


def _hosts(listed: str) -> list[str]:
    """Expand a list such as `gpu[9-10],rack[1,2]-[08-09]`, keeping its order."""
    hosts: list[str] = []
    for pattern in re.split(r",(?![^\[]*\])", listed):
        pieces = re.split(r"\[(.*?)\]", pattern)  # Those at odd places were in brackets.
        choices = [_numbers(piece) if n % 2 else [piece] for n, piece in enumerate(pieces)]
        hosts += map("".join, product(*choices))
    return hosts


def _numbers(ranges: str) -> list[str]:
    spans = (span.split("-") for span in ranges.split(","))
    return [str(n).zfill(len(s[0])) for s in spans for n in range(int(s[0]), int(s[-1]) + 1)]


def _task_counts(listed: str) -> list[int]:
    """Expand a list such as `2(x3),1` to a count for each node."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", listed)
    return [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]


def _slurm_gpus(local: int, tasks_per_node: int) -> tuple[int, ...] | None:
    """Give the tasks of a node equal shares of its GPUs, unless Slurm has shared them out."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = nvidia_cards() if listed is None else len(list(filter(None, listed.split(","))))
    if not visible or tasks_per_node == 1 or os.environ.get("SLURM_GPUS_PER_TASK") == str(visible):
        return None
    share = max(1, visible // tasks_per_node)
    return tuple((local * share + n) % visible for n in range(share))


def _from_tf_config(text: str) -> Cluster:
    try:
        config = json.loads(text)
        jobs, task = config["cluster"], config["task"]
        places = [(job, n) for job in ("chief", "worker") for n in range(len(jobs.get(job, [])))]
        index = places.index((task["type"], int(task["index"])))
        return Cluster(tuple(jobs[job][n] for job, n in places), index)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(
            "TF_CONFIG does not name this process as a chief or worker. Write it as "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
