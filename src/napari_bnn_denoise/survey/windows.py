"""Rectangles of a stack, cleaned and scaled for the networks."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.filters import box, noiseless
from ..model.networks import CONTEXTS, Colours, Planes, amplitude_floor
from ..stacks.stack import Place, Region, Stack
from .cleaning import Cleaned, clean
from .colours import Mixing
from .motion import Tracker

BLOCK = 16  # windows are padded to multiples of this
NEAR, FAR = 3, 12  # planes on either side that the two wider contexts reach


@dataclass(frozen=True, eq=False)
class Window:
    region: Region
    cleaned: Cleaned
    planes: Planes  # one for each colour
    components: Planes  # what D-Net gets: the same, unless colours are mixed

    @functools.cached_property
    def colours(self) -> Colours:
        """Red, green and blue, where all three are known. A constant patch would make the noise around it seem less."""
        values, valid, _, _, floor = self.planes
        varied = box(box(noiseless(values[:3]).amin(0, keepdim=True))) == 0
        return Colours(values[None, :3, 0], valid[:3].amin(0, keepdim=True) * varied, floor[:3].mean(0, keepdim=True))

    @property
    def rounding(self) -> float:
        """The variance of rounding to the least difference between two values of one colour."""
        steps = np.concatenate([np.diff(np.unique(plane[::3, ::3])) for plane in self.cleaned.values])
        return float(np.fmin.reduce(steps, initial=np.inf)) ** 2 / 12

    def seen_as(self, members: list[int]) -> Planes:
        """The components if `members` are mixed, and otherwise the colours."""
        return self.components if members else self.planes

    def pad(self, values: np.ndarray) -> Tensor:
        """(colours, rows, columns) as the networks hold it."""
        return _pad(values[:, None]).to(self.planes.values.device)

    def crop(self, values: Tensor) -> np.ndarray:
        _, rows, columns = self.cleaned.values.shape
        return values[:, 0, :rows, :columns].cpu().numpy().astype(np.float64)

    def intensity(self, values: Tensor) -> np.ndarray:
        return self.crop(values) * self.cleaned.unit + self.cleaned.offset

    def variance(self, values: Tensor) -> np.ndarray:
        return self.crop(values) * self.cleaned.unit**2


class Relations(NamedTuple):
    """Which planes show the same things, and so may inform each other."""

    axes: str = ""
    mixing: Mixing | None = None


class WindowReader:
    """Reads windows with their contexts, and remembers the planes that the next window shares."""

    def __init__(
        self, stack: Stack, stripes: np.ndarray, ceiling: np.ndarray, relations: Relations, device: torch.device
    ) -> None:
        self.stack, self.relations, self.device = stack, relations, device

        def read(place: tuple[tuple[str, int], ...], *bounds: int) -> Cleaned:
            return clean(stack.read(Region(dict(place), slice(*bounds[:2]), slice(*bounds[2:]))), stripes, ceiling)

        self._read = functools.lru_cache(2 * FAR + 6 if relations.axes else 1)(read)
        self._last: Window | None = None

    def read(self, region: Region) -> Window:
        if self._last is None or self._last.region != region:
            self._last = self._assemble(region)
        return self._last

    def _assemble(self, region: Region) -> Window:
        own = self._cleaned(region, region.place)
        neighbours = self._neighbours(region.place)
        frames = self._frames(region, own, [place for places in neighbours for place in places])
        groups = [_average([frames[*place.values()] for place in places], own.values) for places in neighbours]
        context = np.repeat(own.values[:, None], len(groups) or bool(self.relations.mixing), 1)
        counts = np.zeros((len(context), CONTEXTS), np.float32)
        for slot, (mean, count) in enumerate(groups):
            context[:, slot], counts[:, slot] = mean, count
        planes = self._planes(own.values, context, counts)
        if (mixing := self.relations.mixing) is None:
            return Window(region, own, planes, planes)

        values, context, counts = mixing.split(own.values), mixing.split(context), counts.copy()
        if not groups:
            first, *others = mixing.members
            context[others, 0], counts[others, 0] = values[first], 1
        return Window(region, own, planes, self._planes(values, context, counts))

    def _planes(self, measured: np.ndarray, context: np.ndarray, counts: np.ndarray) -> Planes:
        context = np.where(np.isnan(context), measured[:, None], context)
        values, valid = _pad(measured[:, None]), _pad(~np.isnan(measured[:, None]))
        planes = (values, valid, _pad(context), torch.from_numpy(counts), amplitude_floor(values, valid) + 1e-7)
        return Planes(*(item.to(self.device) for item in planes))

    def _cleaned(self, region: Region, place: Place) -> Cleaned:
        _, rows, columns = region
        return self._read(tuple(sorted(place.items())), rows.start, rows.stop, columns.start, columns.stop)

    def _neighbours(self, place: Place) -> list[list[Place]]:
        """The planes to average into each context slot."""
        if not self.relations.axes:
            return []
        first, last = self.relations.axes[0], self.relations.axes[-1]

        def along(axis: str, steps: Sequence[int]) -> list[Place]:
            indices = (place[axis] + step for step in steps)
            return [place | {axis: index} for index in indices if 0 <= index < self.stack.sizes[axis]]

        def around(axis: str, near: int, far: int) -> list[Place]:
            return along(axis, [*range(-far, 1 - near), *range(near, far + 1)])

        adjacent = [along(first, [-1]), along(first, [1])]
        if first != last:
            return [*adjacent, around(last, 1, 1), around(first, 2, FAR)]
        return [*adjacent, around(first, 2, NEAR), around(first, NEAR + 1, FAR)]

    def _frames(self, region: Region, own: Cleaned, places: list[Place]) -> dict[tuple[int, ...], np.ndarray]:
        """Other planes on the scale of `own`, by their indices. Those of other times are aligned to it."""
        frames, trackers = {}, {}
        for place in sorted(places, key=lambda place: abs(place.get("T", 0) - region.place.get("T", 0))):
            other = self._cleaned(region, place)
            frame = other.values * (other.unit / own.unit) + ((other.offset - own.offset) / own.unit).astype(np.float32)
            lag = place.get("T", 0) - region.place.get("T", 0)
            if lag:
                if (lag > 0) not in trackers:
                    trackers[lag > 0] = Tracker(own.values)
                frame = trackers[lag > 0].align(frame)
            frames[*place.values()] = frame
        return frames


def _average(frames: list[np.ndarray], like: np.ndarray) -> tuple[np.ndarray, int]:
    """The mean of the known pixels, and the number of frames that have any."""
    total, count, used = np.zeros_like(like), np.zeros_like(like), 0
    for frame in frames:
        known = ~np.isnan(frame)
        np.add(total, frame, out=total, where=known)
        count += known
        used += bool(known.any())
    return np.divide(total, count, out=np.full_like(total, np.nan), where=count > 0), used


def _pad(values: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(values.astype(np.float32)).nan_to_num_()
    return F.pad(tensor, (0, -tensor.shape[3] % BLOCK, 0, -tensor.shape[2] % BLOCK))
