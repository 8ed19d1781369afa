"""One run from start to finish, as a generator of events. The widget, `run` and the command share it."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from .analysis.findings import describe_channel
from .analysis.report import make_report
from .events import Control, Event, Finished, Preview, Stage
from .learning.study import Study
from .learning.trainer import Trainer
from .model.devices import choose_device
from .model.model import Model
from .model.posterior import CERTAIN, Posterior
from .result import Result
from .sampling.cluster import estimate_on_cluster
from .sampling.sampler import Sampler, Trust
from .settings import FEWEST_SAMPLES, Settings
from .stacks.canvas import Canvas
from .stacks.stack import Place, Region, Stack
from .survey.channel import Channel, channel_axes, sequence_axes

PREVIEW_SIDE, COLOUR_PREVIEW_SIDE = 768, 512
PREVIEW_TRUST = 0.7  # until the exam has decided
REPORT_EVERY = 10  # steps; only then does the host wait for a GPU

StartingModel = Model | str | os.PathLike[str] | None


class Job:
    """`model` is where learning starts: the shipped weights, or what an earlier run learnt."""

    def __init__(self, settings: Settings, model: StartingModel = None, control: Control | None = None) -> None:
        self.began, self.device = time.perf_counter(), choose_device(settings.device)
        model = model if model is None or isinstance(model, Model) else Model.load(model)
        if model and settings.steps is None:
            settings = replace(settings, steps=0)
        if model and model.posterior and model.posterior.from_paper != settings.plan.from_scratch:
            if not model.posterior.from_paper:
                raise ValueError("The 'paper' preset cannot start from this model. Leave one of the two out.")
            settings = replace(settings, preset="paper")
        self.settings, self.plan, self.control = settings, settings.plan, control or Control()
        self.model = (model or Model.load()).copy_to(self.device)
        self._study = Study(self.model.vdn, settings, self.device)
        self._previewed: tuple[Region | None, float] = None, 0.0

    def run(self, stack: Stack, canvas: Canvas, client: Any = None) -> Iterator[Event]:
        """Learn, then fill the canvas, going on from what it holds. `client` is a dask.distributed client."""
        if canvas.model_path and canvas.model_path.exists():
            self.model = Model.load(canvas.model_path).copy_to(self.device)
        else:
            yield from self.learn([stack])
            if canvas.model_path:
                self.model.save(canvas.model_path)

        planes = math.prod(stack.sizes[axis] for axis in stack.plane_axes)
        stage, findings = Stage("Denoising", planes * len(canvas.tiles), canvas.done), []
        counts: Counter[str] = Counter()
        # Time runs fastest, so that each region finds most of its context already read.
        sequence = list(stack.places(sequence_axes(stack)[::-1]))
        for place in stack.places(channel_axes(stack)):
            sampler = self._sampler(stack, place)
            regions = [Region(place | plane, *tile) for tile in canvas.tiles for plane in sequence]
            yield from self._fill(canvas, sampler, regions, stage, client)
            for region in regions:
                counts.update(canvas.counts(region))
            findings += describe_channel(sampler.channel, canvas.images, sampler.trust, self.model.calibration.total)

        model, seconds = self.model.copy_to(torch.device("cpu")), time.perf_counter() - self.began
        report = make_report(stack, canvas.images, self.settings, model, str(self.device), findings, counts, seconds)
        yield Finished(Result(stack, canvas.images, report, model))

    def learn(self, stacks: Sequence[Stack]) -> Iterator[Event]:
        """Learn one model from all the stacks."""
        self._check_colours(stacks)
        yield from self._preview(stacks[0], self.model.trust)
        if self.plan.steps == 0 or not (lessons := self._study.gather_lessons(stacks)):
            return
        posterior = self.model.posterior or self._first_posterior(stacks[0].colours)
        if self.settings.estimator != "bayesian":
            posterior.rho.fill_(CERTAIN)
        black, white = next(iter(self._study.taught)).span
        injected = self.settings.injected_noise / (white - black)
        self.model = replace(self.model, posterior=posterior, injected_noise=injected)
        self._check_colours(stacks)
        trainer = Trainer(self.model.vdn, posterior, lessons, self.settings, self.settings.seed + self.model.steps)
        yield from self._train(trainer, stacks[0])
        self.model = replace(self.model, steps=self.model.steps + trainer.steps)
        self.model = replace(self.model, trust=self._study.overall_trust(self.model))

    def try_out(self, stack: Stack, region: Region) -> Iterator[Event]:
        """Learn, then estimate one region only. The last event is its preview."""
        yield from self.learn([stack])
        sampler = self._sampler(stack, region.place)
        yield Preview(region, sampler.estimate(region, self._samples(sampler.channel)).images[0])

    def _samples(self, channel: Channel) -> int:
        passes = self.plan.passes(in_context=bool(channel.relations.axes))
        return min(passes, FEWEST_SAMPLES) if self.control.stop.is_set() else passes

    def _sampler(self, stack: Stack, place: Place, trust: Trust | None = None) -> Sampler:
        channel = self._study.channel(stack, place)
        if trust is None:
            learnt = self._study.trust(channel.coarsest, self.model)
            twins = 0.0 if self.control.stop.is_set() else self._study.twins(channel.coarsest, self.model, learnt)
            trust = Trust(learnt, twins)
        return Sampler(self.model, channel, trust, self.settings, self._study.reader(channel))

    def _train(self, trainer: Trainer, shown: Stack) -> Iterator[Event]:
        steps = self.plan.steps
        stage, misses = Stage("Learning", steps), []
        milestones = {math.ceil(steps * share) for share in (0.3, 0.65, 1)}
        every = 1 if self.plan.from_scratch and self.device.type == "cpu" else REPORT_EVERY
        while trainer.steps < steps and not self.control.stop.is_set():
            misses.append(trainer.step())
            if len(misses) == every or trainer.steps == steps:
                yield stage.progress(trainer.steps, float(torch.stack(misses).mean()))
                misses.clear()
            yield from self._preview(shown, PREVIEW_TRUST, due=trainer.steps in milestones)

    def _fill(
        self, canvas: Canvas, sampler: Sampler, regions: list[Region], stage: Stage, client: Any
    ) -> Iterator[Event]:
        missing, samples = [region for region in regions if not canvas.counts(region)], self._samples(sampler.channel)
        if client is None:
            tiles: Any = ((region, sampler.estimate(region, samples)) for region in missing)
        else:
            tiles = estimate_on_cluster(client, sampler, missing, samples)
        for region, tile in tiles:
            canvas.write(region, tile.images, tile.counts)
            yield stage.progress(canvas.done)
            if canvas.done < stage.total:
                yield from self._preview(sampler.channel.stack, self.model.trust, moved_only=True)

    def _preview(self, stack: Stack, trust: float, *, due: bool = False, moved_only: bool = False) -> Iterator[Preview]:
        """A quick estimate around the focus: when that moves, and otherwise for a fifth of the time at most."""
        focus = self.control.focus
        if focus is None:
            return
        region = stack.around(focus, PREVIEW_SIDE if stack.colours == 1 else COLOUR_PREVIEW_SIDE)
        began = time.perf_counter()
        last, next_time = self._previewed
        if due or region != last or (began > next_time and not moved_only):
            tile = self._sampler(stack, region.place, Trust(trust)).estimate(region, 1)
            self._previewed = region, began + max(5 * (time.perf_counter() - began), 2)
            yield Preview(region, tile.images[0])

    def _first_posterior(self, colours: int) -> Posterior:
        if self.plan.from_scratch:
            return Posterior.at_random(colours, torch.Generator(self.device).manual_seed(self.settings.seed))
        return Posterior.around(self.model.vdn.d_net, self.plan.spread)

    def _check_colours(self, stacks: Sequence[Stack]) -> None:
        """The paper's network is built for one number of colours."""
        colours = getattr(self.model.posterior and self.model.posterior.layout, "colours", None)
        for stack in stacks:
            if colours not in (None, stack.colours):
                raise ValueError(
                    f"This model is for {colours} colours, and {stack.name} has {stack.colours}. Learn a new one."
                )
