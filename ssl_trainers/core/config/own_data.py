"""A user may give arrays and data sets in place of files, as objects or by dotted path."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from ssl_trainers.core.config.method import Config
from ssl_trainers.datasets.sources.python_data import store
from ssl_trainers.utils.files import PathLike
from ssl_trainers.utils.plug_ins import import_plug_in, is_dotted

# A path, a dotted path, an array, (images, labels), or anything with a length and an index.
Data: TypeAlias = Any
_FILE_ENDINGS = {"csv", "tsv", "txt", "json", "npz", "zip", "tar", "gz", "tgz", "bz2", "xz"}
_FILE_ENDINGS |= {"parquet", "nii", "dcm", "tif", "tiff"}


def as_source(data: Data, settings: Mapping[str, Any]) -> Any:
    """Return the absolute or dotted path that a run stores for `data`. None stays None."""
    if data is None:
        return None
    if not isinstance(data, str | os.PathLike):
        keys = {name: settings[name] for name in ("image_key", "label_key") if settings.get(name)}
        return os.fspath(store(data, **keys))
    return data if not data or _names_code(data) else os.path.abspath(os.path.expanduser(data))


def own_data(source: PathLike, config: Config) -> PathLike:
    """Return a path to the data. A class or function is called with the config, and read once."""
    if not _names_code(source):
        return source
    found = import_plug_in(str(source), "No such file exists, and the data set")
    is_maker = isinstance(found, type) or (callable(found) and not hasattr(found, "__len__"))
    return as_source(found(config) if is_maker else found, vars(config))


def _names_code(source: object) -> bool:
    if not is_dotted(source) or os.path.exists(text := str(source)):
        return False
    return text.rpartition(".")[2] not in _FILE_ENDINGS
