"""Whether the error bars, the noise map and the brightness are true, on scenes whose truth is exact."""

import argparse
import functools
import itertools
from pathlib import Path

import numpy as np
import tifffile
from common import Z95, coverage, draw_spots, exact_truths, expose, rms, spot_grid
from matplotlib.figure import Figure
from scipy import ndimage, optimize, stats

from napari_bnn_denoise import run

SIDES = (3, 6, 12, 32, 100)


def squares(shape, side):
    """Labels of squares with gaps between them."""
    rows, columns = np.indices(shape)
    pitch = side + max(side // 4, 8) if side < 100 else side
    inside = (
        (rows % pitch < side)
        & (columns % pitch < side)
        & (rows < shape[0] // pitch * pitch)
        & (columns < shape[1] // pitch * pitch)
    )
    return inside * (1 + rows // pitch * shape[1] + columns // pitch)


def error_bars(denoise, scenes, random, axes):
    kinds = ("white", "scanner", "white", "registered", "white", "demosaiced", "blurred")
    rows, bins, regions = [], [], []
    for (name, scene), peak, kind in zip(scenes, itertools.cycle((3, 10, 30, 100, 300)), itertools.cycle(kinds)):
        noisy, truth = expose(peak * scene, kind, random)
        result = denoise(noisy)
        error, stated = result.denoised - truth, result.uncertainty
        tenths = np.array_split(stated.ravel().argsort(), 10)
        bins.append(
            [(rms(stated.flat[part]), rms(error.flat[part])) for part in tenths] / np.float64(rms(noisy - truth))
        )
        ratios = bins[-1][:, 1] / bins[-1][:, 0]
        gain_error = result.report.estimated_gain_db - 20 * np.log10(rms(noisy - truth) / rms(error))
        rows.append(
            (coverage(result, truth), ratios.min(), ratios.max(), gain_error, result.denoised.mean() / noisy.mean() - 1)
        )
        print(
            f"  {name:24}{peak:4} {kind:11}"
            + "covers {:.1%}, bins {:.2f} to {:.2f}, gain off by {:+.1f} dB, mean {:+.2%}".format(*rows[-1]),
            flush=True,
        )
        for side in SIDES:
            labels = squares(truth.shape, side)
            table = result.measure(labels)
            true = ndimage.mean(truth, labels, table["label"])
            misses = [table[column] - true for column in ("mean", "raw_mean")]
            inside = [
                np.mean(np.abs(miss) <= Z95 * table[column])
                for miss, column in zip(misses, ("mean_std", "raw_mean_std"), strict=True)
            ]
            regions.append((*inside, rms(misses[0]) / rms(misses[1])))
        axes.loglog(*bins[-1].T, ".-", color="tab:blue", alpha=0.4, linewidth=0.7)
    covered, low, high, gain_errors, means = np.array(rows).T
    print(f"90% intervals cover {covered.mean():.1%} ({covered.min():.1%} to {covered.max():.1%})")
    ratios = np.array(bins)[..., 1] / np.array(bins)[..., 0]
    print(f"error over stated, by tenths: {np.sqrt(np.mean(ratios**2, 0)).round(2)}")
    print(f"in single images: {low.min():.2f} to {high.max():.2f}")
    print(f"estimated gain within 1 dB in {np.sum(np.abs(gain_errors) <= 1)} of {len(rows)}")
    print(f"means within {np.abs(means).max():.2%}")
    for side, row in zip(SIDES, np.reshape(regions, (-1, len(SIDES), 3)).mean(0), strict=True):
        print(
            f"regions of {side**2} pixels: "
            + "95% intervals cover {:.1%} (raw {:.1%}); error {:.2f} of the raw one".format(*row)
        )
    axes.axline((0.1, 0.1), (1, 1), color="black", linewidth=1)
    axes.set(xlabel="stated uncertainty / σ", ylabel="real RMS error / σ", title="Reliability: tenths of each image")


def noise_maps(denoise, scenes, random):
    rows, columns = np.mgrid[-1:1:512j, -1:1:512j]
    fields = {
        "peaks": np.tensordot(
            [1, -0.7, 0.6], [draw_spots((512, 512), [centre], 70) for centre in ((150, 300), (380, 220), (260, 90))], 1
        ),
        "sine and cosine": np.sin(9 * columns) + np.cos(9 * rows),
        "64 bumps": draw_spots((512, 512), spot_grid(512, 64, random), 16),
    }
    for name in (*fields, "Poisson-Gaussian"):
        errors = []
        for _, scene in scenes[::5]:
            if name in fields:
                sigma = 10 + 65 * (fields[name] - fields[name].min()) / np.ptp(fields[name])
                noisy = random.normal(255 * scene, sigma)
            else:
                sigma, noisy = np.sqrt(30 * scene + 0.25), expose(30 * scene, "white", random)[0]
            errors.append(np.median(np.abs(np.sqrt(denoise(noisy, steps=0).noise_variance) / sigma - 1)))
        print(f"median error of σ, {name}: {np.mean(errors):.1%} (at worst {max(errors):.1%})", flush=True)


def photon_counts(denoise, path):
    frames = tifffile.imread(path).astype(float)
    result, variance = denoise(frames[len(frames) // 2]), frames.var(0, ddof=1)
    print(
        f"still stack: σ is {np.sqrt(result.noise_variance.mean() / variance.mean()):.3f} of the spread across frames"
    )
    gain = result.report.channels[0].gain
    print(f"still stack: the gain is {gain / (variance.mean() / frames.mean()):.3f} of variance over mean")


def spots(denoise, random, axes):
    shape, centres = (512, 512), spot_grid(512, 32, random)
    pattern, heights, fluxes = draw_spots(shape, centres, 1.5), (5, 10, 15, 20, 30, 100), []
    apertures, around = pattern > 0.01, pattern < 1e-5
    for height in heights:
        image = denoise(random.poisson(20 + height * pattern)).denoised
        fluxes.append((image[apertures] - image[around].mean()).sum() / (height * pattern[apertures].sum()) - 1)
        if height == 30:
            widths = [_width(image, centre) / 1.5 - 1 for centre in centres]
            print(f"spots of 30 on 20: flux {fluxes[-1]:+.1%}, width {np.mean(widths):+.1%}")
    print(
        "flux bias by height:",
        ", ".join(f"{height}: {flux:+.0%}" for height, flux in zip(heights, fluxes, strict=True)),
    )
    axes.semilogx(np.array(heights) / 20**0.5, 100 * np.array(fluxes), "o-")
    axes.axhline(0, color="black", linewidth=1)
    axes.set(xlabel="spot height / σ of the background", ylabel="flux bias (%)", title="Spots of sd 1.5 pixels")

    angles = random.uniform(0, np.pi, len(centres))
    half = 2.5 * np.stack([np.sin(angles), np.cos(angles)], 1)
    image = denoise(
        random.poisson(20 + 30 * draw_spots(shape, np.concatenate([centres - half, centres + half]), 1.5))
    ).denoised
    first, middle, second = (ndimage.map_coordinates(image, (centres + side * half).T) for side in (-1, 0, 1))
    print(f"pairs 5 pixels apart with a dip between them: {np.mean(middle < np.minimum(first, second)):.0%}")

    noisy = random.poisson(20 + 20**0.5 * pattern).astype(float)
    areas = (
        roc_area(image, centres, pattern) for image in (denoise(noisy).denoised, ndimage.gaussian_filter(noisy, 1.5))
    )
    print("spots of 1 σ, area under the ROC curve: {:.3f}; matched filter {:.3f}".format(*areas))


def roc_area(image, centres, pattern):
    """The chance that a spot's centre is brighter than a pixel of the background."""
    on, off = ndimage.map_coordinates(image, centres.T, order=1), image[pattern < 1e-5][::37]
    return stats.mannwhitneyu(on, off).statistic / on.size / off.size


def _width(image, centre):
    top, left = np.round(centre).astype(int) - 6
    patch = image[top : top + 13, left : left + 13]

    def miss(fit):
        return (fit[0] + fit[1] * draw_spots(patch.shape, [fit[2:4]], fit[4]) - patch).ravel()

    return optimize.least_squares(miss, [20, 30, 6, 6, 1.5]).x[4]


def flatness(denoise, scenes, random):
    print(f"pure noise leaves {denoise(random.normal(size=(512, 512))).denoised.std():.3f} σ")
    half = 10 * scenes[6][1] * (np.arange(512) < 256)
    print(f"beside texture it leaves {rms(denoise(random.normal(half)).denoised[:, 272:]):.3f} σ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", help="a folder of 512 × 512 pairs, whose references become the scenes")
    parser.add_argument("--still", type=Path, help="a time-lapse of a still sample, in photon counts")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--plot", help="draw reliability and flux bias to this file")
    options = parser.parse_args()
    denoise, scenes, random = (
        functools.partial(run, preset=options.preset),
        list(exact_truths(options.pairs)),
        np.random.default_rng(0),
    )
    figure = Figure((9, 4), dpi=100, layout="constrained")
    left, right = figure.subplots(1, 2)
    error_bars(denoise, scenes, random, left)
    noise_maps(denoise, scenes, random)
    if options.still:
        photon_counts(denoise, options.still)
    spots(denoise, random, right)
    flatness(denoise, scenes, random)
    if options.plot:
        figure.savefig(options.plot)


if __name__ == "__main__":
    main()
