"""Runs and times any method by name: a preset, `PRESET:STEPS`, or one of the peers."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import METHODS as PEERS

from napari_bnn_denoise import run


def add_arguments(parser, default):
    parser.add_argument("--methods", nargs="+", default=default, help=f"presets, PRESET:STEPS, or {', '.join(PEERS)}")
    parser.add_argument("--peer-python", default=sys.executable, help="the interpreter that has the peers installed")
    parser.add_argument("--only", nargs="+", default=(), metavar="NAME", help="a subset of the images")


def warm_up():
    run(np.random.default_rng(0).normal(size=(128, 128)), steps=2)


def apply(method, noisy, truth, peer_python, **options):
    """The estimate, the seconds that it took, and our whole result if it is ours."""
    if method in PEERS:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "in.npz"), Path(folder, "out.npz")
            np.savez(source, noisy=noisy, truth=truth)
            done = subprocess.run(
                [peer_python, Path(__file__).with_name("peers.py"), method, source, target],
                capture_output=True,
                text=True,
            )
            if done.returncode:
                raise SystemExit(done.stderr)
            with np.load(target) as arrays:
                return arrays["estimate"], float(arrays["seconds"]), None
    preset, _, steps = method.partition(":")
    began = time.perf_counter()
    result = run(noisy, preset=preset, steps=int(steps) if steps else None, **options)
    return result.denoised, time.perf_counter() - began, result
