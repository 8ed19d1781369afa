"""Learning from a stack and sampling its estimate. No Qt, no napari, no files."""
