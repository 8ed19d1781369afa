"""Denoise a micrograph by learning from it alone, with an error bar for every pixel."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import run
    from .result import Result

__version__ = "0.1.0"
__all__ = ["Result", "run"]


def __getattr__(name: str) -> Any:
    """Import on first use, because torch takes seconds to load and napari imports every plugin."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(".api", __name__), name)
