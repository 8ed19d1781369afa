"""From the inputs of a command to a list of images with names of their own."""

import glob
import itertools
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..stacks.folders import is_result, is_zarr, list_images, stem
from ..stacks.opening import Archive

NO_IMAGES = (".json", ".txt", ".csv", ".xml", ".safetensors")


class Item(NamedTuple):
    path: Path
    series: int | None
    name: str


def find_inputs(inputs: Sequence[str], *, folders_are_stacks: bool) -> list[Path]:
    """Expand folders and patterns, which some shells leave to us. Earlier results are passed over."""
    paths: list[Path] = []
    for text in inputs:
        given = Path(text).expanduser()
        matches = [] if given.exists() else [Path(match) for match in sorted(glob.glob(str(given), recursive=True))]
        for path in matches or [given]:
            listed = list_images(path) if path.is_dir() and not folders_are_stacks and not is_zarr(path) else []
            kept = set(listed)
            if listed and (
                others := [
                    item.name
                    for item in path.glob("[!.]*")
                    if item not in kept and item.suffix.lower() not in NO_IMAGES
                ]
            ):
                print(
                    f"Left out of {path}, as neither TIFF nor Zarr: {len(others)}, such as {others[0]}", file=sys.stderr
                )
            paths += listed or [path]
    return list({path.resolve(): path for path in paths if len(paths) == 1 or not is_result(path)}.values())


def list_items(paths: Sequence[Path], series: int | None) -> list[Item]:
    """One item for each series. A file that cannot be opened stays in, to fail in its turn."""
    items: list[Item] = []
    covered: set[Path] = set()
    for path in paths:
        if path.resolve() in covered:  # by an OME data set in several files
            continue
        archive = Archive(path)
        try:
            numbers = [series] if series is not None or len(archive) == 1 else list(range(len(archive)))
            covered |= archive.files
            items += [Item(path, number, archive.name(number)) for number in numbers]
        except Exception:
            items.append(Item(path, series, stem(path)))
    return _tell_apart(items)


def with_archives(items: Sequence[Item]) -> Iterator[tuple[Item, Archive]]:
    """The series of one file share its archive, and only one file is open at a time."""
    for path, group in itertools.groupby(items, lambda item: item.path):
        yield from zip(group, itertools.repeat(Archive(path)))


def _tell_apart(items: list[Item]) -> list[Item]:
    """Items of one name get their folder's name in front and, if that is not enough, a number."""
    uses = Counter(item.name.casefold() for item in items)
    taken: set[str] = set()
    named = []
    for item in items:
        wanted = item.name if uses[item.name.casefold()] == 1 else f"{item.path.resolve().parent.name}_{item.name}"
        name, number = wanted, 1
        while name.casefold() in taken:
            number += 1
            name = f"{wanted}_{number}"
        taken.add(name.casefold())
        named.append(item._replace(name=name))
    return named
