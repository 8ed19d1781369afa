"""A first look at one channel: its noise, and which planes resemble each other."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage

from ..model.networks import VDN
from ..stacks.halving import halved_stack
from ..stacks.stack import Place, Region, Stack
from .camera import Camera, find_camera
from .cleaning import clean, without_defects
from .colours import OF_CAMERA
from .defects import find_ceiling
from .noise import NoiseLine, fit_noise_line
from .oversampling import corner_energy, reveals_noise
from .relations import relate
from .shrinking import noise_tail
from .stripes import stripe_variance
from .texture import NoiseProfile, profile_noise
from .windows import Relations, WindowReader

SIDE = 512
PIXELS = 2**20
MOST_WINDOWS = 16
MOST_TRIES = 512  # to find each of them among blank ones
SEQUENCES = "TZ"
SMALLEST_HALVED = 96  # pixels a side


@dataclass(frozen=True, eq=False)
class Channel:
    """The planes of one fluorescence channel at one position, or of one RGB image.

    Arrays have a row for each colour.
    """

    stack: Stack
    place: Place
    regions: list[Region]  # a sample that stands for the whole
    noise: NoiseProfile
    component_noise: NoiseProfile  # the same, unless colours are mixed and no camera's
    camera: Camera | None  # if a colour camera made the noise
    lines: list[NoiseLine]
    tail: np.ndarray  # the noise's variance over a wide area, in units of what its correlation explains
    ceiling: np.ndarray  # the level of saturation
    span: tuple[float, float]  # from black to white, for the paper's network
    stripes: np.ndarray  # variance of row and of column offsets
    relations: Relations
    halved: "Channel | None" = None  # is denoised in its place, if the noise is too smooth to be found in this one

    @property
    def coarsest(self) -> "Channel":
        return self.halved.coarsest if self.halved else self

    def reader(self, device: torch.device) -> WindowReader:
        return WindowReader(self.stack, self.stripes, self.ceiling, self.relations, device)


def channel_axes(stack: Stack) -> str:
    return "".join(axis for axis in stack.plane_axes if axis not in SEQUENCES)


def sequence_axes(stack: Stack) -> str:
    return "".join(axis for axis in SEQUENCES if axis in stack.axes)


def sample_regions(stack: Stack, place: Place, pixels: int, most: int, side: int = SIDE) -> list[Region]:
    """Tiles spread evenly over a channel's planes; all of them if it is small.

    Blank ones are passed over: a channel may have been taken at one depth only, or at every tenth time.
    """
    tiles, axes = stack.tiles(side), sequence_axes(stack)
    sizes = [stack.sizes[axis] for axis in axes]
    area = math.prod(cut.stop for cut in tiles[0]) * stack.colours
    total = math.prod(sizes) * len(tiles)
    count = min(total, most, max(pixels // area, 1))

    def region(number: int) -> Region:
        *indices, tile = np.unravel_index(number, [*sizes, len(tiles)])
        return Region(place | dict(zip(axes, map(int, indices), strict=True)), *tiles[tile])

    # One from each of `count` equal runs, at a place that does not fall in step with the axes.
    runs, random, regions = np.linspace(0, total, count + 1).astype(np.int64), np.random.default_rng(0), list[Region]()
    for start, length, first in zip(runs, np.diff(runs), random.integers(runs[:-1], runs[1:]), strict=False):
        tries = map(region, [first, *start + random.choice(length, min(int(length), MOST_TRIES), replace=False)])
        regions += itertools.islice((tried for tried in tries if not _is_blank(stack.read(tried))), 1)
    return regions or [region(0)]


def _is_blank(colours: np.ndarray) -> bool:
    return not (np.fmax.reduce(colours, (1, 2)) > np.fmin.reduce(colours, (1, 2))).any()


def survey(stack: Stack, place: Place, vdn: VDN, device: torch.device, *, context: bool, binning: int = 1) -> Channel:
    """`binning` is the side of the bins that the stack's pixels are means of, or 0 if it must not be halved."""
    regions = sample_regions(stack, place, PIXELS, MOST_WINDOWS)
    raws = [stack.read(region) for region in regions]
    stripes, usable = [], []
    for raw in raws:
        cleaned = clean(raw)
        stripes.append(
            [[stripe_variance(turned) * cleaned.unit**2 for turned in (plane, plane.T)] for plane in cleaned.values]
        )
        usable.append([plane[~np.isnan(kept)] for plane, kept in zip(raw, cleaned.values, strict=True)])
    ceiling = np.array([find_ceiling(np.concatenate(values), stack.dtype) for values in zip(*usable, strict=True)])
    if stack.colours == 4 and not any(colours[3].size for colours in usable):
        ceiling[3] = np.nan  # an opaque alpha channel is not saturated
    typical_stripes = np.median(stripes, 0)

    reader = WindowReader(stack, typical_stripes, ceiling, Relations(), device)
    windows = [reader.read(region) for region in regions]
    planewise = any(stack.sizes[axis] > 1 for axis in sequence_axes(stack))
    noise, variances = profile_noise(vdn, windows, [], planewise)
    relations = relate(reader, sequence_axes(stack), windows, variances, noise.correlation) if context else Relations()
    camera = None
    if relations.mixing and (found := find_camera(vdn, windows, variances)):
        camera, variances = found
        noise.correlation[:3] = camera.of_colours
        relations = relations._replace(mixing=OF_CAMERA)

    intensities = [window.cleaned.values * window.cleaned.unit + window.cleaned.offset for window in windows]
    unclipped = [
        np.where(window.cleaned.clipped, np.nan, item) for window, item in zip(windows, intensities, strict=True)
    ]
    lines = [
        fit_noise_line(*([item[colour] for item in group] for group in (unclipped, variances)))
        for colour in range(stack.colours)
    ]
    of_components = noise
    if not camera and (mixing := relations.mixing):
        reader = WindowReader(stack, typical_stripes, ceiling, Relations(mixing=mixing), device)
        of_components = profile_noise(vdn, [reader.read(region) for region in regions], mixing.members, planewise)[0]
    span = _span(stack, intensities)
    tail = np.ones(stack.colours) if camera else noise_tail(vdn, windows, variances, noise.correlation)
    channel = Channel(
        stack, place, regions, noise, of_components, camera, lines, tail, ceiling, span, typical_stripes, relations
    )
    if binning and min(stack.plane_shape) >= SMALLEST_HALVED and (corners := corner_energy(windows, binning)) < np.inf:
        halved = survey(halved_stack(stack, without_defects), place, vdn, device, context=context, binning=2 * binning)
        if halved.halved or reveals_noise(lines, halved.lines, corners):
            return replace(channel, halved=halved)
    return channel


def _span(stack: Stack, planes: list[np.ndarray]) -> tuple[float, float]:
    """The range of an 8-bit file; otherwise that of the planes, less most of their noise."""
    if stack.dtype == np.uint8:
        return 0.0, 255.0
    smooth = [
        ndimage.uniform_filter(np.where(np.isnan(item), np.nanmean(item), item), (1, 3, 3))
        for item in planes
        if not np.isnan(item).all()
    ]
    black, white = min((item.min() for item in smooth), default=0), max((item.max() for item in smooth), default=0)
    margin = 0.02 * (white - black) or 1
    return float(black - margin), float(white + margin)
