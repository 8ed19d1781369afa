"""What one job finds out about its channels, each thing once: surveys, lessons and exams."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..model.model import Model
from ..model.networks import VDN
from ..settings import Settings
from ..stacks.stack import Place, Region, Stack
from ..survey.channel import SIDE, Channel, channel_axes, sample_regions, survey
from .exam import Exam, share_of_twins, sit_exam
from .lessons import Lesson, prepare_lesson

MOST_LESSON_PIXELS, MOST_LESSONS, MOST_CHANNELS = 2**21, 32, 16
REPEATS = 2.5  # times that learning may meet a pixel of a stack; more windows would take longer than they help
EXAM_PIXELS, MOST_EXAM_WINDOWS = 2**19, 16
CAMERA_TWINS = 0.6  # fixed, since hidden pixels cannot judge it


class Study:
    def __init__(self, vdn: VDN, settings: Settings, device: torch.device) -> None:
        self.vdn, self.settings, self.device = vdn, settings, device
        self.taught: dict[Channel, list[tuple[Region, Lesson]]] = {}
        self._channels: dict[tuple[Any, ...], Channel] = {}
        self._examined: dict[Channel, list[Lesson]] = {}  # the last one only
        self._exams: dict[Channel, Exam] = {}
        # Lessons, previews and tiles of one channel share the planes that were read last.
        self.reader = functools.lru_cache(1)(lambda channel: channel.reader(device))

    def channel(self, stack: Stack, place: Place) -> Channel:
        """The channel that a plane belongs to."""
        place = {axis: place[axis] for axis in channel_axes(stack)}
        key = (stack, *place.values())
        if key not in self._channels:
            adapted = not self.settings.plan.from_scratch
            context = self.settings.context and adapted
            self._channels[key] = survey(stack, place, self.vdn, self.device, context=context, binning=int(adapted))
        return self._channels[key]

    def gather_lessons(self, stacks: Sequence[Stack]) -> list[Lesson]:
        """An equal share from each channel, or from a random choice of them if there are many.

        One of several stacks may be unreadable; it fails again when its turn comes to be denoised. A colour camera
        teaches nothing: its noise reaches so far that it gives every hidden pixel away.
        """
        places = [(stack, place) for stack in stacks for place in stack.places(channel_axes(stack))]
        chosen = [places[index] for index in np.random.default_rng(0).permutation(len(places))[:MOST_CHANNELS]]
        plan = self.settings.plan
        pixels = int(np.clip(plan.steps * plan.crops * plan.crop**2 / REPEATS, EXAM_PIXELS, MOST_LESSON_PIXELS))
        for left, (stack, place) in zip(range(len(chosen) - 1, -1, -1), chosen, strict=True):
            try:
                channel = self.channel(stack, place).coarsest
                if not channel.camera:
                    self.taught[channel] = self._lessons(channel, pixels // len(chosen), MOST_LESSONS // len(chosen))
            except (OSError, ValueError):
                if len(stacks) == 1 or not (left or self._channels):
                    raise
        return [lesson for group in self.taught.values() for _, lesson in group]

    def overall_trust(self, model: Model) -> float:
        """What suits a typical stack of those that taught it. Its other channels will ask for less."""
        if self.settings.plan.from_scratch:
            return 1.0
        by_stack = defaultdict(list)
        for channel in self._channels.values():
            if channel.coarsest in self.taught:
                by_stack[channel.stack].append(self._best_trust(channel.coarsest, model))
        return statistics.median_low(map(max, by_stack.values()))

    def trust(self, channel: Channel, model: Model) -> float:
        """The model's own trust, so that all data pass one filter, unless that would harm this channel.

        At twice a channel's best trust, learning stops helping it.
        """
        if model.posterior is None or model.posterior.from_paper or model.trust == 0:
            return model.trust
        if channel.camera:
            return 0.0
        return min(model.trust, 1.3 * self._best_trust(channel, model))

    def twins(self, channel: Channel, model: Model, trust: float) -> float:
        """The share of similar patches. They know nothing of other planes, or of correlated noise."""
        if not self.settings.plan.twins or channel.relations.axes:
            return 0.0
        if channel.camera:
            return CAMERA_TWINS
        lessons = self._exam_lessons(channel)
        if any(lesson.hole.area > 1 for lesson in lessons):
            return 0.0
        learnt = model.posterior.trusted(trust) if model.posterior else None
        d_net = learnt.network(learnt.mean) if learnt else self.vdn.d_net
        return share_of_twins(self.vdn, d_net, lessons, channel.component_noise.members)

    def _best_trust(self, channel: Channel, model: Model) -> float:
        """On windows that depend on the channel alone, so that a resumed run decides the same."""
        posterior = model.posterior
        assert posterior
        if channel not in self._exams:
            self._exams[channel] = sit_exam(self.vdn, posterior.network(posterior.mean), self._exam_lessons(channel))
        return self._exams[channel].trust(model.steps)

    def _exam_lessons(self, channel: Channel) -> list[Lesson]:
        if channel not in self._examined:
            self._examined = {channel: [lesson for _, lesson in self._lessons(channel, EXAM_PIXELS, MOST_EXAM_WINDOWS)]}
        return self._examined[channel]

    def _lessons(self, channel: Channel, pixels: int, most: int) -> list[tuple[Region, Lesson]]:
        plan, reader, lessons = self.settings.plan, self.reader(channel), []
        for region in sample_regions(
            channel.stack, channel.place, pixels, most, plan.crop if plan.from_scratch else SIDE
        ):
            known = next((lesson for other, lesson in self.taught.get(channel, []) if other == region), None)
            lessons.append((region, known or prepare_lesson(self.vdn, channel, reader.read(region))))
        return lessons
