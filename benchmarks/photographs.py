"""The paper's tables: PNGs under Gaussian noise (Set9, BSD68), or pairs NAME_real.png and NAME_mean.png (CC)."""

import argparse
from pathlib import Path

import methods
import numpy as np
from common import psnr
from skimage.io import imread
from skimage.metrics import structural_similarity


def cases(folder, sigma, only, crop):
    """Yield (noisy, clean) on a scale of 0 to 255. The added noise is not clipped."""
    for number, file in enumerate(sorted(Path(folder).glob("*.png"))):
        if file.stem.endswith("_real") or (only and file.stem not in only):
            continue
        clean = imread(file).astype(float)
        if file.stem.endswith("_mean"):
            noisy = imread(file.with_name(file.name.replace("_mean", "_real")))
        else:
            noisy = clean + np.random.default_rng(number).normal(0, sigma, clean.shape)
        middle = tuple(
            slice((size - crop) // 2, (size + crop) // 2) if crop else slice(None) for size in clean.shape[:2]
        )
        yield noisy[middle], clean[middle]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--sigmas", nargs="+", type=float, default=[25])
    parser.add_argument("--estimators", nargs="+", default=["bayesian"], help="add map and mle for the ablation")
    parser.add_argument("--crop", type=int, help="use only a central square of this side")
    methods.add_arguments(parser, ["default"])
    options = parser.parse_args()
    for sigma in options.sigmas:
        for method in options.methods:
            for estimator in options.estimators:
                rows = []
                for noisy, clean in cases(options.folder, sigma, options.only, options.crop):
                    given = {"noise_level": sigma} if method.startswith("paper") else {}
                    estimate, seconds, _ = methods.apply(
                        method, noisy, clean, options.peer_python, estimator=estimator, **given
                    )
                    estimate = estimate.clip(0, 255).astype(float)
                    colours = -1 if clean.ndim == 3 else None
                    ssim = structural_similarity(
                        estimate,
                        clean,
                        data_range=255,
                        channel_axis=colours,
                        gaussian_weights=True,
                        use_sample_covariance=False,
                    )
                    rows.append((psnr(estimate, clean, 255), ssim, seconds))
                score, ssim, seconds = np.mean(rows, 0)
                print(
                    f"σ {sigma:g} {method} {estimator}, {len(rows)} images:",
                    f"{score:.2f} dB, SSIM {ssim:.3f}, {seconds:.1f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
