"""Denoise a micrograph by learning from it alone, with an error bar for every pixel."""

# torch takes seconds to load, and napari imports every plugin.
__lazy_modules__ = ["napari_bnn_denoise.api", "napari_bnn_denoise.result"]

from .api import run
from .result import Result

__version__ = "0.1.0"
__all__ = ["Result", "run"]
