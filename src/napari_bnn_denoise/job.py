"""One run from start to finish, as a generator of events. The widget, `run` and the command share it."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from .analysis.findings import describe_channel
from .analysis.report import make_report
from .cluster import estimate_on_cluster
from .engine.learning import Trainer
from .engine.lessons import Lesson, prepare_lesson, sit_exam
from .engine.sampling import Sampler
from .engine.survey import Channel, channel_axes, sample_regions, sequence_axes, survey
from .events import Control, Event, Finished, Preview, Stage
from .model.devices import choose_device
from .model.model import Model
from .model.posterior import CERTAIN, Posterior
from .result import Result
from .settings import Settings
from .stacks.canvas import Canvas
from .stacks.stack import Place, Region, Stack

PREVIEW_SIDE = 768
LESSON_PIXELS, MOST_LESSONS = 2**21, 32
EXAM_PIXELS = 2**19
REPORT_EVERY = 10  # steps; only then does the host wait for a GPU
HURRIED_SAMPLES = 4


class Job:
    """`model` is where learning starts: the shipped weights, or what an earlier run learnt."""

    def __init__(
        self, settings: Settings, model: Model | str | os.PathLike[str] | None = None, control: Control | None = None
    ) -> None:
        model = model if model is None or isinstance(model, Model) else Model.load(model)
        self.device = choose_device(settings.device)
        if model and settings.steps is None:
            settings = replace(settings, steps=0)
        if model and model.posterior and model.posterior.from_paper != settings.plan.from_scratch:
            if not model.posterior.from_paper:
                raise ValueError("The 'paper' preset cannot start from this model. Leave one of the two out.")
            settings = replace(settings, preset="paper")
        self.settings, self.plan, self.control = settings, settings.plan, control or Control()
        self.model = (model or Model.load()).copy_to(self.device)
        self.began, self.learnt = time.perf_counter(), False
        self._channels: dict[tuple[Any, ...], Channel] = {}
        self._lessons: dict[Channel, list[Lesson]] = {}
        self._previewed: tuple[Region | None, float] = None, 0.0

    def run(self, stack: Stack, canvas: Canvas, client: Any = None) -> Iterator[Event]:
        """Learn, unless that is done, then fill the canvas. `client` is a dask.distributed client."""
        if canvas.model_path and canvas.model_path.exists():
            self.model, self.learnt = Model.load(canvas.model_path).copy_to(self.device), True
        if not self.learnt:
            yield from self.learn([stack])
        self._check_colours(stack)
        if canvas.model_path:
            self.model.save(canvas.model_path)

        places = list(stack.places(channel_axes(stack)))
        tiles = canvas.tiles
        stage = Stage("Denoising", math.prod(stack.sizes[axis] for axis in stack.plane_axes) * len(tiles), canvas.done)
        counts: Counter[str] = Counter()
        channels = []
        for place in places:
            channel = self._channel(stack, place)
            sampler = Sampler(self.model, channel, self._trust(channel), self.settings, self.device)
            # Time runs fastest, so that each region finds most of its context already read.
            regions = [
                Region(place | plane, *tile) for tile in tiles for plane in stack.places(sequence_axes(stack)[::-1])
            ]
            yield from self._fill(
                canvas, sampler, [region for region in regions if not canvas.counts(region)], stage, client
            )
            for region in regions:
                counts.update(canvas.counts(region))
            channels += describe_channel(channel, canvas.images, sampler.trust)

        self._channels.clear()
        self._lessons.clear()
        model = self.model.copy_to(torch.device("cpu"))
        report = make_report(
            stack,
            canvas.images,
            self.settings,
            model,
            str(self.device),
            channels,
            counts,
            time.perf_counter() - self.began,
        )
        self.began = time.perf_counter()
        yield Finished(Result(stack, canvas.images, report, model))

    def learn(self, stacks: Sequence[Stack]) -> Iterator[Event]:
        """Learn one model from all the stacks."""
        self.learnt = True
        yield from self._preview(stacks[0], 0.0)
        if self.plan.steps == 0:
            return
        lessons = self._gather_lessons(stacks)
        posterior = self.model.posterior or self._first_posterior(stacks[0].colours)
        self.model = replace(self.model, posterior=posterior, injected_noise=self._injected_share())
        for stack in stacks:
            self._check_colours(stack)
        if self.settings.estimator != "bayesian":
            posterior.rho.fill_(CERTAIN)
        trainer = Trainer(self.model.vdn, posterior, lessons, self.settings, self.settings.seed + self.model.steps)
        yield from self._train(trainer, stacks[0])

        trust = (
            1.0
            if posterior.from_paper
            else sit_exam(self.model.vdn, posterior.network(posterior.mean), lessons[:8]).trust
        )
        self.model = replace(self.model, trust=trust, steps=self.model.steps + trainer.steps)

    def try_out(self, stack: Stack, region: Region) -> Iterator[Event]:
        """Learn, then estimate one region only. The last event is its preview."""
        yield from self.learn([stack])
        channel = self._channel(stack, {axis: region.place[axis] for axis in channel_axes(stack)})
        sampler = Sampler(self.model, channel, self._trust(channel), self.settings, self.device)
        yield Preview(region, sampler.estimate(region, self._samples).images[0])

    @property
    def _samples(self) -> int:
        return min(self.plan.samples, HURRIED_SAMPLES) if self.control.stop.is_set() else self.plan.samples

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
            yield from self._preview(shown, 1.0 if self.plan.from_scratch else 0.7, due=trainer.steps in milestones)

    def _fill(
        self, canvas: Canvas, sampler: Sampler, regions: list[Region], stage: Stage, client: Any
    ) -> Iterator[Event]:
        samples = self._samples
        if client is None:
            tiles: Any = ((region, sampler.estimate(region, samples)) for region in regions)
        else:
            tiles = estimate_on_cluster(client, sampler, regions, samples)
        for region, tile in tiles:
            canvas.write(region, tile.images, tile.counts)
            yield stage.progress(canvas.done)
            if canvas.done < stage.total and client is None:
                yield from self._preview(sampler.channel.stack, self.model.trust, moved_only=True)

    def _preview(self, stack: Stack, trust: float, *, due: bool = False, moved_only: bool = False) -> Iterator[Preview]:
        """A quick estimate around the focus: when that moves, and otherwise for a fifth of the time at most."""
        focus = self.control.focus
        if focus is None:
            return
        region = stack.around(focus, PREVIEW_SIDE)
        last, next_time = self._previewed
        began = time.perf_counter()
        if due or region != last or (began > next_time and not moved_only):
            channel = self._channel(stack, {axis: region.place[axis] for axis in channel_axes(stack)})
            tile = Sampler(self.model, channel, trust, self.settings, self.device).estimate(region, 2)
            self._previewed = region, began + max(5 * (time.perf_counter() - began), 2)
            yield Preview(region, tile.images[0])

    def _channel(self, stack: Stack, place: Place) -> Channel:
        key = (stack, *sorted(place.items()))
        if key not in self._channels:
            self._channels[key] = survey(
                stack, place, self.model.vdn, self.device, context=self.settings.context and not self.plan.from_scratch
            )
        return self._channels[key]

    def _lessons_of(self, channel: Channel, pixels: int, most: int) -> list[Lesson]:
        reader = channel.reader(self.device)
        side = self.plan.crop if self.plan.from_scratch else 512
        regions = sample_regions(channel.stack, channel.place, pixels, most, side)
        return [prepare_lesson(self.model.vdn, channel, reader.read(region)) for region in regions]

    def _gather_lessons(self, stacks: Sequence[Stack]) -> list[Lesson]:
        """An equal share from each channel, or from a random choice of them if there are many."""
        places = [(stack, place) for stack in stacks for place in stack.places(channel_axes(stack))]
        order = np.random.default_rng(0)
        chosen = [places[index] for index in order.permutation(len(places))[: MOST_LESSONS // 2]]
        for stack, place in chosen:
            channel = self._channel(stack, place)
            self._lessons[channel] = self._lessons_of(
                channel, LESSON_PIXELS // len(chosen), MOST_LESSONS // len(chosen)
            )
        lessons = [lesson for group in self._lessons.values() for lesson in group]
        return [lessons[index] for index in order.permutation(len(lessons))]

    def _first_posterior(self, colours: int) -> Posterior:
        if self.plan.from_scratch:
            return Posterior.at_random(colours, torch.Generator(self.device).manual_seed(self.settings.seed))
        return Posterior.around(self.model.vdn.d_net, self.plan.spread)

    def _injected_share(self) -> float:
        black, white = next(iter(self._lessons)).span
        return self.settings.injected_noise / (white - black)

    def _check_colours(self, stack: Stack) -> None:
        colours = getattr(self.model.posterior and self.model.posterior.layout, "colours", stack.colours)
        if colours != stack.colours:
            raise ValueError(
                f"This model is for {colours} colours, and {stack.name} has {stack.colours}. Learn a new one."
            )

    def _trust(self, channel: Channel) -> float:
        """The model's own trust, so that all data pass one filter, unless that would harm this channel.

        Twice a channel's best trust is where learning stops helping it.
        """
        posterior = self.model.posterior
        if posterior is None or posterior.from_paper or self.model.trust == 0 or list(self._lessons) == [channel]:
            return self.model.trust
        exam = sit_exam(self.model.vdn, posterior.network(posterior.mean), self._lessons_of(channel, EXAM_PIXELS, 8))
        return min(self.model.trust, 1.5 * exam.trust)
