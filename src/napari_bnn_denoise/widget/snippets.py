"""A finished run as Python and as a command."""

import os
import re
import shlex
from dataclasses import asdict
from typing import Any

from ..settings import Settings
from .runs import Outcome

SAVED_MODEL = "model.safetensors"
SAVE_FIRST = f"# This run was stopped or refined. Save its model as {SAVED_MODEL} first.\n"


def _options(outcome: Outcome) -> dict[str, Any]:
    usual, settings = asdict(Settings()), outcome.result.report.settings
    options = {
        name: value for name, value in asdict(settings).items() if value != usual[name] or name in ("preset", "seed")
    }
    if not outcome.from_settings:
        options |= {"model": SAVED_MODEL, "steps": 0}
    elif outcome.model_path:
        options["model"] = str(outcome.model_path)
    return {"axes": outcome.source.stack.axes} | options


def as_python(outcome: Outcome) -> str:
    source = outcome.source
    image = (
        repr(str(source.path))
        if source.path
        else f"viewer.layers[{source.layer.name!r}].data" + "[0]" * source.layer.multiscale
    )
    arguments = ", ".join([image, *(f"{name}={value!r}" for name, value in _options(outcome).items())])
    return (
        SAVE_FIRST * (not outcome.from_settings)
        + f"import napari_bnn_denoise\n\nresult = napari_bnn_denoise.run({arguments})\n"
    )


def as_command(outcome: Outcome, *, noise: bool) -> str:
    words = ["bnn-denoise", str(outcome.source.path or "INPUT.tif"), "-o", "denoised", *["--noise"] * noise]
    if outcome.source.path and outcome.source.path.is_dir():
        words.append("--stack")
    for name, value in _options(outcome).items():
        words += ["--plane-by-plane"] if name == "context" else [f"--{name.replace('_', '-')}", str(value)]
    quote = _quote_for_powershell if os.name == "nt" else shlex.quote
    return SAVE_FIRST * (not outcome.from_settings) + " ".join(map(quote, words))


def _quote_for_powershell(word: str) -> str:
    return word if re.fullmatch(r"[\w.\-]+", word) else "'" + re.sub("(['‘’‚‛])", r"\1\1", word) + "'"
