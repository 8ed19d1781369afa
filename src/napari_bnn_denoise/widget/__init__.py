"""The napari dock widget. Opening it does not import torch; the worker does that."""
