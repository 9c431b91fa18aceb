"""The runs in one folder of `compare` or `sweep` share their terms, so that they compare."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ssl_trainers.core.config.settings import flag
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.evaluators.probes.splits import Split
from ssl_trainers.utils.errors import UserError, first_few
from ssl_trainers.utils.memo import memoised

_MAY_CHANGE = ("mode", "learning_rates", "finetune_steps")  # They leave the runs as they are.


def shared_terms(
    settings: Mapping[str, Any], images: ImageSet, splits: Sequence[Split]
) -> dict[str, Any]:
    """Return what the runs must share, by the names that a message gives it."""
    shared = {flag(name): value for name, value in settings.items() if name not in _MAY_CHANGE}
    labels = [part.info().fingerprint for split in splits for part in split[:2]]
    return shared | {"--data": images.info().fingerprint, "the labelled sets": labels}


def make_folder(record: Path) -> None:
    """Make the folder for the `record` of the terms. Refuse one that holds something else."""
    folder = record.parent
    # The listing comes first, because another process may write the record and a run meanwhile.
    if (others := sorted(entry.name for entry in folder.glob("[!.]*"))) and not record.exists():
        raise UserError(f"{folder} holds {first_few(others)}. Give --out a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)


def require_same_terms(record: Path, shared: dict[str, Any], noun: str) -> None:
    """Refuse terms that differ from the `record`, which is written if there is none."""
    earlier = memoised(record, lambda: shared)
    if changed := [name for name, value in earlier.items() if shared.get(name, value) != value]:
        raise UserError(
            f"{record.parent} holds a {noun} that differs in {' and '.join(changed)}. Give the "
            "same command to carry it on, or another --out."
        )
