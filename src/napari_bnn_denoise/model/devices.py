"""Where the networks run, and in what precision."""

import os

import torch

# Huge pages for large tensors on Linux, as NumPy takes for its arrays. A pass otherwise spends a fifth of its time on
# page faults. torch reads this when it makes its first tensor.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def choose_device(name: str) -> torch.device:
    """`auto` takes CUDA, then Apple's MPS, then the CPU."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available = [kind for kind, there in present.items() if there]
    if name == "auto":
        return torch.device(available[0])
    kind, _, index = str(name).partition(":")
    if kind not in available or (index and not (index.isdigit() and int(index) < max(torch.cuda.device_count(), 1))):
        raise ValueError(f"The device {name!r} is not available here. Use 'auto' or one of {available}.")
    return torch.device(name)


def fast_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it; emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, enabled=native)
