"""This package builds Keras networks, which know nothing of training.

`__init__.pyi` lists the builders. Each is imported at its first use, because that starts Keras.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
