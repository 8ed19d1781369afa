"""The whole planes of a TIFF that was cut short, or whose header claims more than it holds."""

import contextlib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple, cast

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
    return f"The file claims {claimed} planes but holds {found} whole; the rest are missing."


def no_whole_image(path: object) -> ValueError:
    return ValueError(f"{path} is cut short: it holds no whole image. Copy or export it again.")


def is_whole(page: Any) -> bool:
    end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=math.inf)
    if page.dataoffsets and page.keyframe.compression == 1 and not page.keyframe.is_tiled:
        # Some writers count the last strip as a full one.
        end = min(end, max(page.dataoffsets[0] + page.keyframe.nbytes, page.dataoffsets[-1] + 1))
    return bool(end <= page.parent.filehandle.size)


def is_cut(tiff: tifffile.TiffFile) -> bool:
    """Formats that place each plane by their metadata do not count; their missing planes read as blank."""
    if tiff.is_ome or tiff.is_lsm or tiff.is_stk or tiff.is_micromanager:
        return False
    try:
        last = tiff.pages[-1]
        if not is_whole(last) or (last.offset and _page_after(tiff, last)):
            return True
    except (ValueError, IndexError):
        return True
    in_one_page = len(tiff.pages) == 1 or '"truncated"' in tiff.pages.first.description
    return _claim(tiff).planes > max(len(tiff.pages), _room(tiff) * in_one_page)


def salvage(tiff: tifffile.TiffFile, path: Path) -> Pixels:
    """An unfinished time point is dropped. Along other axes, the missing planes are blank."""
    page, claim = tiff.pages.first, _claim(tiff)
    check_size(path.name, page.shape, page.axes)
    found, read_plane = _whole_planes(tiff, path, claim.planes)
    if not found:
        raise no_whole_image(path)
    sizes, letters = list(claim.sizes), claim.letters
    if found > claim.planes:  # written one time point after another
        sizes, letters = [found, *sizes], UNKNOWN + letters
    while sizes and found <= math.prod(sizes[1:]):
        sizes, letters = sizes[1:], letters[1:]
    if sizes:
        steps = found / math.prod(sizes[1:])
        sizes[0] = math.floor(steps) if letters[0] in ("T", UNKNOWN) else math.ceil(steps)
    blank = np.broadcast_to(np.zeros((), page.dtype), page.shape)
    data = Pieces(tuple(sizes), lambda number: read_plane(number) if number < found else blank)
    notes = [
        missing_planes(claim.planes, found)
        if claim.planes > found
        else "The file is cut short; its whole planes are used."
    ]
    if math.prod(sizes) < found:
        notes.append("The last time point is incomplete, and left out.")
    if len(tiff.pages) > found + 1:
        notes.append("Images of another size or type follow in the file, and are left out.")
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
            named = [(int(info.get("images", 1)) // page.shaped[0], UNKNOWN)]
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
            if not is_whole(page) or page.hash != first.hash:
                break
            pages.append(page)
    if not first.is_final:
        return len(pages), lambda number: pages[number].asarray()

    # Many writers list their pages after all the pixels, so a cut leaves one page to be seen.
    start, dtype = first.dataoffsets[0], np.dtype(first.dtype).newbyteorder(tiff.byteorder)
    before_next = max((_page_after(tiff, first) - start) // first.nbytes, 1) if _page_after(tiff, first) else claimed
    in_a_row = min(
        _room(tiff), before_next, claimed if claimed > 1 or first.description.startswith("{") else before_next
    )
    if in_a_row > len(pages):
        return in_a_row, lambda number: RawFile(path, start + number * first.nbytes, first.shape, dtype)
    return len(pages), lambda number: RawFile(path, pages[number].dataoffsets[0], first.shape, dtype)


def _room(tiff: tifffile.TiffFile) -> int:
    """How many uncompressed planes fit between the start of the first and the end of the file."""
    page = tiff.pages.first
    return int((tiff.filehandle.size - page.dataoffsets[0]) // page.nbytes) if page.is_final else 0


def _page_after(tiff: tifffile.TiffFile, page: Any) -> int:
    """Where a page says that the next one is; 0 if it is the last."""
    form, order = tiff.tiff, cast(Literal["little", "big"], "little" if tiff.byteorder == "<" else "big")
    tiff.filehandle.seek(page.offset)
    tags = int.from_bytes(tiff.filehandle.read(form.tagnosize), order)
    tiff.filehandle.seek(page.offset + form.tagnosize + tags * form.tagsize)
    return int.from_bytes(tiff.filehandle.read(form.offsetsize), order)
