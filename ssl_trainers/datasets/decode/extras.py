"""Some formats need a library that is installed only on request, as an extra."""

import importlib
from typing import NamedTuple


class Extra(NamedTuple):
    name: str  # in pyproject.toml
    module: str
    format: str

    @property
    def remedy(self) -> str:
        return (
            f"{self.format} needs an extra. In the project's folder: pip install '.[{self.name}]'"
        )

    def require(self) -> None:
        """Import the library, or raise an ImportError that says how to install it."""
        try:
            importlib.import_module(self.module)
        except ImportError:
            raise ImportError(self.remedy) from None
