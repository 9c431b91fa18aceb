"""A plug-in is a user's own code, named by its dotted path: `package.module.Name`."""

import importlib
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ssl_trainers.utils.errors import UserError

_DOTTED = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")
_SOURCE_SUFFIXES = (".py", ".yaml", ".yml")


def is_dotted(text: object) -> bool:
    return isinstance(text, str) and bool(_DOTTED.fullmatch(text))


def import_plug_in(path: str, role: str) -> Any:
    """Import a dotted path, also from the working folder. `role` names it in the message."""
    module, _, name = path.rpartition(".")
    if os.getcwd() not in sys.path:  # as under `python -m`
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise UserError(
            f"{role} {path} cannot be imported ({error}). Write it as module.Name, and work in "
            "the folder that holds the module."
        ) from None


def import_callable(path: str, role: str) -> Any:
    if not callable(found := import_plug_in(path, role)):
        raise UserError(f"{role} {path} is neither a class nor a function. Name one.")
    return found


def copy_sources(paths: Iterable[str], folder: Path) -> None:
    """Copy the modules that `paths` name and, within a package, the code and YAML beside them."""
    for path in paths:
        *packages, _ = (name := path.rpartition(".")[0]).split(".")
        file = getattr(sys.modules.get(name), "__file__", None)
        if not (file and os.path.isfile(file)):  # as in a notebook
            continue
        source = Path(file)
        packages = name.split(".") if source.name == "__init__.py" else packages
        for found in source.parent.iterdir() if packages else [source]:
            if found.suffix in _SOURCE_SUFFIXES and found.is_file():
                (target := folder.joinpath(*packages)).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(found, target / found.name)
