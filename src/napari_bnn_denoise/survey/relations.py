"""Which planes of a channel show the same things."""

import functools
import itertools

import numpy as np
from scipy import ndimage

from .colours import Mixing
from .noise import shared_area
from .windows import Relations, Window, WindowReader

ALIKE = 0.45  # stains whose structure correlates less are better denoised apart
JOINS = 0.25  # enough for a further colour, once two are mixed
COPIES = 0.05  # of the noise; planes that differ by less are the same picture


def relate(
    reader: WindowReader, sequences: str, windows: list[Window], variances: list[np.ndarray], correlation: np.ndarray
) -> Relations:
    """Planes are of no use to each other if they share almost none of their structure, or all of their noise."""
    stack = reader.stack
    axes = [axis for axis in sequences if stack.sizes[axis] > 1]
    if not axes and stack.colours == 1:
        return Relations()
    areas = np.array([shared_area(row) for row in correlation])[:, None, None]

    def band(window: Window, variance: np.ndarray, size: int = 4) -> np.ndarray:
        """The window's detail in units of its noise."""
        noise = ndimage.uniform_filter(variance, (1, 16, 16))[:, ::size, ::size]
        return np.clip(_detail(window, size, 5) / np.sqrt(np.abs(noise) * areas / size**2 + 1e-300), -6, 6)

    def related(pairs: list[tuple[np.ndarray, np.ndarray]]) -> bool:
        shared = np.mean([np.mean(a * b) + 2 * np.std(a * b) / np.sqrt(a.size * len(pairs)) for a, b in pairs])
        own = np.mean([max(np.mean(a * a), np.mean(b * b)) - 1.1 for a, b in pairs])
        copies = all(np.mean((a - b) ** 2) < COPIES for a, b in pairs)
        return bool(shared > 0.15 * own) and not copies and any(a.any() and b.any() for a, b in pairs)

    @functools.cache
    def bands(size: int) -> list[np.ndarray]:
        return [band(window, variance, size) for window, variance in zip(windows, variances, strict=True)]

    kept = ""
    for axis in axes:
        pairs = []
        for window, variance, own in zip(windows, variances, bands(4), strict=True):
            place = window.region.place
            beside = reader.read(window.region._replace(place=place | {axis: abs(place[axis] - 1)}))
            pairs.append((own, band(beside, variance)))
        kept += axis if related(pairs) else ""
    if stack.colours == 1:
        return Relations(kept)
    fine, detail = (
        np.hstack([_detail(window, 1, reach).reshape(stack.colours, -1) for window in windows]) for reach in (3, 19)
    )
    products = fine @ fine.T

    def likeness(a: int, b: int) -> float:
        """The correlation of their structure. A camera that mixes colours shows in their finest noise, too."""
        if 0.5 < products[a, b] / np.sqrt(products[a, a] * products[b, b] + 1e-300) < 0.999:
            return 1.0
        for scale in map(bands, (4, 12)):  # the finest at which their structure shows through the noise
            (first, shared), (_, second) = np.mean([np.cov(item[[a, b]].reshape(2, -1), ddof=0) for item in scale], 0)
            if first * second > 1.7:
                break
        structure = np.prod([max(power - 1, 0.15 * power) for power in (first, second)]) ** 0.5
        return float(shared / structure) if structure and first + second - 2 * shared > COPIES else 0.0

    couples = {couple: likeness(*couple) for couple in itertools.combinations(range(stack.colours), 2)}
    if max(couples.values()) < ALIKE:
        return Relations(kept)
    members = {colour for couple, alike in couples.items() if alike > JOINS for colour in couple}
    sigmas = np.sqrt(np.mean([variance.mean((1, 2)) for variance in variances], 0))
    return Relations(kept, Mixing.of(sorted(members), detail, sigmas))


def _detail(window: Window, size: int, reach: int) -> np.ndarray:
    """Means of `size` × `size` pixels, less the mean of `reach` × `reach` of those."""
    values = np.nan_to_num(window.cleaned.values).astype(float) * window.cleaned.unit
    means = ndimage.uniform_filter(values, (1, size, size))[:, ::size, ::size]
    known = ~np.isnan(window.cleaned.values[:, ::size, ::size])
    total, count = (ndimage.uniform_filter(item, (1, reach, reach)) for item in (means * known, known.astype(float)))
    return ndimage.minimum_filter(known, (1, 3, 3)) * (means - total / np.maximum(count, 1e-9))
