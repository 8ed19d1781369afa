"""What one channel's noise is like, and how well it was removed."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from ..sampling.sampler import Trust
from ..stacks.axes import WORDS
from ..stacks.canvas import Images
from ..stacks.halving import halved_stack
from ..survey.channel import Channel
from ..survey.noise import noise_kernel

MOST_REGIONS = 4
LEFT_OVER = 1.3  # times the residual that noise alone would leave
SPECTRAL_PEAK = 40  # times the power around it; noise reaches about 15


@dataclass(frozen=True)
class Findings:
    """Levels are in the image's units. Those of a channel without noise are 0."""

    name: str
    place: dict[str, int]
    binning: int  # the side of the bins that were denoised, and that the rest describes
    sigma: float  # root mean square of the noise
    noise_kind: str
    gain: float | None  # variance = gain · brightness + intercept, if the noise is Poisson-Gaussian
    intercept: float | None
    brightness: tuple[float, ...]  # the points behind that line
    variance: tuple[float, ...]
    ceiling: float | None  # the level of saturation, if there is one
    correlation_x: float
    correlation_y: float
    correlation: tuple[float, ...]  # at all the lags that S-Net measures
    correlation_tail: float  # the noise's variance over a wide area, in units of what those lags explain
    row_stripes: float  # standard deviation of the offsets that were removed
    column_stripes: float
    colour_camera: bool  # whether the noise was taken for that of one
    context: str  # the axes whose planes informed each other
    trust: float  # the share of what was learnt that is used
    similar_patches: float  # the share of the estimate that was rebuilt from those
    uncertainty: float  # root mean square
    estimated_gain_db: float
    structure_in_residual: bool


def describe_channel(channel: Channel, images: Images, trust: Trust, total_error: float) -> list[Findings]:
    """One entry for each colour. `total_error` turns the mean variance into the mean squared error."""
    ceilings = [float(level) if np.isfinite(level) else None for level in channel.ceiling]
    if channel.halved:
        halved = describe_channel(channel.halved, Images(*map(halved_stack, images)), trust, total_error)
        return [
            replace(found, binning=2 * found.binning, ceiling=level)
            for found, level in zip(halved, ceilings, strict=True)
        ]
    stack = channel.stack
    regions = channel.regions[:: -(-len(channel.regions) // MOST_REGIONS)]
    read = [
        [image.read(region) for image in (stack, images.denoised, images.uncertainty, images.noise_variance)]
        for region in regions
    ]
    findings = []
    for colour, (line, correlation) in enumerate(zip(channel.lines, channel.noise.correlation, strict=True)):
        noises, errors, left_over = [], [], False
        for raw, denoised, uncertainty, variance in ([item[colour] for item in group] for group in read):
            usable = (variance > 0) & (raw < channel.ceiling[colour])
            noises.append(variance[usable])
            errors.append(uncertainty[usable] ** 2)
            scaled = np.divide(raw - denoised, np.sqrt(variance), out=np.zeros_like(raw), where=usable)
            left_over |= _has_structure(scaled, usable, correlation, channel.stripes[colour])
        noise, error = (
            float(values.mean()) if values.size else 0.0 for values in map(np.concatenate, (noises, errors))
        )
        rises = bool(line.variance) and line.gain * np.ptp(line.brightness) > 0.2 * np.median(line.variance)
        photons = rises and line.misfit < 0.15
        even = not rises and noise > 0 and np.std(np.sqrt(np.concatenate(noises))) < 0.15 * noise**0.5
        place = channel.place | ({"S": colour} if stack.colours > 1 else {})
        findings.append(
            Findings(
                name=_name(place, stack.calibration.channel_names),
                place=place,
                binning=1,
                sigma=noise**0.5,
                noise_kind="none"
                if noise == 0
                else "Poisson-Gaussian"
                if photons
                else "Gaussian"
                if even
                else "uneven",
                gain=line.gain if photons else None,
                intercept=line.intercept if photons else None,
                brightness=line.brightness,
                variance=line.variance,
                ceiling=ceilings[colour],
                correlation_x=float(correlation[0]) * (noise > 0),
                correlation_y=float(correlation[1]) * (noise > 0),
                correlation=tuple(correlation.tolist()),
                correlation_tail=float(channel.tail[colour]),
                row_stripes=float(channel.stripes[colour, 0] ** 0.5),
                column_stripes=float(channel.stripes[colour, 1] ** 0.5),
                colour_camera=channel.camera is not None,
                context=channel.relations.axes + "S" * bool(channel.relations.mixing),
                trust=trust.learnt,
                similar_patches=trust.twins,
                uncertainty=error**0.5,
                estimated_gain_db=float(10 * np.log10(noise / error / total_error)) if noise > 0 and error > 0 else 0.0,
                structure_in_residual=left_over,
            )
        )
    return findings


def _name(place: dict[str, int], channel_names: tuple[str, ...]) -> str:
    names = dict(enumerate(channel_names))
    return (
        ", ".join(f"{WORDS[axis]} {names.get(index, index) if axis == 'C' else index}" for axis, index in place.items())
        or "image"
    )


def _has_structure(residual: np.ndarray, usable: np.ndarray, correlation: np.ndarray, stripes: np.ndarray) -> bool:
    """Whether a residual, in units of σ, holds more than noise: in local means, or as a pattern."""
    if usable.sum() < 1000:
        return False
    residual = residual.clip(-6, 6).astype(np.float32)
    for axis in np.flatnonzero(stripes):  # these were removed on purpose
        residual -= residual.mean(1 - axis, keepdims=True)
    overlap = np.array([0, 1, 2, 3, 2, 1, 0]) / 9
    of_noise = max(overlap @ noise_kernel(correlation) @ overlap, 1 / 9)
    if np.mean(ndimage.uniform_filter(residual, 3)[usable] ** 2) > LEFT_OVER * of_noise:
        return True
    # σ follows the estimate, which gives skewed noise a slight offset that varies slowly.
    power = np.abs(fft.rfft2(residual - ndimage.uniform_filter(residual, 31))) ** 2
    # A period of two pixels is the sensor's own.
    resolved = np.maximum.outer(np.abs(fft.fftfreq(len(residual))), fft.rfftfreq(residual.shape[1])) < 0.49
    strong = resolved & (power > 1e-3 * power.sum())
    return bool((strong & (power > SPECTRAL_PEAK * ndimage.uniform_filter(power, 15))).any())
