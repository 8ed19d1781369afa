from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import safetensors.torch
import torch
from common import CORRELATED, best_blur, draw_lattice, expose, psnr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from torch.utils._python_dispatch import TorchDispatchMode

from napari_bnn_denoise import run
from napari_bnn_denoise.learning import exam, trainer
from napari_bnn_denoise.learning.crops import tour
from napari_bnn_denoise.learning.losses import paper_loss
from napari_bnn_denoise.learning.study import Study
from napari_bnn_denoise.learning.trainer import Trainer, penalty_gradients
from napari_bnn_denoise.model.filters import fill
from napari_bnn_denoise.model.masks import Hole, hide
from napari_bnn_denoise.model.model import Model
from napari_bnn_denoise.model.networks import Planes, gather
from napari_bnn_denoise.model.passes import ORIENTATIONS, d_net_pass, examine
from napari_bnn_denoise.model.posterior import Posterior
from napari_bnn_denoise.settings import PRESETS, Settings
from napari_bnn_denoise.stacks.stack import Stack


@pytest.fixture(scope="module")
def lattice():
    truth = draw_lattice(192)
    noisy = np.random.default_rng(0).poisson(truth)
    return truth, noisy, run(noisy, steps=50)


@given(keep=st.floats(0.6, 0.95), rows=st.integers(0, 2), columns=st.integers(0, 2))
def test_masks_keep_their_share_with_any_hole(keep, rows, columns):
    uniform = torch.rand(1, 1, 400, 400, generator=torch.Generator().manual_seed(0))
    centres, hidden = hide(uniform, keep, Hole(rows, columns))
    assert 1 - float(hidden.mean()) == pytest.approx(keep, abs=0.02)
    assert (hidden.roll((rows, columns), (2, 3)) >= centres)[..., rows:, columns:].all()


@given(rows=st.integers(8, 512), columns=st.integers(8, 512), first=st.integers(0, 2**20))
def test_crops_are_whole_and_cover_a_plane_evenly(rows, columns, first):
    seen = np.zeros((rows, columns))
    for crop in islice(tour(seen.shape, 96, first), 210):
        assert seen[crop].shape == (min(rows, 96), min(columns, 96))
        seen[crop] += 1
    middle = seen[96:-96, 96:-96]
    # At random places, the variance of the visits would be about their mean.
    assert middle.size == 0 or middle.var() < 0.3 * middle.mean()
    assert seen.min() > 0 or max(rows, columns) > 200


def test_biases_learn_faster_than_kernels(noisy):
    posterior = run(noisy, steps=1).model.posterior
    moved = posterior.unflatten((posterior.mean - posterior.prior_mean).abs())
    ratio = moved["to_middle.bias"].median() / moved["to_middle.weight"].median()
    assert float(ratio) == pytest.approx(PRESETS["default"].bias_pace, rel=0.01)  # Adam's first step is its rate


def test_long_learning_is_trusted_less():
    result = exam.Exam(hidden=exam.Score(0.5, 1, 0), visible=exam.Score(1, 1, 0))
    assert [result.trust(steps) for steps in (1, 70, 700, 10**6)] == pytest.approx([0.575, 0.575, 0.475, 0.475])


def test_a_hidden_pixel_gets_its_neighbours_mean():
    image, known = torch.arange(25.0).view(1, 1, 5, 5) % 7, torch.ones(1, 1, 5, 5)
    known[..., 2, 2] = known[..., 1, 1] = 0
    expected = float((image * known)[..., 1:4, 1:4].sum() / 7)
    assert float(fill(image, known, torch.zeros_like(image))[..., 2, 2]) == pytest.approx(expected, rel=0.01)


def test_nothing_of_a_hidden_pixel_reaches_the_networks():
    generator, vdn = torch.Generator().manual_seed(0), Model.load().vdn
    values, context = (torch.randn(1, count, 32, 32, generator=generator) for count in (1, 4))
    hidden = hide(torch.rand(1, 1, 32, 32, generator=generator), 0.7, Hole())[1]
    means = []
    for secret in (0, 3):
        planes = Planes(
            values + secret * hidden,
            torch.ones_like(values),
            context - secret * hidden,
            torch.ones(1, 4),
            torch.full((1, 1, 1, 1), 0.02),
        )
        means.append(
            d_net_pass(
                vdn.d_net, examine(vdn, planes.without(hidden), torch.zeros(1, 7), torch.ones(1))[0], ORIENTATIONS[1]
            )[0]
        )
    assert torch.allclose(*means, atol=1e-3)


