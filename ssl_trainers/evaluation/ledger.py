"""A record of how often a test set has been used, for its figures lose their worth with each."""

import json
from pathlib import Path

from ssl_trainers.console import log
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.listing import digest
from ssl_trainers.files import write_json


def note_test_use(folder: Path, test: ImageSet, choices: list[object]) -> list[str]:
    """Warn if this folder has seen the test set under other choices. Returns the warning too."""
    ledger = folder / f".tested-{test.info().fingerprint}.json"
    uses = {*(json.loads(ledger.read_text()) if ledger.exists() else []), digest(choices)}
    write_json(ledger, sorted(uses))
    if len(uses) == 1:
        return []
    log.warning(
        warning := f"{test.source} has now been used with {len(uses)} different settings here. "
        "Choosing among them by its figures makes it a validation set."
    )
    return [warning]
