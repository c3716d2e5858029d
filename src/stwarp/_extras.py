from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say how to get it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"This needs {module}. Install stwarp with its [{extra}] extra.") from error