@pytest.mark.parametrize("slots", [0, 1])
def test_absent_contexts_can_be_left_out(slots):
    generator, d_net = torch.Generator().manual_seed(0), Model.load().vdn.d_net
    values, context = (torch.randn(2, count, 32, 32, generator=generator) for count in (1, 4))
    ones, counts = torch.ones_like(values), (torch.arange(4) < slots).float().expand(2, 4)
    whole, short = (
        d_net(gather(Planes(values, ones, kept, counts, 0.02 * ones[..., :1, :1]), ones, torch.zeros(2, 7))).mean
        for kept in (context, context[:, :slots])
    )
    assert torch.allclose(whole, short, atol=1e-4)


def test_penalty_gradients_are_those_of_the_gaussian_kl_divergence():
    posterior = Posterior.at_random(1, torch.Generator().manual_seed(0))
    mean, spread = (item.clone().requires_grad_() for item in (posterior.mean, posterior.spread))
    normal = torch.distributions.Normal
    # The paper's λ₁ and λ₂ temper twice the divergence by 0.025, with a prior variance of 2.5.
    (0.05 * torch.distributions.kl_divergence(normal(mean, spread), normal(0, 2.5**0.5)).sum()).backward()
    by_mean, by_spread = penalty_gradients(posterior, posterior.spread, PRESETS["paper"])
    assert torch.allclose(by_mean, mean.grad, atol=1e-7)
    assert torch.allclose(by_spread, spread.grad, rtol=1e-4)


def test_learning_picks_up_repeating_structure(lattice):
    truth, noisy, learnt = lattice
    assert psnr(learnt.denoised, truth) > psnr(run(noisy, steps=0).denoised, truth) + 0.5
    posterior = learnt.model.posterior
    assert posterior.spread.std() > 0, "the weights' spread was not learnt"
    assert 0 < learnt.mc_variance.mean() < np.mean(learnt.uncertainty**2)


@pytest.mark.parametrize("kind", CORRELATED)
def test_learning_is_safe_under_correlated_noise(truth, kind, random):
    noisy, expected = expose(truth, kind, random)
    before, after = (psnr(run(noisy, steps=steps).denoised, expected) for steps in (0, 40))
    assert after > before - 0.1
    assert after > best_blur(noisy, expected) + 0.5


def test_diverging_training_does_no_harm(noisy, truth, instant, monkeypatch):
    monkeypatch.setitem(PRESETS, "default", replace(PRESETS["default"], rate=1e6))
    result = run(noisy, steps=25)
    assert psnr(result.denoised, truth) > psnr(instant.denoised, truth) - 0.02
    assert np.isfinite(result.uncertainty).all()


def test_seed_repeats_a_run_and_torch_is_left_alone(lattice):
    _, noisy, first = lattice

    def state():
        return (
            torch.get_rng_state().tolist(),
            torch.get_num_threads(),
            torch.is_grad_enabled(),
            torch.is_autocast_enabled("cpu"),
        )

    before = state()
    with torch.no_grad():
        again = run(noisy, steps=50)
    assert state() == before
    np.testing.assert_array_equal(again.denoised, first.denoised)
    assert not np.array_equal(run(noisy, model=first.model, seed=1).denoised, first.denoised)


def test_a_stack_is_learnt_once(random, monkeypatch):
    steps, step = [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self: steps.append(1) or step(self))
    run(random.poisson(9, (5, 2, 32, 32)), steps=4)
    assert len(steps) == 4


def test_a_saved_model_repeats_the_result_and_spares_other_data(lattice, noisy, truth, instant, tmp_path):
    _, pattern, learnt = lattice
    learnt.model.save(path := tmp_path / "model.safetensors")
    np.testing.assert_array_equal(run(pattern, model=path).denoised, learnt.denoised)
    other = run(noisy, model=path)
    assert other.report.model == learnt.report.model != instant.report.model
    assert psnr(other.denoised, truth) >= psnr(instant.denoised, truth) - 0.01
    assert run(pattern, model=learnt.model, steps=2).report.steps == 52
    assert learnt.model.name == learnt.report.model, "refining changed the model it started from"


