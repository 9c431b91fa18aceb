"""This module reads TensorFlow's own checkpoint files, old and new, without starting a device."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import numpy as np

from ssl_trainers.engines.startup import silenced_stderr
from ssl_trainers.utils.errors import UserError


@contextmanager
def checkpoint_variables(
    prefix: str,
) -> Iterator[tuple[Collection[str], Callable[[str], np.ndarray]]]:
    """Return the variables' names, and a function that reads one."""
    with silenced_stderr():
        import tensorflow as tf
    try:
        reader = tf.train.load_checkpoint(prefix)
        yield reader.get_variable_to_shape_map().keys(), reader.get_tensor
    except (tf.errors.OpError, ValueError, IndexError):
        raise UserError(
            f"{prefix} is not a whole TensorFlow checkpoint. Copy all of its files again; a "
            "PyTorch file is not opened, because it is a pickle, which can run code."
        ) from None
