"""The public names. They load on first use, so that `--help` and ONNX prediction import no torch."""

import ast
from importlib import import_module
from pathlib import Path

__version__ = "0.1.0"

# __init__.pyi lists them, as imports. This is the layout of Scientific Python's SPEC 1.
_STUB = ast.parse(Path(__file__).with_suffix(".pyi").read_text(encoding="utf-8"))
_MODULES = {alias.name: node.module for node in _STUB.body if isinstance(node, ast.ImportFrom) for alias in node.names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = import_module(f".{_MODULES[name]}", __name__)
    except AttributeError as error:  # `from ... import` would take it for a missing name, and hide it
        raise ImportError(
            f"{name} could not be imported: {error}. If a package was upgraded while Python was running, restart it."
        ) from error
    return getattr(module, name)


def __dir__() -> list[str]:
    return __all__