def test_bad_model_files_are_named(instant, noisy, tmp_path):
    instant.model.save(path := tmp_path / "model.safetensors")
    whole = path.read_bytes()
    for content, message in (
        (whole[:5000], "damaged"),
        (whole[:-9] + b"\x01" * 9, "damaged"),
        (safetensors.torch.save({"x": torch.ones(1)}), "no model"),
        (whole.replace(b'"version":"1"', b'"version":"9"'), "Upgrade"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            run(noisy, model=path)
    with pytest.raises(FileNotFoundError, match="no model file"):
        run(noisy, model=tmp_path / "absent")


def test_the_paper_preset_has_the_published_recipe():
    plan, posterior = PRESETS["paper"], Posterior.at_random(3, torch.Generator())
    assert (plan.steps, plan.samples, plan.keep, plan.rate, plan.rho_rate) == (100_000, 100, 0.7, 1e-4, 1e-4)
    assert posterior.mean.numel() == pytest.approx(0.99e6, rel=0.01)
    assert -5 <= posterior.rho.min() < posterior.rho.max() <= -4


def test_the_paper_preset_learns_from_all_four_mirror_images(random, monkeypatch, short_presets):
    tasks = []
    monkeypatch.setattr(trainer, "paper_loss", lambda *given: tasks.append(given[-1]) or paper_loss(*given))
    noisy = random.normal(100, 5, (32, 32))
    noisy[2, 3] = np.nan
    run(noisy, preset="paper", steps=30, device="cpu")
    gaps = {tuple(task.targets[0, 0].eq(0).nonzero()[0].tolist()): task for task in tasks}
    assert set(gaps) == {(2, 3), (29, 3), (2, 28), (29, 28)}
    assert torch.equal(gaps[2, 3].raw.flip(2, 3), gaps[29, 28].raw)
    assert not any(task.planes.valid[0, 0][gap] for gap, task in gaps.items())


@pytest.mark.parametrize(
    "options", [{}, {"estimator": "map"}, {"estimator": "mle"}, {"injected_noise": 3, "noise_level": 2}]
)
def test_the_paper_preset_learns_and_states_its_error(truth, options, random, short_presets, tmp_path):
    scene = np.stack([truth[112:144, 80:112] * tint for tint in (1, 0.8, 0.6)], -1)
    noisy = random.normal(scene, 2)
    early, late = (run(noisy, preset="paper", steps=steps, **options) for steps in (1, 25))
    assert psnr(late.denoised, scene) > psnr(early.denoised, scene) + 1
    assert 0.7 < np.sqrt(np.mean((late.denoised - scene) ** 2) / np.mean(late.uncertainty**2)) < 1.3
    assert (late.model.posterior.spread.max() < 1e-9) == ("estimator" in options)
    late.model.save(tmp_path / "paper.safetensors")
    np.testing.assert_array_equal(run(noisy, model=tmp_path / "paper.safetensors").denoised, late.denoised)


@pytest.mark.parametrize("photons", [300, 30_000])
def test_learning_does_no_harm_to_bright_images(truth, photons, random):
    scene = truth[:160, :160] / truth.mean() * photons
    noisy = random.poisson(scene)
    assert psnr(run(noisy, steps=40).denoised, scene) > psnr(run(noisy, steps=0).denoised, scene) - 0.1


def test_steins_estimate_agrees_with_the_truth_about_a_bolder_network(random, monkeypatch):
    """Told of less noise, D-Net keeps more texture, as one that has learnt from a busy picture does."""
    monkeypatch.setattr(exam, "STEIN_SLACK", 0)
    scene = ndimage.gaussian_filter(random.normal(0, 3, (384, 384)), 2)
    vdn, stack = Model.load().vdn, Stack(random.normal(scene), "YX")
    study = Study(vdn, Settings(), torch.device("cpu"))
    (lesson,) = study.gather_lessons([stack])

    def bolder(evidence):
        return vdn.d_net(evidence._replace(maps=evidence.maps * torch.tensor([1, 1, 1, 0.9, 1])[:, None, None]))

    evidence = gather(lesson.planes, lesson.noise_map, lesson.correlation)
    change = d_net_pass(bolder, evidence, ORIENTATIONS[0])[0] - lesson.estimate
    truth = lesson.planes.values - torch.from_numpy((stack.data - scene) / lesson.unit)
    right = float((change * (truth - lesson.estimate)).sum() / change.square().sum())
    assert exam.sit_exam(vdn, bolder, [lesson]).visible.share(0) == pytest.approx(
        right, abs=1.5
    )  # -6 if untold of the nudge


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_step_would_never_wait_for_a_gpu(preset, random, monkeypatch, short_presets):
    operations, step = set(), Trainer.step

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments, options=None):
            operations.add(operation.overloadpacket.__name__)
            return operation(*arguments, **options or {})

    def recorded(self):
        with Recorder():
            return step(self)

    monkeypatch.setattr(Trainer, "step", recorded)
    run(random.poisson(9, (32, 32, 3)), preset=preset, steps=2)
    assert "convolution_backward" in operations
    assert not operations & {"_local_scalar_dense", "nonzero", "lift_fresh", "index"}  # these cross to or from the host
