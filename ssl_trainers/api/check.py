"""The function `check` runs the conformance suite on a method."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ssl_trainers.engines.startup import choose_backend, prepare
from ssl_trainers.testing.conformance import CHECKS, Conformance
from ssl_trainers.trainers.registry import Method
from ssl_trainers.utils.console import log
from ssl_trainers.utils.errors import UserError


def check(
    method: str | Method, *, checks: Sequence[str] = CHECKS, **settings: Any
) -> dict[str, str]:
    """Run the conformance suite on `method`, with any `settings` of `train`.

    Returns `passed` or `skipped: why` for each check. Raises AssertionError with all that failed.
    """
    if unknown := [name for name in checks if name not in CHECKS]:
        raise UserError(f"--checks {unknown[0]} is unknown. Choose from {', '.join(CHECKS)}.")
    prepare(choose_backend(settings.get("backend")))  # a user's method may import Keras
    results, failures = {}, []
    with tempfile.TemporaryDirectory(prefix="ssl-trainers-") as folder:
        suite = Conformance(method, Path(folder), **settings)
        for name in checks:
            try:
                results[name] = suite.check(name)
            except AssertionError as error:
                results[name] = "failed"
                failures.append(f"{name}: {error}")
            log.info(f"{name}: {results[name]}")
    if failures:
        raise AssertionError("\n".join(failures))
    return results
