"""TIFF files as lazy stacks, mending what their headers get wrong."""

import math
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from .axes import UNKNOWN, guess_axes
from .lazy import Part, Pieces, RawFile
from .stack import Stack
from .tiff_metadata import read_calibration

SMALL = 2**24  # bytes; pages up to this size are decoded whole
LARGEST_CHUNK = 2**31


def count_series(path: Path) -> int:
    with _open(path) as tiff:
        return len(_groups(tiff))


def read_tiff(path: Path, series: int) -> Stack:
    tiff = _open(path)
    try:
        stack = _read(tiff, path, _groups(tiff)[series])
    except BaseException:
        tiff.close()
        raise
    if isinstance(stack.data, RawFile | np.ndarray):
        tiff.close()
    else:
        weakref.finalize(stack.data, tiff.close)
    return stack


def _open(path: Path) -> tifffile.TiffFile:
    try:
        tiff = tifffile.TiffFile(path)
    except OSError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is not a TIFF file, or is cut short. Export or copy it again as a TIFF.") from error
    try:
        if (
            tiff.is_shaped and len(tiff.pages) > 1 and _ends_early(tiff)
        ):  # its promised shape would hide the whole pages
            tiff.close()
            tiff = tifffile.TiffFile(path, is_shaped=False)
        if not tiff.series:
            raise ValueError("it has no image")
    except Exception as error:
        tiff.close()
        raise ValueError(f"{path} is damaged or cut short ({error}). Export or copy it again.") from error
    tiff.filehandle.set_lock(True)
    return tiff


def _groups(tiff: tifffile.TiffFile) -> list[list[int]]:
    """The file's images, each as a list of tifffile's series. A stack saved page by page is one."""
    numbers = [number for number, series in enumerate(tiff.series) if number == 0 or not series.keyframe.is_reduced]
    kinds = {(series.kind, series.shape, series.dtype) for series in tiff.series}
    if len(kinds) == 1 and tiff.series[0].kind == "shaped":
        return [numbers]
    return [[number] for number in numbers]


def _read(tiff: tifffile.TiffFile, path: Path, numbers: list[int]) -> Stack:
    series = tiff.series[numbers[0]]
    letters = "".join(
        letter if letter in "TZCYXSR" else "R" if letter == "M" else "C" if letter in "EH" else UNKNOWN
        for letter in series.axes
    )
    letters = "".join(letter if letters.index(letter) == index else UNKNOWN for index, letter in enumerate(letters))
    if len(series.shape) < 2:
        raise ValueError(f"{path} holds a list of numbers, not an image. Give a file with rows and columns.")
    if not {"Y", "X"} <= set(letters):
        letters = guess_axes(series.shape)
    Stack(_Promise(series.shape, series.dtype), guess_axes(series.shape, letters), path.name)  # checks the limits
    if math.prod(series.keyframe.chunks) * series.dtype.itemsize > LARGEST_CHUNK and not series.keyframe.is_contiguous:
        raise ValueError(f"{path} is compressed in pieces of over 2 GB. Save it tiled or uncompressed.")

    if len(numbers) > 1:
        whole = [number for number in numbers if _whole_pages(tiff.series[number]) == len(tiff.series[number].pages)]
        data: Any = Pieces((len(whole) or 1,), lambda index: _pixels(tiff.series[numbers[index]])[0])
        letters, claimed, found = UNKNOWN + letters, len(numbers), len(whole)
    else:
        data, claimed, found = _pixels(series)
        if tiff.is_imagej and series.kind != "imagej":
            data, letters, claimed, found = _rescue_imagej(tiff, path, data, letters)
    notes = (
        [f"The file claims {claimed} planes but holds {found} whole ones; the rest are left out."]
        if found < claimed
        else []
    )
    if found == claimed and _ends_early(tiff):
        notes.append("The file is cut short; only its whole planes are used.")
    axes = guess_axes(data.shape, letters)
    if UNKNOWN in letters:
        notes.append(f"The file does not name all its axes; they were taken to be {axes}.")
    channels = data.shape[axes.index("C")] if "C" in axes else 1
    files = {path} | {Path(page.parent.filehandle.path) for page in series if page} if series.is_multifile else {path}
    return Stack(
        data,
        axes,
        path.name,
        read_calibration(tiff, numbers[0], channels),
        tuple(notes),
        tuple(sorted({file.resolve() for file in files})),
    )


