"""Best subset selection for linear, logistic, count and survival models, with proofs."""

from importlib import import_module

import lazy_loader

# Each name is imported on first use, so that `import bestsubset` loads no heavy library.
_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    return _public(name)
