"""Libraries that only some work needs."""

import importlib
from types import ModuleType

from latentdb.errors import Error


def require(module: str, extra: str, work: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Error(
            f'{work} needs {module}, of the {extra} extra: run pip install ".[{extra}]" in a clone '
            "of latentdb."
        ) from None


def library(name: str) -> ModuleType:
    """One that no extra brings, since only those who have it ask for its objects."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise Error(f"This needs {name}. Install it with: pip install {name}") from None
