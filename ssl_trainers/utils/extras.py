"""Some formats and services need a library that is installed only on request, as an extra."""

import importlib
import importlib.util
from typing import NamedTuple


class Extra(NamedTuple):
    name: str  # in pyproject.toml
    module: str
    purpose: str

    @property
    def remedy(self) -> str:
        return (
            f"{self.purpose} needs an extra. In the project's folder: pip install '.[{self.name}]'"
        )

    @property
    def is_installed(self) -> bool:
        """Tell without the cost of an import. A mere folder of the module's name has no origin."""
        spec = importlib.util.find_spec(self.module)
        return bool(spec and spec.origin)

    def require(self) -> None:
        """Import the library, or raise an ImportError that says how to install it."""
        try:
            importlib.import_module(self.module)
        except ImportError:
            raise ImportError(self.remedy) from None
