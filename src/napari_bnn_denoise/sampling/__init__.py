"""From a model to the finished images of one tile, here or on a cluster."""
