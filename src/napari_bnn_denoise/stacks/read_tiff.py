"""TIFF files as lazy stacks, mending what their headers get wrong."""

import math
import re
import threading
import weakref
from pathlib import Path
from typing import Any

import tifffile

from .axes import LETTERS, UNKNOWN, guess_axes
from .lazy import Part, Pieces, RawFile
from .stack import Stack
from .tiff_metadata import read_calibration

SMALL = 2**24  # bytes; pages up to this size are decoded whole
LARGEST_CHUNK = 2**31
MEANINGS = {"M": "R", "E": "C", "H": "C"}  # of tifffile's letters: mosaic tile, wavelength, lifetime


class TiffImages:
    """The images of one TIFF. The file is parsed once, and stays open while any of them needs it."""

    def __init__(self, path: Path) -> None:
        self._path, self._tiff = path.resolve(), _open(path)
        weakref.finalize(self, self._tiff.close)
        self._groups = _groups(self._tiff)

    def __len__(self) -> int:
        return len(self._groups)

    def __getitem__(self, series: int) -> Stack:
        stack = _read(self._tiff, self._path, self._groups[series])
        if not isinstance(stack.data, RawFile):
            weakref.finalize(stack.data, len, self)  # the call does nothing, but holds on to its argument
        return stack

    @property
    def files(self) -> set[Path]:
        """An OME data set may span many."""
        return {self._path}.union(*map(_files, self._tiff.series))


def _files(series: Any) -> set[Path]:
    """Where the pixels are. tifffile's `parent` of a series is only the file that was opened."""
    pages = series if series.kind in ("ome", "mmstack", "ndtiff") else [series.keyframe]
    return {Path(name).resolve() for name in {page.parent.filehandle.path for page in pages if page is not None}}


def _open(path: Path) -> tifffile.TiffFile:
    try:
        tiff = tifffile.TiffFile(path)
    except OSError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is not a TIFF file, or is cut short. Export or copy it again as a TIFF.") from error
    try:
        if tiff.is_shaped and len(tiff.pages) > 1 and _ends_early(tiff):
            # The shape that it promises would hide its whole pages.
            tiff.close()
            tiff = tifffile.TiffFile(path, is_shaped=False)
        elif tiff.is_scanimage and tiff.filehandle.size < 2**31 and not tiff.is_bigtiff:
            # tifffile infers these files' pages from their spacing, and can miss the last one.
            tiff.close()
            tiff = tifffile.TiffFile(path, is_scanimage=False)
            tiff.is_scanimage = True  # type: ignore[attr-defined]
        if not tiff.series:
            raise ValueError("it has no image")
    except Exception as error:
        tiff.close()
        raise ValueError(f"{path} is damaged or cut short ({error}). Export or copy it again.") from error
    if tiff.series[0].kind == "scanimage":
        _unravel_scanimage(tiff)
    tiff.filehandle.set_lock(True)
    return tiff


def _unravel_scanimage(tiff: tifffile.TiffFile) -> None:
    """ScanImage before 2016 interleaves channels and says so only in its description, which tifffile does not read."""
    series, page = tiff.series[0], tiff.pages.first
    count = re.search(r"numberOfChannelsSave\s*=\s*(\d+)", page.description)
    listed = re.search(r"channels?Save\s*=\s*\[([\d;, ]+)\]", page.description)
    channels = int(count[1]) if count else len(re.findall(r"\d+", listed[1])) if listed else 1
    if "C" not in series.axes and 1 < channels <= len(series):
        steps = len(series) // channels
        pages = list(series)[: steps * channels]
        tiff.series[0] = tifffile.TiffPageSeries(pages, (steps, channels, *page.shape), page.dtype, "IC" + page.axes)


def _groups(tiff: tifffile.TiffFile) -> list[list[int]]:
    """The file's images, each as a list of tifffile's series. A stack saved page by page is one."""
    numbers = [number for number, series in enumerate(tiff.series) if number == 0 or not series.keyframe.is_reduced]
    kinds = {(series.kind, series.shape, series.dtype) for series in tiff.series}
    if len(kinds) == 1 and tiff.series[0].kind == "shaped":
        return [numbers]
    return [[number] for number in numbers]


