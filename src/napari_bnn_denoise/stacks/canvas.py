"""Where a run's four images take shape: in memory, or on disk where a later run can resume them."""

import json
import math
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .files import require_room
from .stack import Region, Stack

TILE, COLOUR_TILE = 1024, 640
MAX_IN_MEMORY = 2**29  # pixels
PIXEL_BYTES = 16  # in the four images together
MODEL = "model.safetensors"


class Images(NamedTuple):
    denoised: Stack
    uncertainty: Stack
    mc_variance: Stack
    noise_variance: Stack


class Canvas:
    """With a `folder`, finished tiles are kept there, and kept again if `identity` is the same."""

    def __init__(self, source: Stack, folder: Path | None = None, identity: str | None = None) -> None:
        self.tiles = source.tiles(TILE if source.colours == 1 else COLOUR_TILE)
        self.folder, self.model_path = folder, folder and folder / MODEL
        self._counts: dict[str, dict[str, int]] = {}
        pixels = math.prod(source.shape)
        if folder:
            arrays = self._open(source, folder, identity)
        elif pixels > MAX_IN_MEMORY:
            raise ValueError(
                f"The results for {source.name} would take {PIXEL_BYTES * pixels / 1e9:.0f} GB of memory. "
                "Pass out=FOLDER to stream them to disk."
            )
        else:
            arrays = [np.empty(source.shape, np.float32) for _ in Images._fields]
        self.images = Images(*map(source.holding, arrays))

    @staticmethod
    def holds(folder: Path, identity: str | None) -> bool:
        """Whether a folder has the learnt model of this very run, and so perhaps some of its tiles."""
        return (folder / MODEL).exists() and (folder / "identity.txt").read_text() == identity

    @property
    def done(self) -> int:
        return len(self._counts)

    def counts(self, region: Region) -> dict[str, int]:
        """What was written with a region; empty if it is still to do."""
        return self._counts.get(_name(region), {})

    def write(self, region: Region, images: np.ndarray, counts: dict[str, int]) -> None:
        for image, values in zip(self.images, images, strict=True):
            image.write(region, values)
        self._counts[_name(region)] = counts
        if self.folder:
            with (self.folder / "done.jsonl").open("a") as log:
                log.write("\n" + json.dumps([_name(region), counts]) + ";")

    def discard(self) -> None:
        if self.folder:
            _clear(self.folder)

    def _open(self, source: Stack, folder: Path, identity: str | None) -> list[object]:
        import zarr

        if self.holds(folder, identity):
            whole_lines = (line[:-1] for line in (folder / "done.jsonl").read_text().splitlines() if line.endswith(";"))
            self._counts = dict(map(json.loads, whole_lines))
        else:
            _clear(folder)
            require_room(folder, PIXEL_BYTES * math.prod(source.shape))
            (folder / "identity.txt").write_text(identity or "")
            (folder / "done.jsonl").touch()
        rows, columns = self.tiles[0]
        sides = {"Y": rows.stop, "X": columns.stop, "S": source.colours}
        chunks = tuple(sides.get(axis, 1) for axis in source.axes)
        return [
            zarr.open_array(
                folder / name, mode="a", shape=source.shape, chunks=chunks, dtype="f4", zarr_format=2, compressor=None
            )
            for name in Images._fields
        ]


def _clear(folder: Path) -> None:
    """The model goes first, so that what an interruption leaves is never resumed."""
    (folder / MODEL).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def _name(region: Region) -> str:
    return f"{sorted(region.place.items())} {region.rows.start} {region.columns.start}"
