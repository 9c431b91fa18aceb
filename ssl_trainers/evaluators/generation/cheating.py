"""A generator can score well in two unfair ways: by copying, and by knowing the extractor."""

import os
from pathlib import Path
from typing import Any

from ssl_trainers.core.config.runtime import Compute
from ssl_trainers.core.method.data_spec import DataSpec
from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.checks.copies import near_copies
from ssl_trainers.datasets.checks.thumbnails import thumbnails_of
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.datasets.sampling.draws import random_subset
from ssl_trainers.evaluators.generation.extractors import Extractor
from ssl_trainers.utils.errors import UserError

MOST_SEARCHED = 1000  # samples


def copied_share(fake: ImageSet, originals: ImageSet) -> float:
    """Return the share of the samples that are near copies of one of the `originals`."""
    searched = random_subset(fake, MOST_SEARCHED)
    copies = near_copies(thumbnails_of(searched), thumbnails_of(originals))
    return len({one.query for one in copies}) / len(searched)


def checked_run(
    run: RunFolder, spec: DataSpec[Any], fake: ImageSet, extractor: Extractor
) -> tuple[float | None, list[str]]:
    """Return the share of a run's samples that copy its training images, and any warnings."""
    record, warnings = run.read(), []
    if shared := _ancestry(extractor.origin) & _ancestry(str(run.path)):
        warnings.append(
            f"The discriminator and the extractor both stem from {min(shared)}. The generator has "
            "learned to please that network, so these scores flatter it. Give 'score' another "
            "--extractor."
        )
    try:
        options = {"image_root": record.sources.image_root, "cache_gb": Compute().cache_gb}
        training = spec.open(record.sources.data, record.data, **options).each_tile()
    except UserError as error:
        return None, [*warnings, f"Copies are not counted without the training images. {error}"]
    return copied_share(fake, training), warnings


def _ancestry(origin: str | None) -> set[str]:
    """Name these weights or this run, and the runs and downloads that it started from."""
    found: set[str] = set()
    while origin and (name := _name_of(Path(origin))) not in found:
        found.add(name)
        if not (os.path.isabs(name) and RunFolder(name).is_run()):
            break
        record = RunFolder(name).read()
        found |= record.revisions.keys()
        origin = record.settings.get("init")
    return found


def _name_of(origin: Path) -> str:
    """A checkpoint stands for its run, and a revision for its model."""
    if not (origin.is_absolute() or origin.exists()):
        return origin.as_posix().partition("@")[0]
    is_checkpoint = origin.is_file() and RunFolder(origin.parent.parent).is_run()
    return os.path.realpath(origin.parent.parent if is_checkpoint else origin)
