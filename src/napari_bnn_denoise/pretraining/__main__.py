"""Pretrain, calibrate and write the weights: `python -m napari_bnn_denoise.pretraining`."""

import argparse
import logging
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import torch

from ..model.devices import choose_device
from ..model.model import SHIPPED, Model
from .train import COURSES, Recipe, pretrain


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    for field in fields(Recipe):
        many = isinstance(field.default, tuple)
        kind: dict[str, Any] = {"type": int, "nargs": 3} if many else {"type": type(field.default)}
        kind |= {"choices": COURSES} if field.name == "course" else {}
        parser.add_argument(f"--{field.name.replace('_', '-')}", default=field.default, help="see Recipe", **kind)
    parser.add_argument(
        "--checkpoint", type=Path, default=Path("checkpoints/pretraining.pt"), help="resumed if it exists"
    )
    parser.add_argument("--output", type=Path, default=SHIPPED, help="the weights' file")
    parser.add_argument("--device", default="auto", help="cpu or cuda")
    parser.add_argument("--calibration-scenes", type=int, default=160, help="how many scenes calibrate the uncertainty")
    options = parser.parse_args(argv)
    options.widths = tuple(options.widths)
    recipe = Recipe(**{field.name: getattr(options, field.name) for field in fields(Recipe)})

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    device = choose_device(options.device)
    options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    vdn = pretrain(recipe, options.checkpoint, device).requires_grad_(False)
    command = shlex.join(["python", "-m", __package__, *argv])
    made = {"command": command, "recipe": asdict(recipe), "device": device.type, "torch": str(torch.__version__)}
    start = Model.load(recipe.start or SHIPPED)
    model = Model(vdn, start.pretraining | {recipe.course: made}, start.calibration)
    model = replace(model, calibration=COURSES[recipe.course].calibrate(model, options.calibration_scenes, device))
    model.save(options.output)
    logging.info("Wrote weights %s, calibrated to %s.", model.name, model.calibration)


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # the tails of blurs would otherwise slow a CPU severalfold
    torch.backends.cudnn.benchmark = True
    main(sys.argv[1:])
