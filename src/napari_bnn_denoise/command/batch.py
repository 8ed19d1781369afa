"""Denoises the command's inputs one after another."""

import contextlib
import sys
from argparse import Namespace
from dataclasses import fields, replace

import numpy as np

from ..errors import explain
from ..job import Job
from ..model.devices import choose_device
from ..model.model import Model
from ..sampling.cluster import connect
from ..settings import Settings
from ..stacks.destination import Destination
from ..stacks.files import require_room
from ..stacks.opening import Archive
from ..stacks.stack import Stack
from ..streaming import RunToDisk, fingerprint
from ..terminal import follow
from .inputs import Item, find_inputs, list_items, with_archives

MOST_TOGETHER = 16  # files that one model learns from


def denoise_all(options: Namespace) -> int:
    """Returns the exit status. One input's failure does not stop the others."""
    settings = Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})
    choose_device(settings.device)
    require_room(options.output, 0)
    model = Model.load(options.model) if options.model else None
    items = list_items(find_inputs(options.inputs, folders_are_stacks=options.stack), options.series)
    if not items:
        raise ValueError("The inputs are all results of an earlier run. Give the raw images.")
    if options.together:
        model, settings = _learn_together(Job(settings, model), items, options), replace(settings, steps=0)

    images = ("denoised", "uncertainty", *(["noise_variance"] if options.noise else []))
    inputs, failed = frozenset(item.path.resolve() for item in items), []
    with connect(options.scheduler) as client:
        for item, archive in with_archives(items):
            destination = Destination(
                options.output, item.name, images, options.format, options.keep_dtype, options.overwrite, inputs
            )
            try:
                run = RunToDisk(Job(settings, model), _open(item, archive, options), destination)
                print(f"{item.name}: {_finish(run, client, picture=options.picture)}", flush=True)
            except Exception as error:
                failed.append(str(item.path))
                print(f"{item.name}: failed. {explain(error)}", file=sys.stderr)
    if failed:
        print(f"{len(failed)} of {len(items)} failed: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


def _open(item: Item, archive: Archive, options: Namespace) -> Stack:
    return replace(archive.open(item.series, options.axes), name=item.name)


def _learn_together(job: Job, items: list[Item], options: Namespace) -> Model:
    # A regular stride would fall in step with names that alternate between channels or treatments.
    stacks, chosen = [], sorted(np.random.default_rng(0).permutation(len(items))[:MOST_TOGETHER])
    for item, archive in with_archives([items[number] for number in chosen]):
        with contextlib.suppress(OSError, ValueError, TypeError):  # it fails again, aloud, in its turn
            stacks.append(_open(item, archive, options))
    # Learning again need not give the same weights to the last bit, and then nothing would count as done.
    inputs = fingerprint(job, stacks)[:8]
    if earlier := sorted(options.output.glob(f"model_*_{inputs}.safetensors")):
        return Model.load(earlier[0])
    for item in items:  # a new model makes every earlier result another one
        if not options.overwrite and (report := Destination(options.output, item.name).report).exists():
            raise FileExistsError(f"{report} is of another model. Choose another folder, or ask to overwrite it.")
    follow(job.learn(stacks or [_open(items[0], Archive(items[0].path), options)]), "all inputs")
    path = options.output / f"model_{job.model.name}_{inputs}.safetensors"
    job.model.save(path)
    print(f"One model for all inputs: {path}")
    return job.model


def _finish(run: RunToDisk, client: object, *, picture: bool) -> str:
    """Returns what to tell the user."""
    picture_path = run.destination.report.with_suffix(".png")
    if run.is_done and (picture_path.exists() or not picture):
        return "already done."
    report = run.finish(client).report
    if picture:
        report.draw(picture_path)
    guess = [f"The axes were guessed as {report.axes}; --axes overrides them."] * report.axes_guessed
    return " ".join([report.verdict, *report.notes, *guess])
