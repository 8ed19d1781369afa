"""Which planes of a channel show the same things."""

import numpy as np
from scipy import ndimage

from .noise import noise_kernel
from .windows import Relations, Window, WindowReader


def relate(
    reader: WindowReader, sequences: str, windows: list[Window], variances: list[np.ndarray], correlation: np.ndarray
) -> Relations:
    """Planes are of no use to each other if they share almost none of their structure, or all of their noise."""
    stack, colours = reader.stack, range(reader.stack.colours)
    axes = [axis for axis in sequences if stack.sizes[axis] > 1]
    if not axes and stack.colours == 1:
        return Relations()
    areas = np.array([max(noise_kernel(row).sum(), 1) for row in correlation])[:, None, None]

    def band(window: Window, variance: np.ndarray) -> np.ndarray:
        """Means of 4 × 4 pixels less their surroundings, in units of their noise."""
        values = np.nan_to_num(window.cleaned.values) * window.cleaned.unit
        means, noise = (
            ndimage.uniform_filter(item, (1, size, size))[:, ::4, ::4] for item, size in ((values, 4), (variance, 16))
        )
        known = ndimage.minimum_filter(~np.isnan(window.cleaned.values[:, ::4, ::4]), (1, 3, 3))
        return known * np.clip(
            (means - ndimage.uniform_filter(means, (1, 5, 5))) / np.sqrt(np.abs(noise) * areas / 16 + 1e-300), -6, 6
        )

    def related(pairs: list[tuple[np.ndarray, np.ndarray]]) -> bool:
        shared = np.mean([np.mean(a * b) + 2 * np.std(a * b) / np.sqrt(a.size * len(pairs)) for a, b in pairs])
        own = np.mean([max(np.mean(a * a), np.mean(b * b)) - 1.1 for a, b in pairs])
        copies = all(np.mean((a - b) ** 2) < 0.05 for a, b in pairs)
        return bool(shared > 0.15 * own) and not copies and any(b.any() for _, b in pairs)

    bands = [band(window, variance) for window, variance in zip(windows, variances, strict=True)]
    kept = ""
    for axis in axes:
        pairs = []
        for window, variance, own in zip(windows, variances, bands, strict=True):
            place = window.region.place
            beside = reader.read(window.region._replace(place=place | {axis: abs(place[axis] - 1)}))
            pairs.append((own, band(beside, variance)))
        kept += axis if related(pairs) else ""
    partners = tuple(
        tuple(
            other for other in colours if other != colour and related([(item[colour], item[other]) for item in bands])
        )[:2]
        for colour in colours
    )
    return Relations(kept, partners)
