"""An answer at full resolution from one at half of it."""

import numpy as np
from scipy import ndimage

from ..stacks.halving import double, halve
from ..survey.windows import Window
from .finishing import Answer

LEFT = 0.1  # of the halved planes' σ²: about the most that halving takes off noise as smooth as this
WORTHWHILE = (0.8, 1.0)  # the error's variance over σ², from where the answer is used in full to where it is not used


def double_answer(window: Window, raw: np.ndarray, halved: np.ndarray) -> Answer:
    """From the four images of the halved planes.

    Detail that halving lost comes back where it is more than noise, as in a label. Where there is little
    to gain the raw pixels stay, since a clean and smooth texture can pass for such noise.
    """
    missing = np.isnan(window.cleaned.values)
    raw, inside = np.where(missing, np.nan, raw), np.s_[..., : raw.shape[1], : raw.shape[2]]
    uncertainty, mc_variance, noise = np.nan_to_num(halved[1:].astype(float)).repeat(2, 2).repeat(2, 3)[inside]
    smooth = double(halve(raw))[inside]
    detail = np.nan_to_num(raw - smooth)
    kept = 1 - np.minimum(_ratio(3 * LEFT * noise, detail**2, 1.5), 1)
    mean = double(halved[0].astype(float))[inside] + kept * detail
    error = uncertainty**2 + kept * LEFT * noise
    used = np.interp(_ratio(error, noise, 6), WORTHWHILE, (1, 0))
    mean = np.where(missing, mean, raw + used * (mean - raw))
    error = error + (1 - used) * np.maximum(noise - error, 0)
    offset, unit = window.cleaned.offset, window.cleaned.unit
    return Answer(
        window.pad((mean - offset) / unit), *(window.pad(item / unit**2) for item in (error, mc_variance, noise))
    )


def _ratio(numerator: np.ndarray, denominator: np.ndarray, sd: float) -> np.ndarray:
    """Of local means."""
    above, below = ndimage.gaussian_filter(np.stack([numerator, denominator]), sd, axes=(2, 3))
    return above / np.maximum(below, 1e-12 * above + 1e-300)
