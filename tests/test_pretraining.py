import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from napari_bnn_denoise.model.model import SHIPPED, Model
from napari_bnn_denoise.pretraining import elbo, train
from napari_bnn_denoise.pretraining.__main__ import main
from napari_bnn_denoise.pretraining.bayer import develop
from napari_bnn_denoise.pretraining.cameras import _compress, expose
from napari_bnn_denoise.pretraining.dice import Dice
from napari_bnn_denoise.pretraining.optimiser import DECAY, Optimiser

CPU = torch.device("cpu")
positive = st.floats(0.2, 5)


def double(*values):
    return (torch.tensor(value, dtype=torch.float64) for value in values)


def expect(distribution, function):
    points = np.linspace(*distribution.ppf([1e-12, 1 - 1e-12]), 20001)
    return integrate.simpson(distribution.pdf(points) * function(points), x=points)


@given(residual=st.floats(-3, 3), latent=positive, alpha=st.floats(8, 60), beta=positive)
def test_likelihood_term_matches_integration(residual, latent, alpha, beta):
    nodes, weights = np.polynomial.hermite_e.hermegauss(8)

    def over_image(variance):
        return stats.norm.logpdf(residual, nodes * latent**0.5, variance[:, None] ** 0.5) @ weights / weights.sum()

    closed = elbo.expected_log_likelihood(*double(residual**2, latent, alpha, np.log(beta)))
    assert float(closed) == pytest.approx(expect(stats.invgamma(alpha, scale=beta), over_image), rel=1e-5, abs=1e-6)


@given(error=st.floats(-3, 3), latent=positive, prior=positive)
def test_image_term_matches_integration(error, latent, prior):
    q, p = stats.norm(error, latent**0.5), stats.norm(0, prior**0.5)
    closed = elbo.image_divergence(*double(error**2, latent, prior))
    assert float(closed) == pytest.approx(expect(q, lambda z: q.logpdf(z) - p.logpdf(z)), rel=1e-5, abs=1e-6)


