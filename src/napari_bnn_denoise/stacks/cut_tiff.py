"""The whole planes of a TIFF that was cut short, or whose header claims more than it holds."""

import contextlib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from .axes import UNKNOWN, from_tifffile
from .lazy import Pieces, RawFile
from .stack import check_size


class Pixels(NamedTuple):
    data: Any
    letters: str  # Q where the file does not say
    notes: tuple[str, ...]


def missing_planes(claimed: int, found: int) -> str:
    return f"The file claims {claimed} planes but holds {found} whole ones; the rest are missing."


def is_whole(page: Any) -> bool:
    end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=math.inf)
    return bool(end <= page.parent.filehandle.size)


def is_cut(tiff: tifffile.TiffFile) -> bool:
    """Formats that place each plane by their metadata do not count; their missing planes read as blank."""
    if tiff.is_ome or tiff.is_lsm or tiff.is_stk or tiff.is_micromanager:
        return False
    try:
        if _next_page(tiff) or not is_whole(tiff.pages[-1]):
            return True
    except (ValueError, IndexError):
        return True
    return _claim(tiff).planes > max(len(tiff.pages), _room(tiff) if len(tiff.pages) == 1 else 0)


def salvage(tiff: tifffile.TiffFile, path: Path) -> Pixels:
    """An unfinished time point is dropped. Along other axes, the missing planes are blank."""
    page, claim = tiff.pages.first, _claim(tiff)
    check_size(path.name, page.shape, page.axes)
    found, read_plane = _whole_planes(tiff, path, claim.planes)
    if not found:
        raise ValueError(f"{path} is cut short: it holds no whole image. Copy or export it again.")
    sizes, letters = (list(claim.sizes), claim.letters) if claim.planes >= found else ([found], UNKNOWN)
    while sizes and found <= math.prod(sizes[1:]):
        sizes, letters = sizes[1:], letters[1:]
    if sizes:
        steps = found / math.prod(sizes[1:])
        sizes[0] = math.floor(steps) if letters[0] == "T" else math.ceil(steps)
    blank = np.broadcast_to(np.zeros((), page.dtype), page.shape)
    data = Pieces(tuple(sizes), lambda number: read_plane(number) if number < found else blank)
    notes = [
        missing_planes(claim.planes, found)
        if claim.planes > found
        else "The file is cut short; its whole planes are used."
    ]
    if math.prod(sizes) < found:
        notes.append("The last time point is incomplete, and left out.")
    return Pixels(data, from_tifffile(letters + page.axes), tuple(notes))


class _Claim(NamedTuple):
    """The axes that lead from page to page, as the first page's description gives them."""

    sizes: tuple[int, ...] = ()
    letters: str = ""

    @property
    def planes(self) -> int:
        return math.prod(self.sizes)


def _claim(tiff: tifffile.TiffFile) -> _Claim:
    page, named = tiff.pages.first, []
    if tiff.is_imagej:
        info = tiff.imagej_metadata or {}
        named = [
            (int(info.get(key, 1)), axis) for axis, key in zip("TZC", ("frames", "slices", "channels"), strict=True)
        ]
        if page.samplesperpixel > 1 and named[2][0] == page.samplesperpixel:  # the colours are counted as channels
            del named[2]
        elif math.prod(size for size, _ in named) == 1:
            named = [(int(info.get("images", 1)), UNKNOWN)]
    elif page.description.startswith("{"):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            info = json.loads(page.description)
            named = list(zip(map(int, info["shape"]), info.get("axes") or UNKNOWN * len(info["shape"]), strict=True))
            while named and math.prod(size for size, _ in named) * page.size > math.prod(info["shape"]):
                named.pop()
    named = [(size, letter) for size, letter in named if size > 1]
    return _Claim(tuple(size for size, _ in named), "".join(letter for _, letter in named))


def _whole_planes(tiff: tifffile.TiffFile, path: Path, claimed: int) -> tuple[int, Callable[[int], Any]]:
    """How many there are, and how to open one."""
    first, pages = tiff.pages.first, []
    with contextlib.suppress(ValueError, IndexError):
        for page in tiff.pages:
            if not is_whole(page) or page.shape != first.shape:
                break
            pages.append(page)
    if not first.is_final:
        return len(pages), lambda number: pages[number].asarray()

    # Many writers list their pages after all the pixels, so a cut leaves one page to be seen.
    start, dtype = first.dataoffsets[0], np.dtype(first.dtype).newbyteorder(tiff.byteorder)
    listed_at = tiff.pages[1].offset if len(pages) > 1 else _next_page(tiff)
    in_a_row = min(_room(tiff), max((listed_at - start) // first.nbytes, 1) if listed_at else claimed)
    if in_a_row > len(pages):
        return in_a_row, lambda number: RawFile(path, start + number * first.nbytes, first.shape, dtype)
    return len(pages), lambda number: RawFile(path, pages[number].dataoffsets[0], first.shape, dtype)


def _room(tiff: tifffile.TiffFile) -> int:
    """How many uncompressed planes fit between the start of the first and the end of the file."""
    page = tiff.pages.first
    return int((tiff.filehandle.size - page.dataoffsets[0]) // page.nbytes) if page.is_final else 0


def _next_page(tiff: tifffile.TiffFile) -> int:
    """Where the last page that can be found says that another one is; 0 if it says so of none."""
    if (position := tiff.pages.next_page_offset) is None:
        return 0
    tiff.filehandle.seek(position)
    return int.from_bytes(tiff.filehandle.read(tiff.tiff.offsetsize), "little" if tiff.byteorder == "<" else "big")
