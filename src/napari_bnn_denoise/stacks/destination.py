"""The files of one result: their names, the checks before any work, and writing them."""

import contextlib
import math
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import filelock
import numpy as np

from .canvas import Images
from .files import partial_prefix, require_room, whole_file
from .lazy import Reordered
from .opening import open_stack
from .stack import Stack
from .writing import file_axes, write_tiff, write_zarr, zarr_axes

SUFFIXES = {"tiff": ".tif", "zarr": ".ome.zarr"}


@dataclass(frozen=True)
class Destination:
    folder: Path
    name: str
    images: tuple[str, ...] = Images._fields
    file_format: str = "tiff"
    keep_dtype: bool = False
    overwrite: bool = False
    other_inputs: frozenset[Path] = frozenset()

    def __post_init__(self) -> None:
        if self.file_format not in SUFFIXES or not set(self.images) <= set(Images._fields):
            raise ValueError(
                f"Choose a file format from {', '.join(SUFFIXES)} and images from {', '.join(Images._fields)}."
            )
        object.__setattr__(self, "folder", self.folder.expanduser())
        # A layer's name may hold anything, and must not lead out of the folder.
        object.__setattr__(
            self, "name", re.sub(r'[<>:"/\\|?*\x00-\x1f]' if os.name == "nt" else r"[/\x00]|^\.", "_", self.name)
        )

    def path(self, image: str) -> Path:
        return self.folder / f"{self.name}_{image}{SUFFIXES[self.file_format]}"

    @property
    def report(self) -> Path:
        return self.folder / f"{self.name}_report.json"

    @property
    def paths(self) -> list[Path]:
        return [*map(self.path, self.images), self.report]

    @property
    def workspace(self) -> Path:
        return self.folder / f".{self.name}.unfinished"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs away from these files, and clear what a killed one left half written."""
        require_room(self.folder, 0)
        lock = filelock.FileLock(self.folder / f".{self.name}.lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise OSError(f"Another run is writing {self.report}. Wait for it, or choose another folder.") from error
        try:
            for path in self.paths:
                for stale in self.folder.glob(f"{partial_prefix(path)}*"):
                    shutil.rmtree(stale)
            yield
        finally:
            lock.release()
            with contextlib.suppress(OSError):
                Path(lock.lock_file).unlink()

    def check(self, source: Stack, working_bytes: int = 0) -> None:
        """`working_bytes` for each pixel are needed on the way, beside the files themselves."""
        if self.file_format == "zarr":
            zarr_axes(source)
        for path in self.paths:
            if self._is_input(path, source):
                raise FileExistsError(
                    f"{path} is an input, or holds the result that is being saved. Choose another folder."
                )
            if path.exists() and not self.overwrite:
                raise FileExistsError(f"{path} exists already. Choose another folder, or ask to overwrite it.")
        require_room(self.folder, (4 * len(self.images) + working_bytes) * math.prod(source.shape))

    def write(self, source: Stack, images: Images, report: str) -> list[Path]:
        """Nothing is replaced until all is written. The report comes last, and so vouches for the rest."""
        write_image = write_zarr if self.file_format == "zarr" else write_tiff
        with contextlib.ExitStack() as files:
            files.enter_context(whole_file(self.report)).write_text(report, encoding="utf-8")
            for name in self.images:
                integers = self.keep_dtype and name == "denoised" and source.dtype.kind != "f"
                dtype = source.dtype.newbyteorder("=") if integers else np.dtype("f4")
                write_image(getattr(images, name), files.enter_context(whole_file(self.path(name))), dtype)
            if self.overwrite and self.report.exists() and self.report.read_text("utf-8", "replace") != report:
                self._clear_earlier_result(source)
        return self.paths

    def _clear_earlier_result(self, source: Stack) -> None:
        """Its other files would pass for parts of the new one."""
        every = {replace(self, file_format=kind).path(name) for kind in SUFFIXES for name in Images._fields}
        for path in (self.report, self.report.with_suffix(".png"), *(every - set(self.paths))):
            if path.exists() and not self._is_input(path, source):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _is_input(self, path: Path, source: Stack) -> bool:
        return path.resolve() in source.files or path.resolve() in self.other_inputs

    def reopen(self, source: Stack) -> Images:
        """The written TIFFs as lazy arrays with the source's axis order."""
        stored = (open_stack(self.path(name)) for name in Images._fields)
        return Images(
            *(
                replace(source.holding(Reordered(image.data, file_axes(source), source.sizes)), files=image.files)
                for image in stored
            )
        )
