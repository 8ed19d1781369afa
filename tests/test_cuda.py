"""What only a GPU can show. The other tests use one too, where there is one."""

import gc

import numpy as np
import pytest
import torch
from common import draw_lattice, psnr, rms

from napari_bnn_denoise import run
from napari_bnn_denoise.model.replay import Replayed

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def test_a_replay_follows_its_inputs_shapes_and_constants():
    calls, device = [], torch.device("cuda")

    def scaled(image, factor):
        calls.append(factor)
        return (image * factor,)

    replayed = Replayed(scaled, device)
    cases = [(torch.rand(side, device=device), factor) for _ in range(5) for side in (3, 4) for factor in (2, 7)]
    answers = [replayed(*case)[0] for case in cases]
    assert all(torch.equal(answer, image * factor) for answer, (image, factor) in zip(answers, cases, strict=True))
    assert len(calls) == 8


def test_cuda_agrees_with_the_cpu(noisy, instant):
    on_cpu = run(noisy, preset="instant", device="cpu")
    assert instant.report.device == "cuda"
    assert rms(instant.denoised - on_cpu.denoised) < 0.05 * rms(on_cpu.uncertainty)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_replayed_steps_learn_what_plain_ones_do(preset, monkeypatch):
    truth = draw_lattice(128)
    noisy = np.random.default_rng(0).poisson(truth)
    replayed = run(noisy, preset=preset, steps=110)
    monkeypatch.setattr(Replayed, "__call__", lambda self, *arguments: self._function(*arguments))
    plain, untaught = (run(noisy, preset=preset, steps=steps) for steps in (110, 1))
    assert psnr(replayed.denoised, truth) == pytest.approx(psnr(plain.denoised, truth), abs=0.1)
    assert psnr(replayed.denoised, truth) > psnr(untaught.denoised, truth) + 0.5


def test_runs_leave_no_memory_behind(noisy):
    held = []
    for _ in range(3):
        run(noisy, steps=20)
        gc.collect()
        held.append(torch.cuda.memory_allocated())
    assert held[2] == held[1]


def test_a_gpu_with_little_memory_gives_the_same_picture(noisy):
    large = np.tile(noisy, (4, 4))
    torch.cuda.reset_peak_memory_stats()
    ample = run(large, preset="instant")
    limit = 0.6 * torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        scarce = run(large, preset="instant")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert rms(scarce.denoised - ample.denoised) < 0.1 * rms(ample.uncertainty)