def _read(tiff: tifffile.TiffFile, path: Path, numbers: list[int]) -> Stack:
    series = tiff.series[numbers[0]]
    meanings = MEANINGS | ({"P": "R"} if tiff.is_lsm else {})
    letters = "".join(letter if letter in LETTERS else meanings.get(letter, UNKNOWN) for letter in series.axes)
    letters = "".join(letter if letters.index(letter) == index else UNKNOWN for index, letter in enumerate(letters))
    if len(series.shape) < 2:
        raise ValueError(f"{path} holds a list of numbers, not an image. Give a file with rows and columns.")
    if not {"Y", "X"} <= set(letters):
        letters = guess_axes(series.shape)
    Stack(series, guess_axes(series.shape, letters), path.name)  # checks the limits
    if math.prod(series.keyframe.chunks) * series.dtype.itemsize > LARGEST_CHUNK and not series.keyframe.is_contiguous:
        raise ValueError(f"{path} is compressed in pieces of over 2 GB. Save it tiled or uncompressed.")

    if len(numbers) > 1:
        whole = [number for number in numbers if len(_whole_pages(tiff.series[number])) == len(series.pages)]
        data: Any = Pieces((len(whole) or 1,), lambda index: _pixels(tiff.series[numbers[index]])[0])
        letters, claimed, found = UNKNOWN + letters, len(numbers), len(whole)
    else:
        data, claimed, found = _pixels(series)
        if tiff.is_imagej and series.kind != "imagej":
            data, letters, claimed, found = _rescue_imagej(tiff, path, data, letters)
    notes = []
    if found < claimed:
        notes.append(f"The file claims {claimed} planes but holds {found} whole ones; the rest are missing.")
    elif _ends_early(tiff):
        notes.append("The file is cut short; only its whole planes are used.")
    axes = guess_axes(data.shape, letters)
    calibration = read_calibration(tiff, numbers[0], data.shape[axes.index("C")] if "C" in axes else 1)
    files = tuple(sorted({path.resolve()} | _files(series)))
    return Stack(data, axes, path.name, calibration, tuple(notes), files, guessed=UNKNOWN in letters)


def _pixels(series: Any) -> tuple[Any, int, int]:
    """The steps along the first axis up to the last whole one, with the counts of planes claimed and found.

    Planes that were dropped before that read as zeros, which count as padding.
    """
    page, holder = series.keyframe, series.keyframe.parent
    claimed = series.size // page.size
    raw = series.dataoffset is not None and page.is_final and series.transform is None and len(_files(series)) == 1
    if raw:
        found = reach = min((holder.filehandle.size - series.dataoffset) // page.nbytes, claimed)
    else:
        whole = _whole_pages(series)
        found, reach = len(whole), max(whole, default=-1) + 1
    length = series.shape[0] * reach // claimed
    if length <= 0:
        raise ValueError(f"{holder.filehandle.path} is cut short: it holds no whole image. Copy or export it again.")
    shape = (length, *series.shape[1:])
    if raw:
        dtype = series.dtype.newbyteorder(holder.byteorder)
        return RawFile(Path(holder.filehandle.path), series.dataoffset, shape, dtype), claimed, found
    data = _Decoded(series)
    return (data if reach == claimed else Part(data, tuple(map(range, shape)))), claimed, found


def _whole_pages(series: tifffile.TiffPageSeries) -> list[int]:
    """The numbers of the pages that lie wholly within their files."""

    def end(page: Any) -> int:
        return max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)

    pages = enumerate(series)
    return [number for number, page in pages if page is not None and end(page) <= page.parent.filehandle.size]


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
        self._array, self._lock = zarr.open_array(store, mode="r"), threading.Lock()
        self._path = series.parent.filehandle.path
        self.shape, self.dtype = series.shape, series.dtype

    def __getitem__(self, key: Any) -> Any:
        try:
            with self._lock:
                return self._array[key]
        except (RuntimeError, ValueError) as error:
            raise ValueError(
                f"{self._path} is damaged: a plane cannot be decoded ({error}). Export or copy it again."
            ) from error
