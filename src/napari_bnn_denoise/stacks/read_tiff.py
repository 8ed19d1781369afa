"""TIFF files as lazy stacks."""

import math
import re
import threading
import weakref
from pathlib import Path
from typing import Any

import tifffile

from .axes import UNKNOWN, from_tifffile, guess_axes
from .cut_tiff import Pixels, is_cut, is_whole, missing_planes, no_whole_image, salvage
from .lazy import Part, Pieces, RawFile
from .stack import MAX_PLANES, Stack, check_size
from .tiff_metadata import count_ome_planes, read_calibration

LARGEST_WHOLE_PAGE = 2**24  # bytes; of a larger page, only the strips or tiles that are needed get decoded
LARGEST_CHUNK = 2**31


class TiffImages:
    """The images of one TIFF. The file is parsed once, and stays open while any of them needs it."""

    def __init__(self, path: Path) -> None:
        self._path, self._tiff = path.resolve(), _open(path)
        weakref.finalize(self, self._tiff.close)
        try:
            planes = count_ome_planes(self._tiff.ome_metadata or "")
            # tifffile makes a list of all the planes that are claimed.
            self._groups = [] if planes > MAX_PLANES or is_cut(self._tiff) else _groups(self._tiff)
        except Exception as error:
            raise ValueError(f"{path} is damaged or cut short ({error}). Export or copy it again.") from error
        if planes > MAX_PLANES:
            raise ValueError(f"{path} claims {planes:,} planes, past the limits of {MAX_PLANES:,}. Check its header.")

    def __len__(self) -> int:
        return len(self._groups) or 1

    def __getitem__(self, series: int) -> Stack:
        return self.with_letters(series)[0]

    def with_letters(self, series: int) -> tuple[Stack, str]:
        """Also gives the axes as the file names them, with Q for those that were guessed."""
        tiff, path = self._tiff, self._path
        if self._groups:
            number, parts = self._groups[series]
            data, letters, notes = _read(tiff, path, parts)
            page, files = parts[0].keyframe, {path} | _files(parts[0])
            if (tiff.is_ome or ".ome." in path.name.lower()) and parts[0].kind in ("generic", "uniform"):
                notes += ("The OME metadata are missing or damaged, so check the axes.",)
        else:
            (data, letters, notes), number, page, files = salvage(tiff, path), 0, tiff.pages.first, {path}
        if not isinstance(data, RawFile):
            weakref.finalize(data, len, self)  # the call does nothing, but holds on to its argument
        axes = guess_axes(data.shape, letters)
        calibration = read_calibration(tiff, number, page, data.shape[axes.index("C")] if "C" in axes else 1)
        return Stack(data, axes, path.name, calibration, notes, tuple(sorted(files)), UNKNOWN in letters), letters

    @property
    def files(self) -> set[Path]:
        """An OME data set may span many."""
        return {self._path}.union(*(_files(parts[0]) for _, parts in self._groups))


def _files(series: Any) -> set[Path]:
    """Where the pixels are. tifffile's `parent` of a series is only the file that was opened."""
    pages = series if series.kind in ("ome", "mmstack", "ndtiff") else [series.keyframe]
    return {Path(name).resolve() for name in {page.parent.filehandle.path for page in pages if page is not None}}


def _open(path: Path) -> tifffile.TiffFile:
    try:
        tiff = tifffile.TiffFile(path)
        if tiff.is_scanimage and tiff.filehandle.size < 2**31 and not tiff.is_bigtiff:
            # tifffile infers these files' pages from their spacing, and can miss the last one.
            tiff.close()
            tiff = tifffile.TiffFile(path, is_scanimage=False)
            tiff.is_scanimage = True  # type: ignore[attr-defined]
    except OSError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is not a TIFF file, or is cut short. Export or copy it again as a TIFF.") from error
    tiff.filehandle.set_lock(True)
    return tiff


def _unravelled(series: Any) -> Any:
    """ScanImage before 2016 interleaves channels and says so only in its description, which tifffile does not read."""
    page = series.keyframe
    count = re.search(r"numberOfChannelsSave\s*=\s*(\d+)", page.description)
    listed = re.search(r"channels?Save\s*=\s*\[([\d;, ]+)\]", page.description)
    channels = int(count[1]) if count else len(re.findall(r"\d+", listed[1])) if listed else 1
    if "C" not in series.axes and 1 < channels <= len(series):
        steps = len(series) // channels
        pages = list(series)[: steps * channels]
        return tifffile.TiffPageSeries(pages, (steps, channels, *page.shape), page.dtype, "IC" + page.axes)
    return series


def _groups(tiff: tifffile.TiffFile) -> list[tuple[int, list[Any]]]:
    """The file's images, each as its number in the file and tifffile's series. A stack saved page by page is one."""
    found = [_unravelled(series) if series.kind == "scanimage" else series for series in tiff.series]
    kept = {number: series for number, series in enumerate(found) if number == 0 or not series.keyframe.is_reduced}
    if found[0].kind == "shaped" and len({(series.kind, series.shape, series.dtype) for series in found}) == 1:
        return [(0, list(kept.values()))]
    return [(number, [series]) for number, series in kept.items()]


def _read(tiff: tifffile.TiffFile, path: Path, parts: list[Any]) -> Pixels:
    series = parts[0]
    letters = from_tifffile(series.axes, {"P": "R"} if tiff.is_lsm else None)
    if len(series.shape) < 2:
        raise ValueError(f"{path} holds a list of numbers, not an image. Give a file with rows and columns.")
    if not {"Y", "X"} <= set(letters):
        letters = guess_axes(series.shape)
    check_size(path.name, series.shape, letters)
    if math.prod(series.keyframe.chunks) * series.dtype.itemsize > LARGEST_CHUNK and not series.keyframe.is_contiguous:
        raise ValueError(f"{path} is compressed in pieces of over 2 GB. Save it tiled or uncompressed.")
    if len(parts) > 1:
        return Pixels(Pieces((len(parts),), lambda index: _pixels(parts[index])[0]), UNKNOWN + letters, ())
    data, claimed, found = _pixels(series)
    return Pixels(data, letters, (missing_planes(claimed, found),) * (found < claimed))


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
        whole = [number for number, each in enumerate(series) if each is not None and is_whole(each)]
        found, reach = len(whole), max(whole, default=-1) + 1
    length = series.shape[0] * reach // claimed
    if length <= 0:
        raise no_whole_image(holder.filehandle.path)
    shape = (length, *series.shape[1:])
    if raw:
        dtype = series.dtype.newbyteorder(holder.byteorder)
        return RawFile(Path(holder.filehandle.path), series.dataoffset, shape, dtype), claimed, found
    data = _Decoded(series)
    return (data if reach == claimed else Part(data, tuple(map(range, shape)))), claimed, found


class _Decoded:
    """Compressed or scattered pages, decoded on demand."""

    def __init__(self, series: Any) -> None:
        import zarr

        store = series.aszarr(level=0, chunkmode="page" if series.keyframe.nbytes <= LARGEST_WHOLE_PAGE else "strile")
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
