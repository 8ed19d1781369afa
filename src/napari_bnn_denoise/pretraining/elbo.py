"""VDN's evidence lower bound, per pixel and in closed form, and the loss built on it."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..model.networks import NOISE_WINDOW, OPPONENTS, VDN, gather, turn_colours
from .examples import ColourExamples, Examples

PRIOR_SHAPE = NOISE_WINDOW**2 / 2 - 1
TIGHTNESS = 0.01  # ε₀² over an example's mean squared error
OUTLIER = 100  # three times the loss of a typical example


def expected_log_likelihood(squared_residual: Tensor, latent: Tensor, alpha: Tensor, log_beta: Tensor) -> Tensor:
    """E log N(y | z, σ²) for z ~ N(μ, latent) and σ² ~ IG(α, β), given (y − μ)²."""
    precision = alpha * torch.exp(-log_beta)
    return -0.5 * (math.log(2 * math.pi) + log_beta - alpha.digamma() + precision * (squared_residual + latent))


def image_divergence(squared_error: Tensor, latent: Tensor, prior: Tensor) -> Tensor:
    """KL(N(μ, latent) ‖ N(x, prior)), given (μ − x)²."""
    ratio = latent / prior
    return 0.5 * (squared_error / prior + ratio - ratio.log() - 1)


def noise_divergence(alpha: Tensor, log_beta: Tensor, local_noise: Tensor) -> Tensor:
    """KL(IG(α, β) ‖ IG(p²/2 − 1, p²ξ/2))."""
    log_ratio = log_beta - torch.log(NOISE_WINDOW**2 / 2 * local_noise)
    return (
        (alpha - PRIOR_SHAPE) * alpha.digamma()
        + math.lgamma(PRIOR_SHAPE)
        - alpha.lgamma()
        + PRIOR_SHAPE * log_ratio
        + alpha * torch.expm1(-log_ratio)
    )


def _distance(correlation: Tensor, truth: Tensor) -> Tensor:
    return (correlation - truth).square().add(1e-3).sqrt().mean()


def grey_loss(vdn: VDN, batch: Examples, hidden: Tensor, jitter: Tensor) -> tuple[Tensor, Tensor]:
    """The negative ELBO, plus likelihoods for the error variance and the noise's correlation.

    Also returns figures to watch: the error in dB of σ², and the other losses.
    """
    planes = batch.planes.without(hidden)
    noise = vdn.s_net(planes)
    # A whole image gives a better estimate than a crop, but one with errors of its own.
    hint = torch.lerp(noise.correlation.detach(), batch.correlation, 0.3) + jitter
    evidence = gather(planes, noise.variance.detach(), hint)
    estimate = vdn.d_net(evidence)

    def average(term: Tensor) -> Tensor:
        return (term * batch.valid).mean((1, 2, 3), keepdim=True)

    # ε₀² follows each example's own error, so that a dB counts the same in all of them.
    unit = evidence.scale.square()
    error = (estimate.mean - batch.truth).square() / unit
    mean_error = average(error.detach()) + 0.01
    prior = TIGHTNESS * mean_error
    latent = prior * estimate.log_latent.exp()
    image_term = average(image_divergence(error, latent, prior))
    noise_term = average(noise_divergence(noise.alpha, noise.log_beta, batch.local_noise))
    residual = (batch.values - estimate.mean).square()
    likelihood = average((1 - hidden) * expected_log_likelihood(residual, latent * unit, noise.alpha, noise.log_beta))

    error_term = average(estimate.log_error + error.detach() * torch.exp(-estimate.log_error))
    correlation_term = _distance(noise.correlation, batch.correlation)
    losses = image_term + noise_term - likelihood + 8 * error_term
    # One dazzling bead on a black field would otherwise steer its whole batch.
    loss = (losses / (losses.detach() / OUTLIER).clamp_min(1)).mean() + 30 * correlation_term
    figures = [10 * mean_error.log10().mean(), noise_term.mean(), error_term.mean(), correlation_term]
    return loss, torch.stack(figures).detach()


def camera_loss(vdn: VDN, batch: ColourExamples) -> tuple[Tensor, Tensor]:
    """Each example's error in dB, plus likelihoods for its variance, for the noise's, and for the kind of noise."""
    estimate = vdn.camera_net(batch.colours)

    def average(term: Tensor) -> Tensor:
        return (term * batch.valid).mean((1, 2, 3))

    def surprise(squares: Tensor, variance: Tensor) -> Tensor:
        return average(variance.log() + 30 * torch.log1p((squares.detach() + 1e-4) / variance / 30)).mean()

    error, noise = (estimate.mean - batch.truth).square(), batch.values - batch.truth
    image_term = (average(error) + 0.01).log().mean()
    noise_term = surprise(torch.cat([noise, turn_colours(noise, OPPONENTS)], 1).square(), estimate.noise)
    error_term = surprise(error, estimate.error)
    camera_term = F.binary_cross_entropy_with_logits(estimate.camera, batch.camera.expand_as(estimate.camera))
    correlation_term = _distance(estimate.votes.mean((2, 3)), batch.correlation)
    loss = 50 * image_term + 4 * noise_term + 4 * error_term + 2 * camera_term + 20 * correlation_term
    return loss, torch.stack([10 / math.log(10) * image_term, noise_term, error_term, camera_term]).detach()