class _Promise:
    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.shape, self.dtype = shape, dtype


def _pixels(series: Any) -> tuple[Any, int, int]:
    """The whole steps along the first axis, with the counts of planes claimed and found."""
    page, handle = series.keyframe, series.parent.filehandle
    claimed = series.size // page.size
    raw = series.dataoffset is not None and page.is_final and series.transform is None
    found = min((handle.size - series.dataoffset) // page.nbytes, claimed) if raw else _whole_pages(series)
    length = series.shape[0] * found // claimed if claimed > 1 or found else 0
    if length <= 0:
        raise ValueError(f"{handle.path} is cut short: it holds no whole image. Copy or export it again.")
    shape = (length, *series.shape[1:])
    if raw:
        dtype = series.dtype.newbyteorder(series.parent.byteorder)
        return RawFile(Path(handle.path), series.dataoffset, shape, dtype), claimed, found
    data = _Decoded(series)
    return (data if found == claimed else Part(data, tuple(map(range, shape)))), claimed, found


def _whole_pages(series: tifffile.TiffPageSeries) -> int:
    """How many pages, from the first on, lie wholly within their files."""
    for number, page in enumerate(series):
        if (
            page is None
            or max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)
            > page.parent.filehandle.size
        ):
            return number
    return len(series.pages)


def _ends_early(tiff: tifffile.TiffFile) -> bool:
    """Whether the last page points to a next one that is not there."""
    position = tiff.pages.next_page_offset
    if position is None:
        return False
    tiff.filehandle.seek(position)
    return any(tiff.filehandle.read(tiff.tiff.offsetsize))


def _rescue_imagej(tiff: tifffile.TiffFile, path: Path, data: Any, letters: str) -> tuple[Any, str, int, int]:
    """ImageJ lists its pages after all their pixels, so tifffile sees one page of a cut file."""
    info, page = tiff.imagej_metadata or {}, tiff.pages.first
    claimed, found = int(info.get("images", 1)), math.prod(data.shape) // page.size
    if not page.is_final or claimed <= 1:
        return data, letters, max(claimed, found), found
    if len(tiff.pages) == 1:
        found = min((tiff.filehandle.size - page.dataoffsets[0]) // page.nbytes, claimed)
    elif not isinstance(data, RawFile):
        return data, letters, claimed, found
    sizes = {axis: int(info.get(key, 1)) for axis, key in zip("TZC", ("frames", "slices", "channels"), strict=True)}
    sizes = {axis: size for axis, size in sizes.items() if size > 1} or {UNKNOWN: claimed}
    while sizes and found < math.prod(list(sizes.values())[1:]):
        del sizes[next(iter(sizes))]
    outer, *inner = sizes
    sizes[outer] = found // math.prod(sizes[axis] for axis in inner)
    sizes = {axis: size for axis, size in sizes.items() if size > 1}
    pixels = RawFile(path, page.dataoffsets[0], (*sizes.values(), *page.shape), data.dtype.newbyteorder(tiff.byteorder))
    return pixels, "".join(sizes) + page.axes, claimed, found


class _Decoded:
    """Compressed or scattered pages, decoded on demand."""

    def __init__(self, series: Any) -> None:
        import zarr

        store = series.aszarr(level=0, chunkmode="page" if series.keyframe.nbytes <= SMALL else "strile")
        self._array, self._path, self._lock = (
            zarr.open_array(store, mode="r"),
            series.parent.filehandle.path,
            threading.Lock(),
        )
        self.shape, self.dtype = series.shape, series.dtype

    def __getitem__(self, key: Any) -> Any:
        try:
            with self._lock:
                return self._array[key]
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"{self._path} is damaged: a plane cannot be decoded ({error}). Export or copy it again."
            ) from error
