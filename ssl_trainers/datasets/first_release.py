"""The runs of the first release carry on with their files listed and read as they were then."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

AS_FIRST_RELEASED = ContextVar("as_first_released", default=False)


@contextmanager
def reading_as_first_released() -> Iterator[None]:
    """Read files within this block as they were read for the runs of the first release."""
    token = AS_FIRST_RELEASED.set(True)
    try:
        yield
    finally:
        AS_FIRST_RELEASED.reset(token)
