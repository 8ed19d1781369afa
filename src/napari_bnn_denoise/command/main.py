"""The command's options, and how it ends."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import __version__
from ..errors import explain
from ..settings import ESTIMATORS, PRESETS
lazy from .batch import denoise_all  # so that --help does not wait for torch


def _path(text: str) -> Path:
    return Path(text).expanduser()


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bnn-denoise",
        description="Denoise micrographs into NAME_denoised.tif, NAME_uncertainty.tif and NAME_report.json.",
        epilog="Run the same command again to skip what is done and resume what was interrupted.",
    )
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="TIFF or OME-Zarr files, folders of them, or patterns")
    add("-o", "--output", required=True, type=_path, metavar="FOLDER", help="where the results go")
    add("--preset", choices=PRESETS, default="default", help="quality for time; 'paper' takes days on a CPU")
    add("--axes", metavar="A", help="override the file's axes, such as TCYX (R for positions, S for RGB)")
    add("--noise", action="store_true", help="also write NAME_noise_variance.tif")
    add("--version", action="version", version=__version__)

    add = parser.add_argument_group("inputs and outputs").add_argument
    add("--stack", action="store_true", help="read each folder as one stack, not as separate images")
    add("--series", type=int, metavar="N", help="only this series of each file, from 0")
    add("--plane-by-plane", dest="context", action="store_false", help="keep neighbouring planes and colours apart")
    add("--format", choices=("tiff", "zarr"), default="tiff", help="TIFF or OME-Zarr")
    add("--keep-dtype", action="store_true", help="round and clip the denoised image to the input's dtype")
    add("--picture", action="store_true", help="also draw NAME_report.png")
    add("--overwrite", action="store_true", help="replace results that other inputs or settings made")

    add = parser.add_argument_group("learning").add_argument
    add("--together", action="store_true", help="learn one model for all inputs, and save it with the results")
    add("--model", type=_path, metavar="FILE", help="apply a saved model, or refine it for --steps")
    add("--steps", type=int, metavar="N", help="override the length of learning")
    add("--seed", type=int, default=0, metavar="N", help="the same seed gives the same result")
    add("--estimator", choices=ESTIMATORS, default="bayesian", help="'map' and 'mle' are the paper's baselines")
    add("--noise-level", type=float, metavar="SD", help="for 'paper': the noise's level, if known")
    add("--injected-noise", type=float, default=0.0, metavar="SD", help="for 'paper': its real-noise variant")

    add = parser.add_argument_group("hardware").add_argument
    add("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps")
    add("--scheduler", metavar="ADDRESS", help="denoise the planes on this dask.distributed cluster")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(argv)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # the notes say the same in plain words
    try:
        return denoise_all(options)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        return 130
    except Exception as error:
        print(f"bnn-denoise: {explain(error)}", file=sys.stderr)
        return 1
