"""The pretrained networks with what was learnt on top of them, and their file format."""

import copy
import hashlib
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch

from ..stacks.files import whole_file
from .networks import VDN
from .posterior import Posterior, Weights, flatten

SHIPPED = Path(__file__).with_name("pretrained.safetensors")
FORMAT = "napari-bnn-denoise model"
VERSION = 1


class ErrorCalibration(NamedTuple):
    learnt: float = 1.0  # the weight of D-Net's variance in a pixel's
    spread: float = 0.0  # and that of the Monte Carlo variance
    total: float = 1.0  # a typical image's squared error over the sum of its pixels' variances
    camera: float = 1.0  # the weight of the camera network's variance


UNCALIBRATED = ErrorCalibration()


@dataclass(frozen=True, eq=False)
class Model:
    """All that denoising needs. A saved model holds its own copy of the pretrained networks."""

    vdn: VDN
    pretraining: dict[str, Any]  # for each course, the last command and its settings
    calibration: ErrorCalibration = UNCALIBRATED
    posterior: Posterior | None = None
    trust: float = 0.0  # how far from the pretrained weights towards the learnt ones to go
    steps: int = 0
    injected_noise: float = 0.0  # the paper's σ̂, as a share of the intensity range

    @property
    def name(self) -> str:
        """The start of a SHA-256 over all weights."""
        return _digest(self._tensors())

    @property
    def pretrained_name(self) -> str:
        return _digest(self.vdn.state_dict())

    def copy_to(self, device: torch.device) -> "Model":
        vdn = copy.deepcopy(self.vdn).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return replace(self, vdn=vdn, posterior=self.posterior and self.posterior.copy_to(device))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, which `run(model=path)` and `bnn-denoise --model` read."""
        layout = self.posterior and self.posterior.layout
        about = {
            "widths": self.vdn.d_net.widths,
            "pretraining": self.pretraining,
            "calibration": self.calibration,
            "paper_colours": getattr(layout, "colours", None),
            "trust": self.trust,
            "steps": self.steps,
            "injected_noise": self.injected_noise,
            "name": self.name,
        }
        metadata = {"format": FORMAT, "version": str(VERSION), "about": json.dumps(about)}
        with whole_file(Path(path)) as partial:
            partial.write_bytes(safetensors.torch.save(self._tensors(), metadata))

    @classmethod
    def load(cls, path: str | os.PathLike[str] = SHIPPED) -> "Model":
        path = Path(path).expanduser()
        damaged = f"{path} is damaged or is no model of this program. Save the model again."
        if not path.is_file():
            raise FileNotFoundError(f"There is no model file at {path}. Check the path.")
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if metadata["format"] == FORMAT and int(metadata["version"]) <= VERSION:
                return cls._assemble(tensors, json.loads(metadata["about"]))
        except (safetensors.SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
            raise ValueError(damaged) from error
        if metadata["format"] != FORMAT:
            raise ValueError(damaged)
        raise ValueError(f"{path} has the newer format {metadata['version']}. Upgrade napari-bnn-denoise to read it.")

    @classmethod
    def _assemble(cls, tensors: Weights, about: dict[str, Any]) -> "Model":
        if _digest(tensors) != about["name"]:
            raise ValueError("The weights do not match their checksum.")
        with torch.device("meta"):
            vdn = VDN(tuple(about["widths"]))
        vdn.load_state_dict({name: tensors[name] for name in vdn.state_dict()}, assign=True)
        vdn.requires_grad_(False)
        posterior = None
        if any(name.startswith("mean.") for name in tensors):
            colours = about["paper_colours"]
            posterior = Posterior.at_random(colours, torch.Generator()) if colours else Posterior.around(vdn.d_net, 1)
            names = posterior.layout.state_dict()
            mean, rho = (flatten({name: tensors[f"{part}.{name}"] for name in names}) for part in ("mean", "rho"))
            posterior = replace(posterior, mean=mean, rho=rho)
        facts = (about[key] for key in ("trust", "steps", "injected_noise"))
        return cls(vdn, about["pretraining"], ErrorCalibration(*about["calibration"]), posterior, *facts)

    def _tensors(self) -> Weights:
        tensors = dict(self.vdn.state_dict())
        if self.posterior:
            for part, vector in (("mean", self.posterior.mean), ("rho", self.posterior.rho)):
                tensors |= {f"{part}.{name}": item for name, item in self.posterior.unflatten(vector).items()}
        return {name: item.cpu().clone(memory_format=torch.contiguous_format) for name, item in tensors.items()}


def _digest(tensors: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
