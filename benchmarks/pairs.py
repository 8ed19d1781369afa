"""Score and time methods on a folder that holds noisy/NAME.tif and reference/NAME.tif."""

import argparse

import methods
import numpy as np
from common import coverage, psnr, read_pairs


def plot(names, scores, seconds, path):
    from matplotlib.figure import Figure

    figure = Figure((6.4, 4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for label, family in (
        ("napari-bnn-denoise", ("instant", "default", "best")),
        ("tuned BM3D", ("bm3d",)),
        ("CAREamics", ("careamics", "careamics-long")),
    ):
        shown = [names.index(name) for name in family if name in names]
        axes.semilogx(seconds[shown], scores[shown], "o-", label=label)
        for index in shown:
            axes.annotate(
                names[index], (seconds[index], scores[index]), xytext=(0, -14), textcoords="offset points", ha="center"
            )
    axes.set(xlabel="seconds for one image", ylabel="mean PSNR (dB)")
    axes.margins(0.15)
    axes.legend(loc="lower left")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--plot", help="draw quality against time to this file")
    methods.add_arguments(parser, ["instant", "default", "bm3d", "careamics"])
    options = parser.parse_args()
    methods.warm_up()
    print(f"{'dB, seconds, 90% coverage':26}" + "".join(f"{method:>21}" for method in options.methods))

    def show(name, row):
        print(
            f"{name:26}"
            + "".join(
                f"{score:9.3f}{seconds:7.2f}{covered:5.0%}".replace("nan%", "    ") for score, seconds, covered in row
            ),
            flush=True,
        )

    rows = []
    for name, noisy, truth in read_pairs(options.folder, options.only):
        runs = (methods.apply(method, noisy, truth, options.peer_python) for method in options.methods)
        rows.append(
            [
                (psnr(estimate, truth), seconds, coverage(result, truth) if result else np.nan)
                for estimate, seconds, result in runs
            ]
        )
        show(name, rows[-1])
    means = np.mean(rows, 0)
    show("mean", means)
    if options.plot:
        plot(options.methods, means[:, 0], means[:, 1], options.plot)


if __name__ == "__main__":
    main()
