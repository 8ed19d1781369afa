"""Makes the shipped weights from drawn scenes. Runs on a host that has only torch and SciPy."""
