"""What neighbouring planes add, and what they must not smear."""

import argparse
import functools

import numpy as np
import tifffile
from common import coverage, draw_spots, exact_truths, psnr, rms, spot_grid
from scipy import ndimage

from napari_bnn_denoise import run


def simulated_stacks(scenes, random):
    """Yield (name, axes, photons)."""
    middle = np.s_[128:384, 128:384]
    scene, deeper = scenes[2], scenes[5]
    flow = ndimage.gaussian_filter(random.normal(size=(2, 512, 512)), (0, 30, 30))
    moved = [
        ndimage.map_coordinates(scene, np.indices(scene.shape) + frame * flow / flow.std(), order=3, mode="mirror")
        for frame in range(16)
    ]
    yield "cells moving 1.4 pixels a frame", "TYX", 20 * np.array(moved).clip(0)[:, *middle]
    focus = [
        sum(
            ndimage.gaussian_filter(layer, 0.5 * abs(z - depth)) / (1 + ((z - depth) / 4) ** 2)
            for layer, depth in ((scene, 4), (deeper, 11))
        )
        for z in range(16)
    ]
    yield "z-stack", "ZYX", 20 * np.array(focus)[:, *middle]
    yield "unrelated planes", "TYX", 20 * np.array(scenes[:16])[:, *middle]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", help="a folder of 512 × 512 pairs, whose references become the scenes")
    parser.add_argument("--still", help="a time-lapse of a still sample, in photon counts")
    parser.add_argument("--preset", default="default")
    options = parser.parse_args()
    denoise, random = functools.partial(run, preset=options.preset), np.random.default_rng(0)
    scenes = [scene for _, scene in exact_truths(options.pairs)]
    if options.still:
        frames = tifffile.imread(options.still)
        reference = frames[1::2].mean(0)
        errors = [
            rms(denoise(frames[::2], "TYX", context=context).denoised - reference) ** 2
            - reference.mean() / len(frames[1::2])
            for context in (False, True)
        ]
        print(f"still stack: context adds {10 * np.log10(errors[0] / errors[1]):.2f} dB", flush=True)
    for name, axes, truth in simulated_stacks(scenes, random):
        noisy = random.poisson(truth)
        alone, together = (denoise(noisy, axes, context=context) for context in (False, True))
        gain = psnr(together.denoised, truth) - psnr(alone.denoised, truth)
        print(f"{name}: context adds {gain:.2f} dB; 90% intervals cover {coverage(together, truth):.0%}", flush=True)

    still = np.repeat(20 + 20 * scenes[2][None, 128:384, 128:384], 16, 0)
    centres = spot_grid(256, 64, random).round()
    flash = 6 * np.sqrt(still[0]) * draw_spots(still.shape[1:], centres, 2)
    excess = denoise(random.poisson(still + flash * (np.arange(16) == 8)[:, None, None]), "TYX").denoised - still
    shares = [np.mean((excess[frame] / flash.clip(1e-9))[*centres.astype(int).T]) for frame in (8, 9)]
    print("a flash of 6 σ keeps {:.0%} of its height, and {:.0%} shows in the next frame".format(*shares))

    pattern = random.normal(0, 2.5, still.shape[1:]) + random.normal(0, 1.5, still.shape[2])
    result = denoise(random.poisson(still) + pattern, "TYX")
    kept = np.mean((result.denoised - still) * pattern) / np.mean(pattern**2)
    print(f"of a fixed pattern {kept:.0%} stays; 90% intervals cover {coverage(result, still):.0%}")


if __name__ == "__main__":
    main()
