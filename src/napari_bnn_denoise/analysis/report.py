"""The report of a run, in a microscopist's words and as JSON."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..model.model import Model
from ..settings import Settings
from ..stacks.canvas import Images
from ..stacks.files import whole_file
from ..stacks.stack import Stack
from .findings import Findings

FORMAT_VERSION = 1
MOST_PRINTED = 8
PICTURE = 512


@dataclass(frozen=True, repr=False)
class Report:
    """Print it, `save` it as JSON or `draw` it as one page."""

    name: str
    files: tuple[str, ...]
    axes: str
    shape: tuple[int, ...]
    channels: tuple[Findings, ...]
    clipped_share: float
    invalid_share: float
    padding_share: float
    hot_pixels: int
    axes_guessed: bool
    notes: tuple[str, ...]
    version: str
    settings: Settings
    steps: int  # all that the model has learnt for
    device: str
    weights_hash: str  # of the pretrained weights
    model: str  # the hash of those and the learnt weights
    seconds: float
    _picture: np.ndarray = field(compare=False)  # raw, denoised and uncertainty, for `draw`
    identity: str | None = None  # of the input files and the settings, for a run that streamed to disk

    @property
    def estimated_gain_db(self) -> float:
        gains = [channel.estimated_gain_db for channel in self.channels if channel.sigma > 0]
        return sum(gains) / max(len(gains), 1)

    @property
    def verdict(self) -> str:
        gain = self.estimated_gain_db
        if not any(channel.sigma > 0 for channel in self.channels):
            return "No noise was found, so the image is unchanged."
        if any(channel.structure_in_residual for channel in self.channels):
            return "Check the residual: it holds structure, so some detail or a pattern was removed with the noise."
        if gain < 0.5:
            return "There was little noise to remove; the raw image serves as well."
        reduced = f"Noise reduced about {10 ** (gain / 20):.1f} times ({gain:.1f} dB)"
        if self.clipped_share > 0.01:
            return f"{reduced}, but {self.clipped_share:.0%} of pixels are saturated: do not measure there."
        if any(channel.binning > 1 for channel in self.channels):
            return f"{reduced}. It was smooth, as after enlarging: check in the residual that it is not the specimen."
        return f"{reduced}, with no sign of lost structure."

    @property
    def methods(self) -> str:
        """A sentence for a paper."""
        if self.settings.preset == "paper" and self.steps:
            how = f"a Bayesian U-Net trained from random weights for {self.steps} self-supervised steps"
        else:
            how = f"a variational denoising network pretrained on drawn scenes (weights {self.weights_hash})"
            if any(channel.colour_camera for channel in self.channels):
                how += ", with a second network for colour cameras"
            if any(channel.binning > 1 for channel in self.channels):
                how += ", on binned pixels"
            if any(channel.trust for channel in self.channels):
                how += f" and adapted for {self.steps} self-supervised Bayesian steps"
            if any(channel.similar_patches for channel in self.channels):
                how += ", blended with a filter over similar patches"
        if self.settings.estimator != "bayesian":
            how = how.replace("Bayesian", self.settings.estimator.upper())
        return (
            f"Images were denoised with napari-bnn-denoise {self.version} (preset {self.settings.preset}, "
            f"seed {self.settings.seed}, model {self.model}), using {how}."
        )

    def to_dict(self) -> dict[str, Any]:
        facts = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        summary = {"verdict": self.verdict, "estimated_gain_db": self.estimated_gain_db, "methods": self.methods}
        nested = {"settings": asdict(self.settings), "channels": [asdict(channel) for channel in self.channels]}
        return {"format_version": FORMAT_VERSION} | summary | facts | nested

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        with whole_file(Path(path)) as partial:
            partial.write_text(self.to_json(), encoding="utf-8")

    def draw(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib figure of input, result, residual, uncertainty and noise; saved if given a path."""
        from .figure import draw_page

        figure = draw_page(self, *self._picture)
        if path is not None:
            with whole_file(Path(path)) as partial:
                figure.savefig(partial, format=Path(path).suffix[1:] or "png")
        return figure

    def __str__(self) -> str:
        lines = [
            f"{self.name} ({'axes guessed as ' * self.axes_guessed}{self.axes}, {' × '.join(map(str, self.shape))})",
            self.verdict,
        ]
        for channel in self.channels[:MOST_PRINTED]:
            lines += [
                "",
                *([f"For {channel.name}:"] if len(self.channels) > 1 else []),
                *_describe(channel),
            ]
        if len(self.channels) > MOST_PRINTED:
            lines.append(f"… and {len(self.channels) - MOST_PRINTED} more in the JSON.")
        pixels = (
            f"Pixels: {self.clipped_share:.2%} clipped, {self.invalid_share:.2%} invalid, "
            f"{self.padding_share:.2%} padding, {self.hot_pixels} hot or dead"
        )
        return "\n".join(
            [*lines, "", pixels, *self.notes, f"Took {self.seconds:.1f} s on {self.device}.", self.methods]
        )

    __repr__ = __str__


def _describe(channel: Findings) -> list[str]:
    if channel.sigma == 0:
        return ["Noise: none; the channel is constant."]
    kinds = {
        "Poisson-Gaussian": "grows with brightness (Poisson-Gaussian)",
        "Gaussian": "the same everywhere (Gaussian)",
        "uneven": "varies over the image",
    }
    lines = [f"Noise: σ = {channel.sigma:.3g}, {kinds[channel.noise_kind]}"]
    if channel.gain is not None:
        lines.append(
            f"Variance = {channel.gain:.3g} × brightness {channel.intercept:+.3g}; the slope is the camera's gain"
        )
    lines.append(
        f"Correlation between neighbours: {channel.correlation_x:.2f} along x, {channel.correlation_y:.2f} along y"
    )
    if channel.binning > 1:
        lines.append(f"The noise is smooth, so all this is for bins of {channel.binning} × {channel.binning} pixels")
    if channel.row_stripes or channel.column_stripes:
        lines.append(f"Stripes removed: {channel.row_stripes:.3g} in rows, {channel.column_stripes:.3g} in columns")
    if channel.colour_camera:
        lines.append("The noise is a colour camera's, so the pretrained networks were used without learning")
    if channel.context:
        lines.append(f"Neighbouring planes used along {' and '.join(channel.context)}")
    residual = "structure is left in the residual" if channel.structure_in_residual else "the residual looks like noise"
    return [
        *lines,
        f"Result: typical error {channel.uncertainty:.3g}, about {channel.estimated_gain_db:.1f} dB better; {residual}",
    ]


def make_report(
    source: Stack,
    images: Images,
    settings: Settings,
    model: Model,
    device: str,
    channels: list[Findings],
    counts: Mapping[str, int],
    seconds: float,
) -> Report:
    pixels = math.prod(source.shape)
    region = source.around({axis: source.sizes.get(axis, 0) // 2 for axis in "TZ"}, PICTURE)
    return Report(
        name=source.name,
        files=tuple(map(str, source.files)),
        axes=source.axes,
        shape=source.shape,
        channels=tuple(channels),
        clipped_share=counts["clipped"] / pixels,
        invalid_share=counts["invalid"] / pixels,
        padding_share=counts["padding"] / pixels,
        hot_pixels=counts["hot"],
        axes_guessed=source.guessed,
        notes=source.notes,
        version=__version__,
        settings=settings,
        steps=model.steps,
        device=device,
        weights_hash=model.pretrained_name,
        model=model.name,
        seconds=seconds,
        _picture=np.array([image.read(region)[0] for image in (source, images.denoised, images.uncertainty)]),
    )
