"""Gaussian mixtures with diagonal covariances, fitted by EM, many problems in one call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, FramesLike
from ascgpu.parallel import serial_ops
from ascgpu.solvers.kernels import IMPOSSIBLE, looks_at, passes
from ascgpu.solvers.kmeans import kmeans
from ascgpu.solvers.seeding import rough_moments, sample

_LN2 = math.log(2)
_STARVED = 1e-3  # a component with less than this share of one frame is dropped


@dataclass(frozen=True)
class Mixtures:
    """P mixtures of up to K components. An unused component has weight 0."""

    weights: Tensor  # [P, K]
    means: Tensor  # [P, K, D]
    variances: Tensor  # [P, K, D]

    @serial_ops()
    def log_likelihood(self, data: FramesLike) -> Tensor:
        """Each of N sequences' mean log-likelihood a frame, under each mixture: [N, P]."""
        frames, device = Frames.of(data), self.means.device
        if frames.width != self.means.shape[2]:
            raise ValueError(f"expected {self.means.shape[2]} values a frame, got {frames.width}")
        shift = (self.means * self.weights[..., None]).sum(1).mean(0).float()
        linear, bias = _linear_form(self.weights, self.means.double() - shift, self.variances)
        totals = passes(device).gmm_scores(frames, shift, linear, bias)
        return totals * _LN2 / torch.as_tensor(frames.lengths, device=device)[:, None]

    @serial_ops()
    def statistics(self, data: FramesLike) -> tuple[Tensor, Tensor, Tensor]:
        """Under the first mixture, each of N sequences' Σ r, Σ r·u and Σ r·u², u = (x - μ) / σ.

        Shapes: [N, K], [N, K, D] and [N, K, D].
        """
        frames, device = Frames.of(data), self.means.device
        shift = (self.means[0] * self.weights[0, :, None]).sum(0).float()
        means, variances = self.means[:1].double() - shift, self.variances[:1]
        shared = shift[None], *_linear_form(self.weights[:1], means, variances)
        totals = passes(device).gmm_statistics(
            frames,
            *(part.repeat_interleave(len(frames), 0) for part in shared),
            np.full(len(frames), means.shape[1]),
            torch.ones(len(frames), dtype=torch.bool, device=device),
        )
        mass, (sums, squares) = totals[..., -2:-1], totals[..., :-2].chunk(2, 2)
        first = sums - mass * means
        second = (squares - (sums + first) * means) / variances
        return mass[..., 0].float(), (first / variances.sqrt()).float(), second.float()


def _linear_form(weights: Tensor, means: Tensor, variances: Tensor) -> tuple[Tensor, Tensor]:
    """Coefficients [P, K, 2D] of [x, x²], and offsets [P, K], of the log2 weighted densities."""
    precisions = variances.double().reciprocal()
    scaled = means * precisions
    volume = (means * scaled + (2 * math.pi * variances).float().log()).sum(2)
    bias = ((weights.log() - 0.5 * volume) / _LN2).clamp(min=IMPOSSIBLE)
    return (torch.cat([scaled, -0.5 * precisions], 2) / _LN2).float(), bias.float()


def _maximise(totals: Tensor, lengths: Tensor, regularisation: float) -> tuple[Tensor, ...]:
    mass = totals[..., -2]
    means, squares = (totals[..., :-2] / mass.clamp(min=_STARVED)[..., None]).chunk(2, 2)
    variances = (squares - means.square()).clamp_(min=0).add_(regularisation)
    return mass * (mass > _STARVED) / lengths[:, None], means, variances


def _warm_up_sizes(lengths: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """An eighth of each problem, within bounds; or all of it, where a sample would save little."""
    sizes = np.clip(lengths // 8, 256 * counts, 2048 * counts)
    return np.where(2 * sizes < lengths, sizes, lengths)


@serial_ops()
def fit_gmm(
    data: FramesLike,
    components: int | Sequence[int] | np.ndarray = 16,
    *,
    iterations: int = 40,
    tolerance: float = 1e-3,
    regularisation: float = 1e-3,
    warm_up: float = 0.75,
    seed: int = 0,
    start: Mixtures | None = None,
    device: torch.device | None = None,
) -> tuple[Mixtures, Tensor]:
    """Fit one mixture to each of the P sequences of `data`, from k-means or from `start`.

    From k-means, a large problem spends the first `warm_up` of its iterations on a sample. A
    problem stops once its mean log-likelihood changes by less than `tolerance`. Also returns that
    likelihood before each update: [P, iterations], NaN where a problem was at rest.
    """
    frames = Frames.of(data)
    device = device or frames.values.device
    counts = np.broadcast_to(start.weights.shape[1] if start else components, len(frames))
    if not regularisation > 0:
        raise ValueError(f"expected a positive regularisation, got {regularisation}")
    shift, _ = rough_moments(frames, device)
    turn = 0 if start else min(int(warm_up * iterations), iterations - 1)
    sizes = _warm_up_sizes(frames.lengths, counts) if turn else frames.lengths
    sampled = torch.as_tensor(sizes < frames.lengths, device=device)
    current = sample(frames, sizes, seed, device) if (sizes < frames.lengths).any() else frames
    lengths = torch.as_tensor(sizes, device=device)
    active = torch.ones_like(sampled)

    def update(parameters: Sequence[Tensor]) -> tuple[tuple[Tensor, ...], Tensor]:
        linear, bias = _linear_form(*parameters)
        totals = passes(device).gmm_statistics(current, shift, linear, bias, counts, active)
        return _maximise(totals, lengths, regularisation), totals[:, 0, -1] * _LN2 / lengths

    parameters: Sequence[Tensor]
    if start:
        means = start.means.to(device).double() - shift[:, None]
        parameters = start.weights.to(means), means, start.variances.to(means)
    else:
        found = kmeans(
            frames,
            counts[:, None],
            restarts=1,
            tolerance=1e-3,
            seed=seed,
            rough=True,
            device=device,
        )
        means = found.centres[:, 0].double() - shift[:, None]
        # Equal and very narrow components give each frame to its nearest centre.
        narrow = 1e-3 * (found.inertia / found.sizes.sum(2) / frames.width + regularisation)
        filled = (found.sizes[:, 0] > 0).double()
        parameters, _ = update((filled, means, narrow[:, :, None].expand_as(means)))

    history = lengths.new_full((len(frames), iterations), torch.nan, dtype=torch.float64)
    before = history[:, 0].clone()
    for phase in (range(turn), range(turn, iterations)):
        for iteration in phase:
            updated, likelihood = update(parameters)
            parameters = [
                torch.where(active.view(-1, *[1] * (new.ndim - 1)), new, old)
                for new, old in zip(updated, parameters, strict=True)
            ]
            history[:, iteration] = likelihood.where(active, torch.nan)
            active, before = active & ~((likelihood - before).abs() < tolerance), likelihood
            if looks_at(iteration, device) and not active.any():
                break
        current, lengths = frames, torch.as_tensor(frames.lengths, device=device)
        active, before = active | sampled, before.masked_fill(sampled, torch.nan)
    weights, means, variances = parameters
    return Mixtures(weights.float(), (means + shift[:, None]).float(), variances.float()), history
