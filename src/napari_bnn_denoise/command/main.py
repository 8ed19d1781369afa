"""The `bnn-denoise` command."""

from __future__ import annotations

import argparse
import contextlib
import logging
import sys
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import __version__
from ..errors import explain
from ..settings import ESTIMATORS, PRESETS, Settings

if TYPE_CHECKING:
    from ..model.model import Model
    from ..stacks.stack import Stack
    from .inputs import Item

MOST_TOGETHER = 16  # files that one model learns from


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
    add("--plane-by-plane", dest="context", action="store_false", help="do not use neighbouring planes")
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
        return _denoise_all(options)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to resume.", file=sys.stderr)
        return 130
    except Exception as error:
        print(f"bnn-denoise: {explain(error)}", file=sys.stderr)
        return 1


def _denoise_all(options: argparse.Namespace) -> int:
    from ..model.devices import choose_device
    from ..model.model import Model
    from ..sampling.cluster import connect
    from ..stacks.files import require_room
    from .inputs import find_inputs, list_items

    settings = Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})
    choose_device(settings.device)
    require_room(options.output, 0)
    model = Model.load(options.model) if options.model else None
    items = list_items(find_inputs(options.inputs, folders_are_stacks=options.stack), options.series)
    if not items:
        raise ValueError("The inputs are all results of an earlier run. Give the raw images.")
    if options.together:
        model, settings = _learn_together(items, options, settings, model), replace(settings, steps=0)

    inputs, failed = {item.path.resolve() for item in items}, []
    with connect(options.scheduler) as client:
        for item in items:
            try:
                print(f"{item.name}: {_denoise(item, options, settings, model, client, inputs)}", flush=True)
            except Exception as error:
                failed.append(str(item.path))
                print(f"{item.name}: failed. {explain(error)}", file=sys.stderr)
    if failed:
        print(f"{len(failed)} of {len(items)} failed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


def _open(item: Item, options: argparse.Namespace) -> Stack:
    from ..stacks.opening import open_stack

    return replace(open_stack(item.path, options.axes, item.series), name=item.name)


def _learn_together(items: list[Item], options: argparse.Namespace, settings: Settings, start: Model | None) -> Model:
    from ..job import Job
    from ..model.model import Model
    from ..streaming import fingerprint
    from ..terminal import follow

    stacks = []
    for item in items[:: -(-len(items) // MOST_TOGETHER)]:
        with contextlib.suppress(OSError, ValueError, TypeError):  # it fails again, aloud, in its turn
            stacks.append(_open(item, options))
    job = Job(settings, start)
    # Learning again need not give the same weights to the last bit, and then nothing would count as done.
    inputs = fingerprint(job, stacks)[:8]
    if earlier := sorted(options.output.glob(f"model_*_{inputs}.safetensors")):
        return Model.load(earlier[0])
    follow(job.learn(stacks or [_open(items[0], options)]), "all inputs")
    path = options.output / f"model_{job.model.name}_{inputs}.safetensors"
    job.model.save(path)
    print(f"One model for all inputs: {path}")
    return job.model


def _denoise(
    item: Item, options: argparse.Namespace, settings: Settings, model: Model | None, client: Any, inputs: set[Path]
) -> str:
    from ..job import Job
    from ..stacks.destination import Destination
    from ..streaming import is_done, run_to_disk

    stack, job = _open(item, options), Job(settings, model)
    images = ("denoised", "uncertainty", *(["noise_variance"] if options.noise else []))
    destination = Destination(
        options.output, item.name, images, options.format, options.keep_dtype, options.overwrite, frozenset(inputs)
    )
    picture = destination.report.with_suffix(".png")
    if is_done(job, stack, destination) and (picture.exists() or not options.picture):
        return "already done."
    report = run_to_disk(job, stack, destination, client).report
    if options.picture:
        report.draw(picture)
    guess = [f"The axes were guessed as {report.axes}; --axes overrides them."] * report.axes_guessed
    return " ".join([report.verdict, *report.notes, *guess])
