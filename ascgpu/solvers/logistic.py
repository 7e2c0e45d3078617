"""Multi-class logistic fusion as FoCal defines it: one weight a system, one offset a class."""

import torch
from torch import Tensor

from ascgpu.runtime.modes import in_default_modes


@in_default_modes
def fit_fusion(
    scores: Tensor, labels: Tensor, *, ridge: float = 1e-4, offsets: bool = True
) -> tuple[Tensor, Tensor]:
    """Weights [S] and offsets [C] for scores [S, N, C], by Newton's method.

    Minimises the cross-entropy of Σ weight·score + offset, with classes weighted equally, plus
    ridge/2 · (Σ (weight·scale)² + Σ offset²). A system's scale is the root mean square of its
    scores about each trial's mean, so the ridge does not depend on units.
    """
    systems, _, classes = scores.shape
    labels = labels.to(scores.device)
    scores = scores.double() - scores.double().mean(2, keepdim=True)
    scales = scores.square().mean((1, 2)).sqrt().clamp(min=1e-12)
    scores = scores / scales[:, None, None]
    truth = torch.nn.functional.one_hot(labels, classes).double()
    sizes = truth.sum(0)
    trial_weights = 1 / (sizes[labels] * (sizes > 0).sum())
    free = torch.cat([torch.ones_like(scales), (sizes > 0).double() * offsets])

    def log_posteriors(theta: Tensor) -> Tensor:
        return (torch.tensordot(theta[:systems], scores, 1) + theta[systems:]).log_softmax(1)

    def loss(theta: Tensor) -> Tensor:
        return 0.5 * ridge * theta @ theta - trial_weights @ (log_posteriors(theta) * truth).sum(1)

    theta = torch.zeros_like(free)
    for _ in range(100):
        posteriors = log_posteriors(theta).exp()
        weighted = trial_weights[:, None] * posteriors
        errors = weighted - trial_weights[:, None] * truth
        gradient = torch.cat([(scores * errors).sum((1, 2)), errors.sum(0)]) * free + ridge * theta
        deviations = scores - (scores * posteriors).sum(2, keepdim=True)
        cross = (deviations * weighted).sum(1)  # [S, C]
        top = torch.cat([(deviations * weighted).flatten(1) @ deviations.flatten(1).T, cross], 1)
        bottom = torch.cat([cross.T, weighted.sum(0).diag() - weighted.T @ posteriors], 1)
        hessian = torch.cat([top, bottom]) * free * free[:, None]
        hessian.diagonal().add_(max(ridge, 1e-12))
        step = torch.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-14:
            break
        last_loss = loss(theta)
        for _ in range(40):
            if loss(theta - step) <= last_loss:
                break
            step /= 2
        theta = theta - step
    return theta[:systems] / scales, theta[systems:]


def fit_without_negatives(
    scores: Tensor, labels: Tensor, ridge: float, offsets: bool = True
) -> tuple[Tensor, Tensor]:
    """FoCal's fit, dropping the members that it would count against their own decisions.

    On few clips, a useless member looks reliably wrong: a held-out class is always the rarer one.
    """
    kept, weights = list(range(len(scores))), scores.new_zeros(len(scores))
    while kept:
        kept_weights, by_class = fit_fusion(scores[kept], labels, ridge=ridge, offsets=offsets)
        if kept_weights.min() >= 0:
            weights[kept] = kept_weights
            return weights, by_class
        del kept[int(kept_weights.argmin())]
    return weights + 1e-3, torch.zeros_like(by_class)
