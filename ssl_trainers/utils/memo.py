"""A memoised result is computed once, and read back from a JSON file ever after."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ssl_trainers.utils.files import write_json


def memoised(path: Path, compute: Callable[[], Any], former: Path | None = None) -> Any:
    """Read the result at `path`, or compute it if the file is missing or damaged.

    `former` is where an earlier release kept it.
    """
    for candidate in filter(None, (path, former)):
        with suppress(FileNotFoundError, ValueError):
            return json.loads(candidate.read_bytes())
    write_json(path, compute())
    return json.loads(path.read_bytes())