@given(alpha=st.floats(8, 60), beta=st.floats(1, 50), xi=positive)
def test_noise_term_matches_integration(alpha, beta, xi):
    q, p = stats.invgamma(alpha, scale=beta), stats.invgamma(49 / 2 - 1, scale=49 * xi / 2)
    closed = elbo.noise_divergence(*double(alpha, np.log(beta), xi))
    assert float(closed) == pytest.approx(expect(q, lambda v: q.logpdf(v) - p.logpdf(v)), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("photographic", [False, True])
def test_cameras_are_unbiased_about_their_truth(photographic):
    dice, biases = Dice(0, CPU), []
    for _ in range(12):
        scene = torch.linspace(0.05, 1, 64).expand(16, 1, 64, 64)
        noisy, truth = expose(dice, scene, torch.ones(16, 1, 1, 1), photographic)
        biases += ((noisy - truth).mean((1, 2, 3)) / (noisy - truth).std((1, 2, 3))).tolist()
    assert abs(np.mean(biases)) < 0.01
    assert np.max(np.abs(biases)) < 0.25


def test_the_colour_camera_is_unbiased_about_its_truth():
    signal, noise = develop(Dice(0, CPU), torch.linspace(0.05, 1, 64).expand(128, 3, 64, 64))
    assert signal.isfinite().all()
    assert abs(float((noise.mean((1, 2, 3)) / noise.std((1, 2, 3))).mean())) < 0.01


def test_kernels_of_several_sizes_move_as_under_the_muon_of_torch():
    layers = torch.nn.Sequential(torch.nn.Conv2d(8, 32, 3), torch.nn.Conv2d(32, 32, 2), torch.nn.Conv2d(32, 48, 2))
    ours, dice = Optimiser(layers.to(memory_format=torch.channels_last)), Dice(0, CPU)
    starts = [layer.weight.detach().flatten(1).clone() for layer in layers]
    matrices = [start.clone() for start in starts]
    theirs = torch.optim.Muon(matrices, 0.1, DECAY, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for layer, matrix in zip(layers, matrices, strict=True):
            layer.weight.grad = torch.empty_like(layer.weight).copy_(dice.normal(*layer.weight.shape))
            matrix.grad = layer.weight.grad.flatten(1)
        ours.step(torch.tensor(0.1))
        theirs.step()
    for layer, matrix, start in zip(layers, matrices, starts, strict=True):
        assert (layer.weight.flatten(1) - matrix).norm() < 0.03 * (matrix - start).norm()  # torch's is in bfloat16


def test_pretraining_ends_when_its_minutes_are_up(tmp_path, monkeypatch):
    monkeypatch.setattr(train, "time", SimpleNamespace(perf_counter=itertools.count().__next__))
    train.pretrain(train.Recipe(rounds=9, minutes=0.1, steps=3, batch=4, side=32), tmp_path / "c.pt", CPU)
    assert torch.load(tmp_path / "c.pt")["rounds"] == 1


@pytest.mark.parametrize(
    ("course", "taught"), [("grey", {"s_net", "d_net"}), ("d-net", {"d_net"}), ("camera", {"camera_net"})]
)
def test_interrupted_pretraining_ends_with_the_same_weights(course, taught, tmp_path, monkeypatch):
    recipe = train.Recipe(course, rounds=2, steps=3, batch=4, side=32, wide_share=0.5, widths=(32, 32, 32))
    straight = train.pretrain(recipe, tmp_path / "straight.pt", CPU).state_dict()

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(train.log, "info", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train.pretrain(recipe, tmp_path / "resumed.pt", CPU)
    halfway = torch.load(tmp_path / "resumed.pt")["weights"]
    resumed = train.pretrain(recipe, tmp_path / "resumed.pt", CPU).state_dict()
    assert all(torch.equal(straight[name], resumed[name]) for name in straight)
    assert {name.split(".")[0] for name in resumed if not torch.equal(halfway[name], resumed[name])} == taught


def test_command_writes_weights_with_their_recipe(tmp_path, short_presets):
    arguments = "--rounds 1 --steps 2 --batch 4 --side 32 --calibration-scenes 2 --device cpu"
    main([*arguments.split(), "--checkpoint", str(tmp_path / "c.pt"), "--output", str(tmp_path / "w.safetensors")])
    model = Model.load(tmp_path / "w.safetensors")
    assert arguments in model.pretraining["grey"]["command"]
    assert torch.equal(model.vdn.camera_net.stem.weight, Model.load().vdn.camera_net.stem.weight)
    assert min(model.calibration) > 0


def test_the_camera_course_calibrates_its_own_network_only(tmp_path):
    arguments = "--course camera --rounds 1 --steps 1 --batch 2 --side 32 --calibration-scenes 4"
    files = "--start", SHIPPED, "--checkpoint", tmp_path / "c.pt", "--output", tmp_path / "w.safetensors"
    main([*arguments.split(), *map(str, files)])
    before, after = Model.load().calibration, Model.load(tmp_path / "w.safetensors").calibration
    assert after._replace(camera=before.camera) == before
    assert after.camera not in (1, before.camera)
    assert 0.4 < after.camera < 3


def test_shipped_weights_are_small_and_say_what_made_them():
    assert SHIPPED.stat().st_size < 20e6
    for course in ("grey", "camera"):
        made = Model.load().pretraining[course]
        assert made["command"].startswith("python -m napari_bnn_denoise.pretraining")
        assert train.Recipe(**made["recipe"]).rounds > 1


@given(step=st.floats(1e-3, 1))
def test_compression_errs_in_proportion_to_its_step(step):
    planes = 100 * Dice(0, CPU).normal(2, 3, 32, 32)
    error = _compress(Dice(1, CPU), planes, torch.full((2, 3, 1, 1), step)) - planes
    assert 12**-0.5 < float(error.std()) / step < 0.9  # the finer cosines have steps up to five times as large
