"""Gaussian mixtures with diagonal covariances, fitted by EM, many problems in one call."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames, FramesLike, upload
from ascgpu.runtime.modes import in_default_modes
from ascgpu.solvers.densities import FLOAT32_REACH, FLOAT64_REACH, LN2, EmState, linear_form, reach
from ascgpu.solvers.kernels import checks_convergence, passes, tiled
from ascgpu.solvers.kmeans import kmeans, rough_moments, sample, whole_lanes

_UPDATES_A_SAMPLE = 6
_VALUES_HELD = {"cpu": 1 << 21, "cuda": 1 << 26}  # intermediate values at a time


@dataclass(frozen=True)
class Mixtures:
    """P mixtures of up to K components. An unused component has weight 0."""

    weights: Tensor  # [P, K]
    means: Tensor  # [P, K, D]
    variances: Tensor  # [P, K, D]

    def select(self, which: slice | Tensor) -> Mixtures:
        return Mixtures(self.weights[which], self.means[which], self.variances[which])

    def _centred(self, width: int) -> tuple[Tensor, Tensor, Tensor]:
        """A shift [D] for all mixtures, their means about it, and their `reach` [P] on the host."""
        if width != self.means.shape[2]:
            raise ValueError(f"expected {self.means.shape[2]} values a frame, got {width}")
        shift = (self.means * self.weights[..., None]).sum(1).mean(0).float()
        means = self.means.double() - shift
        return shift, means, reach(self.weights, means, self.variances).cpu()

    def _exact_statistics(self, frames: Frames) -> Tensor:
        """Of all sequences, under the only mixture."""
        counts = np.full(len(frames), self.means.shape[1])
        return tiled.exact_statistics(frames, self.weights, self.means, self.variances, counts)

    @in_default_modes
    def log_likelihood(self, data: FramesLike) -> Tensor:
        """Each of N sequences' mean log-likelihood a frame, under each mixture: [N, P]."""
        frames, device = Frames.of(data), self.means.device
        shift, means, reaches = self._centred(frames.width)
        totals = means.new_empty(len(frames), len(means))
        wide, narrowest = reaches <= FLOAT32_REACH, reaches > FLOAT64_REACH
        for dtype, suited in (torch.float32, wide), (torch.float64, ~wide & ~narrowest):
            if suited.any():
                which = upload(np.flatnonzero(suited.numpy()), device)
                form = linear_form(self.weights[which], means[which], self.variances[which], dtype)
                totals[:, which] = passes(device, dtype).gmm_scores(frames, shift.to(dtype), *form)
        for index in np.flatnonzero(narrowest.numpy()):
            mixture = self.select(slice(index, index + 1))
            totals[:, index] = mixture._exact_statistics(frames)[:, 0, -1]
        return totals * LN2 / upload(frames.lengths, device)[:, None]

    @in_default_modes
    def log_densities(self, points: Tensor) -> Tensor:
        """Under the first mixture, the log weighted densities of [N, D]: [N, K] float64."""
        first = self.select(slice(1))
        shift, means, reaches = first._centred(points.shape[1])
        narrowest = reaches[0] > FLOAT64_REACH
        linear, bias = linear_form(first.weights, means, first.variances, torch.float64)
        (slopes, curvatures), offsets = (linear[0].T * LN2).chunk(2), bias[0] * LN2
        values_a_row = 2 * (means.numel() if narrowest else sum(means.shape))
        logs = []
        for some in points.split(max(1, _VALUES_HELD[shift.device.type] // values_a_row)):
            centred = some.to(shift.device) - shift[None].double()
            if narrowest:
                squares = (centred - means[0, :, None]).square_()
                logs.append(
                    tiled.exact_log_densities(squares, first.weights[0], first.variances[0]).T
                )
            else:
                linear_part = torch.addmm(offsets, centred, slopes)
                logs.append(linear_part.addmm_(centred.square_(), curvatures))
        return torch.cat(logs)

    @in_default_modes
    def statistics(self, data: FramesLike) -> tuple[Tensor, Tensor, Tensor]:
        """Under the first mixture, each of N sequences' Σ r, Σ r·u and Σ r·u², u = (x - μ) / σ.

        Shapes: [N, K], [N, K, D] and [N, K, D].
        """
        frames, device, mixture = Frames.of(data), self.means.device, self.select(slice(1))
        shift, means, reaches = mixture._centred(frames.width)
        dtype = torch.float32 if reaches[0] <= FLOAT32_REACH else torch.float64
        form = shift[None].to(dtype), *linear_form(mixture.weights, means, mixture.variances, dtype)
        means, precisions = means[0].to(dtype), self.variances[0].to(dtype).reciprocal()

        def about_the_means(some: Frames) -> tuple[Tensor, Tensor, Tensor]:
            if reaches[0] > FLOAT64_REACH:
                totals = mixture._exact_statistics(some)
                deviations, squares = totals[..., :-2].chunk(2, 2)
                return totals[..., -2], deviations, squares
            counts = np.full(len(some), len(means))
            every = torch.ones(len(some), dtype=torch.bool, device=device)
            totals = passes(device, dtype).gmm_statistics(some, *form, counts, every, dtype)
            sums, squares = totals[..., :-2].chunk(2, 2)
            deviations = sums - totals[..., -2:-1] * means
            return totals[..., -2], deviations, squares.sub_(sums.add_(deviations).mul_(means))

        mass = torch.empty(len(frames), len(means), device=device)
        first, second = (mass.new_empty(len(frames), *means.shape) for _ in range(2))
        step = max(1, _VALUES_HELD[device.type] // (2 * means.numel()))
        for start in range(0, len(frames), step):
            block = slice(start, start + step)
            mass[block], deviations, squares = about_the_means(
                frames.select(np.arange(len(frames))[block])
            )
            torch.mul(deviations, precisions.sqrt(), out=first[block])
            torch.mul(squares, precisions, out=second[block])
        return mass, first, second


@dataclass(frozen=True)
class _Em:
    """The mathematics of EM for P problems. `_fit` decides which frames it sees, and how often."""

    shift: Tensor  # [P, D], in the precision of the E-step
    counts: np.ndarray  # [P] components
    regularisation: float
    tolerance: float

    def state(self, weights: Tensor, means: Tensor, variances: Tensor) -> EmState:
        """The state before any update, for means [P, K, D] in the frames' own units."""
        means = means.to(self.shift.device, torch.float64) - self.shift[:, None]
        weights, variances = weights.to(means).contiguous(), variances.to(means).contiguous()
        form = linear_form(weights, means, variances, self.shift.dtype)
        unknown = means.new_full((len(means),), torch.nan)
        return EmState(weights, means.contiguous(), variances, *form, unknown, unknown.isnan())

    def update(self, state: EmState, frames: Frames, lengths: Tensor) -> EmState:
        """One E-step and one M-step of the active problems."""
        steps = passes(self.shift.device, self.shift.dtype)
        totals = steps.gmm_statistics(
            frames, self.shift, state.linear, state.bias, self.counts, state.active
        )
        return steps.gmm_m_step(totals, state, lengths, self.regularisation, self.tolerance)

    def iterate(self, state: EmState, frames: Frames, history: Tensor) -> EmState:
        """Update until convergence, filling at most the columns of `history` [P, iterations]."""
        lengths = upload(frames.lengths, self.shift.device)
        for iteration in range(history.shape[1]):
            state = self.update(state, frames, lengths)
            history[:, iteration] = state.likelihood
            if checks_convergence(iteration, self.shift.device) and not state.active.any():
                break
        return state

    def from_kmeans(self, frames: Frames, some: Frames, seed: int) -> EmState:
        """Components with the moments, in the sample `some`, of rough clusters of `frames`."""
        device = self.shift.device
        clusters = kmeans(
            frames,
            self.counts[:, None],
            restarts=1,
            tolerance=1e-3,
            seed=seed,
            rough=True,
            device=device,
        )
        centres, sizes = clusters.centres[:, 0], clusters.sizes[:, 0]
        # Equal and very narrow components give each frame to its nearest centre.
        variance = clusters.inertia[:, 0] / sizes.sum(1) / frames.width + self.regularisation
        narrow = self.state(sizes > 0, centres, 1e-3 * variance[:, None, None].expand_as(centres))
        state = self.update(narrow, some, upload(some.lengths, device))
        return state._replace(likelihood=narrow.likelihood)


class _ExactEm(_Em):
    """The same on moments about each component's own mean, which do not cancel."""

    def update(self, state: EmState, frames: Frames, lengths: Tensor) -> EmState:
        means, counts = state.means + self.shift[:, None], self.counts * state.active.cpu().numpy()
        totals = tiled.exact_statistics(frames, state.weights, means, state.variances, counts)
        unmoved = state._replace(means=torch.zeros_like(means))
        moves = tiled.gmm_m_step(totals, unmoved, lengths, self.regularisation, self.tolerance)
        return moves._replace(means=state.means + moves.means)


def _sample_sizes(lengths: np.ndarray, counts: np.ndarray, large: bool) -> np.ndarray:
    """A sixteenth or a quarter of each problem, within bounds; all, if that would save little."""
    part, least, most = (4, 256, 4096) if large else (16, 128, 1024)
    sizes = whole_lanes(np.clip(lengths // part, least * counts, most * counts))
    return np.where(3 * sizes < 2 * lengths, sizes, lengths)


def _stages(
    frames: Frames, counts: np.ndarray, iterations: int, warm_ups: int
) -> list[tuple[slice, np.ndarray]]:
    """Ranges of iterations, and how many frames [P] of each problem they see.

    The warm-up draws new samples as it goes, so that a mixture cannot adapt to one, and its last
    sixth draws larger ones.
    """
    small = warm_ups - warm_ups // 6
    edges = [*range(0, small, _UPDATES_A_SAMPLE), *range(small, warm_ups, _UPDATES_A_SAMPLE)]
    stages = [
        (slice(first, end), _sample_sizes(frames.lengths, counts, large=first >= small))
        for first, end in pairwise([*edges, warm_ups])
    ]
    return [*stages, (slice(warm_ups, iterations), frames.lengths)]


def _fit(
    em: _Em, frames: Frames, start: Mixtures | None, iterations: int, warm_ups: int, seed: int
) -> tuple[EmState, Tensor, Tensor]:
    """The schedule: `warm_ups` updates on samples of each large problem, the rest on all of it.

    Also returns the likelihoods, and the `reach` [P] that each problem needed.
    """
    device = em.shift.device
    state = first = em.state(start.weights, start.means, start.variances) if start else None
    history = torch.full((len(frames), iterations), torch.nan, dtype=torch.float64, device=device)
    was_sampled = np.zeros(len(frames), bool)
    for stage, (updates, sizes) in enumerate(_stages(frames, em.counts, iterations, warm_ups)):
        sampled = sizes < frames.lengths
        some = sample(frames, sizes, [seed, stage], device) if sampled.any() else frames
        if not state:
            state = first = em.from_kmeans(frames, some, seed)
        if was_sampled.any():  # converging on other frames does not count
            resumed = upload(was_sampled, device)
            likelihood = state.likelihood.masked_fill(resumed, torch.nan)
            state = state._replace(likelihood=likelihood, active=state.active | resumed)
        state, was_sampled = em.iterate(state, some, history[:, updates]), sampled
    assert state and first
    # Round-off can starve a narrow component, and the mixture that is left then looks wide enough.
    lost = first.weights * (state.weights == 0)
    return state, history, reach(*state[:3]).maximum(reach(lost, *first[1:3]))


@in_default_modes
def fit_gmm(
    data: FramesLike,
    components: int | Sequence[int] | np.ndarray = 16,
    *,
    iterations: int = 40,
    tolerance: float = 1e-3,
    regularisation: float = 1e-3,
    warm_up: float = 0.95,
    seed: int = 0,
    start: Mixtures | None = None,
    device: torch.device | None = None,
) -> tuple[Mixtures, Tensor]:
    """Fit one mixture to each of the P sequences of `data`, from k-means or from `start`.

    From k-means, a large problem spends the first `warm_up` of its iterations on samples. A
    problem stops once its mean log-likelihood changes by less than `tolerance`. Also returns that
    likelihood before each update: [P, iterations], NaN where a problem was at rest.

    A problem whose components come out too narrow for float32 is fitted again in float64, and if
    they are too narrow for that, from plain differences. So the values may have any scale.
    """
    frames = Frames.of(data)
    device = device or frames.values.device
    counts = np.broadcast_to(start.weights.shape[1] if start else components, len(frames))
    if not regularisation > 0:
        raise ValueError(f"expected a positive regularisation, got {regularisation}")
    shift, _ = rough_moments(frames, device)
    schedule = iterations, 0 if start else min(int(warm_up * iterations), iterations - 1), seed
    em = _Em(shift, counts, regularisation, tolerance)
    state, history, reaches = _fit(em, frames, start, *schedule)
    weights, means, variances = state[:3]

    for limit, finer in (FLOAT32_REACH, _Em), (FLOAT64_REACH, _ExactEm):
        again = (reaches > limit).cpu().nonzero()[:, 0]
        if not len(again):
            break
        em = finer(shift[again].double(), counts[again.numpy()], regularisation, tolerance)
        problems, starts = frames.select(again.numpy()), start.select(again) if start else None
        state, history[again], reaches[again] = _fit(em, problems, starts, *schedule)
        for rough, precise in zip((weights, means, variances), state, strict=False):
            rough[again, : precise.shape[1]] = precise
    return Mixtures(weights.float(), (means + shift[:, None]).float(), variances.float()), history
