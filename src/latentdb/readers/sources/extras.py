"""Libraries that only some sources need."""

import importlib
from types import ModuleType

from latentdb.errors import Error


def require(module: str, extra: str, origin: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Error(
            f'Reading {origin} needs the {extra} extra: run pip install ".[{extra}]" in a clone '
            "of latentdb."
        ) from None
