"""A run carries on with the examples that it began with, even if more can be read by now."""

from collections.abc import Callable
from contextlib import suppress

from ssl_trainers.core.state.run_folder import RunFolder
from ssl_trainers.datasets.first_release import reading_as_first_released
from ssl_trainers.datasets.image_set import ImageSet
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError

Opened = tuple[ImageSet, ImageSet]  # the whole set, and the examples to train on


def open_as_first_trained(run: RunFolder, open_data: Callable[[], Opened]) -> Opened:
    """Call `open_data`, and again as the first release would if only that gives the run's data."""
    if not run.exists():
        return open_data()
    fingerprint = run.read().data.fingerprint
    with suppress(UserError):
        if (found := open_data())[1].info().fingerprint == fingerprint:
            return found
    with suppress(UserError), reading_as_first_released():
        if (found := open_data())[1].info().fingerprint == fingerprint:
            log.warning(
                f"{run.path} began when gaps, masks and some formats were read in another way, "
                "and carries on with the same examples. A new run would read them all as it should."
            )
            return found
    return open_data()  # its error, or the caller's check of the fingerprint, tells what is wrong
