"""A record of how often a test set has been used, for its figures lose their worth with each."""

from pathlib import Path

from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.utils.console import log
from ssl_trainers.utils.files import write_json
from ssl_trainers.utils.memo import memoised


def warn_of_reuse(folder: Path, test: ImageSet, choices: str, former: str = "") -> list[str]:
    """Warn if this folder has seen the test set under other choices, and return the warning.

    `choices` is a key of all that was chosen, and `former` the key that an earlier release gave it.
    """
    record = folder / f".tested-{test.info().fingerprint}.json"
    uses = {*memoised(record, list)} - {former} | {choices}
    write_json(record, sorted(uses))
    if len(uses) == 1:
        return []
    log.warning(
        warning := f"{test.source} has now been used with {len(uses)} different settings here. "
        "Choosing among them by its figures makes it a validation set."
    )
    return [warning]
