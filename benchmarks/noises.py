"""Hard noise against the best Gaussian blur, and what learning adds on repeating structure."""

import argparse

import numpy as np
from common import CORRELATED, SMOOTH, best_blur, coverage, draw_lattice, exact_truths, expose, psnr

from napari_bnn_denoise import run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", help="a folder of pairs, whose references become the scenes")
    parser.add_argument("--preset", default="default")
    options = parser.parse_args()
    random = np.random.default_rng(0)
    scenes = [scene for _, scene in exact_truths(options.pairs)][2::6]
    for kind, peak, read_noise in [
        *((kind, 30, 0.5) for kind in CORRELATED + SMOOTH),
        ("white", 1, 0),
        ("white", 0.05, 0),
    ]:
        gains, covered = [], []
        for scene in scenes:
            noisy, truth = expose(peak * scene, kind, random, read_noise)
            result = run(noisy, preset=options.preset)
            gains.append(psnr(result.denoised, truth) - best_blur(noisy, truth))
            covered.append(coverage(result, truth))
        print(
            f"{kind}, peak {peak}: {np.round(gains, 2)} dB over the best blur, coverage {np.round(covered, 2)}",
            flush=True,
        )
    truth = draw_lattice(512)
    noisy = random.poisson(truth)
    before, after = (psnr(run(noisy, steps=steps).denoised, truth) for steps in (0, None))
    print(f"lattice: learning adds {after - before:.2f} dB")


if __name__ == "__main__":
    main()
