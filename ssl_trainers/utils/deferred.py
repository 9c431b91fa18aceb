"""`keras` and `ops` are imported at their first use.

Importing Keras takes seconds and fixes the engine for the process. Methods import these names
instead, so that their settings can be listed and checked before either happens.
"""

import importlib
from typing import TYPE_CHECKING, Any, TypeAlias

Tensor: TypeAlias = Any  # of whichever engine is running


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools that inspect a module's globals must not start Keras
            raise AttributeError(name)
        return getattr(importlib.import_module(self._module), name)


if TYPE_CHECKING:
    import keras
    from keras import ops
else:
    keras = _Deferred("keras")
    ops = _Deferred("keras.ops")

__all__ = ["Tensor", "keras", "ops"]
