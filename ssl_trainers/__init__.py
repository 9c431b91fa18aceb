"""Learn image features without labels, and see whether they help.

`__init__.pyi` lists the public interface, and each name is imported at its first use. Every
module under this package is internal.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
