"""What a run returns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .analysis.measure import measure_regions
from .analysis.report import Report
from .model.model import Model
from .stacks.canvas import Images
from .stacks.destination import Destination
from .stacks.lazy import as_dask
from .stacks.stack import Stack


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Four float32 images with the input's shape and axis order, a report and the learnt model.

    The images are NumPy arrays, or dask arrays if they were streamed to disk.
    """

    source: Stack
    images: Images
    report: Report
    model: Model

    @property
    def denoised(self) -> Any:
        """The posterior mean."""
        return self._array(self.images.denoised)

    @property
    def uncertainty(self) -> Any:
        """The standard deviation of the error of `denoised`."""
        return self._array(self.images.uncertainty)

    @property
    def mc_variance(self) -> Any:
        """The variance among the Monte Carlo passes; alone it is far too small for an error bar."""
        return self._array(self.images.mc_variance)

    @property
    def noise_variance(self) -> Any:
        """The variance of the input's noise, σ²."""
        return self._array(self.images.noise_variance)

    def measure(self, labels: Any) -> dict[str, np.ndarray]:
        """Each region's mean and sum with standard errors, as columns for pandas or napari.

        `labels` holds whole numbers, with 0 for background. It has the shape of one plane, of the
        image, or of the image without its channels or its time axis. There is a row for each region,
        time point, channel and position; a region with depth is one row.
        """
        return measure_regions(self.source, self.images, self.report, labels)

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        images: Sequence[str] = ("denoised", "uncertainty", "noise_variance"),
        file_format: str = "tiff",
        keep_dtype: bool = False,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write `NAME_denoised.tif` and so on, and `NAME_report.json`. Returns their paths.

        `file_format` is "tiff" or "zarr". With `keep_dtype`, the denoised image is rounded and
        clipped to the input's dtype. Earlier results are replaced only with `overwrite`.
        """
        own = frozenset(file for image in self.images for file in image.files)
        destination = Destination(
            Path(folder), self.source.name, tuple(images), file_format, keep_dtype, overwrite, own
        )
        with destination.locked():
            destination.check(self.source)
            return destination.write(self.source, self.images, self.report.to_json())

    def __repr__(self) -> str:
        return f"<Result {self.source.name!r} {self.source.axes} {self.source.shape}: {self.report.verdict}>"

    def _array(self, image: Stack) -> Any:
        return image.data if isinstance(image.data, np.ndarray) else as_dask(image.data, image.axes)
