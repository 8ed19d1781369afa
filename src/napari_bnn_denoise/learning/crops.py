"""Where learning looks next. Random places would teach some pixels, and their noise, twice as often as others."""

import itertools
from collections.abc import Iterator, Sequence

STRIDES = 0.7548776662, 0.5698402910  # Roberts' R2 sequence, any stretch of which covers a square evenly


def tour(shape: Sequence[int], side: int, first: int) -> Iterator[tuple[slice, ...]]:
    """Endless crops of a plane. Some are pushed in from beyond its edges, which would otherwise hardly come up."""
    for number in itertools.count(first):
        yield tuple(
            _cut(size, min(side, size), number * stride % 1) for size, stride in zip(shape, STRIDES, strict=True)
        )


def _cut(size: int, side: int, share: float) -> slice:
    start = min(max(round(share * (size - side / 2) - side / 4), 0), size - side)
    return slice(start, start + side)
