"""EM, k-means and the SVM grid search, on tensors."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ascgpu.core.frames import Frames
from ascgpu.solvers.gmm import Mixtures, fit_gmm
from ascgpu.solvers.kmeans import kmeans, nearest
from ascgpu.solvers.svm import fit_svm, votes
from ascgpu.solvers.validity import calinski_harabasz, davies_bouldin
from ascgpu.systems.svm import Svm
from experiments.benchmark.inputs import Inputs
from experiments.benchmark.timing import Row, each_peer, extra_memory

EM_SHAPES = [
    (87_000, 60, 16),
    (8_700, 60, 16),
    (870_000, 60, 16),
    (87_000, 13, 2),
    (87_000, 13, 64),
    (87_000, 128, 8),
    (87_000, 60, 512),
]
COUNTS = range(2, 11)
_WARM_UP_FRAMES = 1000


def _sklearn_em(x: Tensor, means: Tensor, iterations: int) -> None:
    import sklearn
    from sklearn.mixture import GaussianMixture

    data, start, ones = (
        part if x.is_cuda else part.numpy() for part in (x, means, torch.ones_like(means))
    )
    given = {"means_init": start, "precisions_init": ones, "weights_init": ones[:, 0] / len(means)}
    with sklearn.config_context(array_api_dispatch=x.is_cuda, assume_finite=True):
        GaussianMixture(
            len(means),
            covariance_type="diag",
            tol=0,
            reg_covar=1e-3,
            max_iter=iterations,
            init_params="random",
            **given,
        ).fit(data)


def _torchgmm_em(x: Tensor, means: Tensor, iterations: int) -> None:
    from torchgmm.bayes import GaussianMixture

    for name in "torchgmm", "pytorch_lightning", "lightning_fabric":
        logging.getLogger(name).setLevel(logging.ERROR)
    trainer = {
        "max_epochs": iterations,
        "enable_progress_bar": False,
        "accelerator": x.device.type,
        "devices": 1,
    }
    GaussianMixture(
        len(means),
        init_means=means,
        convergence_tolerance=0,
        covariance_regularization=1e-3,
        trainer_params=trainer,
    ).fit(x)


def _pomegranate_em(x: Tensor, means: Tensor, iterations: int) -> None:
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    parts = [
        Normal(mean.clone(), torch.ones_like(mean), "diag", 1e-3, check_data=False)
        for mean in means
    ]
    model = GeneralMixtureModel(parts, check_data=False)
    for _ in range(iterations):
        model.summarize(x)
        model.from_summaries()


def _em_row(inputs: Inputs, problems: list[Tensor], count: int, case: str) -> Row:
    """Each contestant's set-up is taken out, as the difference between a long and a short fit."""
    frames = Frames.of(problems)
    means = torch.stack([x[:: len(x) // count][:count] for x in problems])
    start = Mixtures(torch.ones_like(means[..., 0]) / count, means, torch.ones_like(means))
    products = 8 * frames.values.numel() * count
    more = int(np.clip(2e10 * inputs.scale / products, 3, 40))

    def update_time(fit: Callable[[int], Any]) -> float:
        fit(1)  # imports and compilation are not charged
        long, short = (inputs.time(partial(fit, n), 1.0) for n in (1 + more, 1))
        return max(long - short, 1e-9) / more

    def ours(iterations: int) -> None:
        fit_gmm(frames, start=start, iterations=iterations, tolerance=0)

    def one_by_one(fit: Callable[..., Any]) -> float:
        return update_time(
            lambda n: [fit(x, first, n) for x, first in zip(problems, means, strict=True)]
        )

    peers = {"scikit-learn": _sklearn_em, "torchgmm": _torchgmm_em}
    if inputs.device.type == "cpu":
        peers["pomegranate"] = _pomegranate_em
        floor = max(products / inputs.flops, frames.values.nbytes / inputs.bandwidth)
    else:
        floor = frames.values.nbytes / inputs.bandwidth
    memory, seconds = extra_memory(partial(ours, 2), inputs.device), update_time(ours)
    timed = each_peer({name: partial(one_by_one, fit) for name, fit in peers.items()})
    return Row("One EM update", case, seconds, timed, memory, floor)


def em(inputs: Inputs) -> Iterator[Row]:
    if inputs.device.type == "cuda":
        yield _em_row(inputs, inputs.fold, 16, f"a fold ({inputs.origin}), 16 components")
        return
    for frames, width, count in EM_SHAPES:
        x = inputs.frames(inputs.scaled(frames, 2 * count), width)
        yield _em_row(inputs, [x], count, f"{len(x):,} × {width}, {count} components")


def _sklearn_kmeans(x: Tensor, k: int, restarts: int, indices: bool, mini: bool = False) -> Tensor:
    from sklearn import cluster, metrics

    kind = cluster.MiniBatchKMeans if mini else cluster.KMeans
    model = kind(k, n_init=restarts, max_iter=100, random_state=0).fit(x.numpy())
    if indices:
        metrics.calinski_harabasz_score(x.numpy(), model.labels_)
        metrics.davies_bouldin_score(x.numpy(), model.labels_)
    return torch.from_numpy(model.cluster_centers_)


def _faiss_kmeans(x: Tensor, k: int, restarts: int, indices: bool, sample: bool = False) -> Tensor:
    """It has no indices, and is not charged for them. By default it takes 256 frames a centre."""
    import faiss

    limits = {} if sample else {"max_points_per_centroid": len(x)}
    model = faiss.Kmeans(x.shape[1], k, nredo=restarts, min_points_per_centroid=1, **limits)
    model.train(x.numpy())
    return torch.from_numpy(model.centroids)


def _flash_kmeans(x: Tensor, k: int, restarts: int, indices: bool) -> Tensor:
    from flash_kmeans import batch_kmeans_Euclid

    padded = torch.nn.functional.pad(x, (0, -x.shape[1] % 64))[None]
    tries = [
        batch_kmeans_Euclid(padded, k, max_iters=100, tol=1e-2)[1][0, :, : x.shape[1]]
        for _ in range(restarts)
    ]
    return min(tries, key=lambda centres: float(nearest(x, centres)[1].sum()))


def _kmeans_peers(device: torch.device, sampling: bool) -> dict[str, Callable[..., Tensor]]:
    if device.type == "cuda":
        return {"flash-kmeans": _flash_kmeans}
    if not sampling:
        return {"scikit-learn": _sklearn_kmeans, "faiss": _faiss_kmeans}
    return {
        "MiniBatchKMeans": partial(_sklearn_kmeans, mini=True),
        "faiss's default": partial(_faiss_kmeans, sample=True),
    }


def _kmeans_row(
    inputs: Inputs,
    problems: list[Tensor],
    counts: range,
    restarts: int,
    case: str,
    sampling: bool = False,
) -> Row:
    """Against the peers that use all frames or, with `sampling`, those that may sample as we do."""
    frames, is_search = Frames.of(problems), len(counts) > 1
    cases = list(product(problems, counts))
    inertia: dict[str, np.ndarray] = {}

    def ours() -> None:
        clustering = kmeans(frames, counts, restarts=restarts)
        inertia["ours"] = clustering.inertia.flatten().cpu().numpy()
        if is_search:
            calinski_harabasz(clustering), davies_bouldin(clustering)

    def time_peer(name: str, fit: Callable[..., Tensor]) -> float:
        # Imports and compilation are not charged. A GPU's peer may compile for every shape.
        for x, k in cases:
            fit(x if x.is_cuda else x[: max(_WARM_UP_FRAMES, 2 * k)], k, 1, is_search)
        centres: dict[int, Tensor] = {}
        seconds = inputs.time(
            lambda: centres.update(enumerate(fit(x, k, restarts, is_search) for x, k in cases))
        )
        inertia[name] = np.array(
            [float(nearest(x, centres[n])[1].double().sum()) for n, (x, _) in enumerate(cases)]
        )
        return seconds

    task = "k = 2…10, 5 restarts, CH and DB" if is_search else "One k-means fit"
    memory, seconds = extra_memory(ours, inputs.device), inputs.time(ours)
    peers = _kmeans_peers(inputs.device, sampling)
    timed = each_peer({name: partial(time_peer, name, fit) for name, fit in peers.items()})
    gaps = ", ".join(
        f"{100 * (inertia['ours'] / inertia[name] - 1).max():+.2f}% against {name}"
        for name in peers
        if name in inertia
    )
    note = "all sample" if sampling else "our restarts run on a sample, theirs on all frames"
    quality = f"{note}; our inertia at worst {gaps}" if gaps else ""
    task += ", against peers that sample" if sampling else ""
    return Row(task, case, seconds, timed, memory, quality=quality)


def search(inputs: Inputs) -> Iterator[Row]:
    if inputs.device.type == "cuda":
        yield _kmeans_row(inputs, inputs.fold, COUNTS, 5, f"a fold ({inputs.origin})")
        return
    shapes = (87_000, 60), (8_700, 60), (260_000, 60), (87_000, 13), (87_000, 128)
    for sampling, (frames, width) in product((False, True), shapes):
        x = inputs.frames(inputs.scaled(frames, 50), width)
        yield _kmeans_row(inputs, [x], COUNTS, 5, f"{len(x):,} × {width}", sampling)


def one_kmeans(inputs: Inputs) -> Iterator[Row]:
    for sampling, (frames, width, k) in product((False, True), EM_SHAPES):
        x = inputs.frames(inputs.scaled(frames, 2 * k), width)
        yield _kmeans_row(
            inputs, [x], range(k, k + 1), 1, f"{len(x):,} × {width}, k = {k}", sampling
        )


def _svm_row(inputs: Inputs, x: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> Row:
    from joblib import Parallel, delayed

    subsets = np.array([folds != fold for fold in np.unique(folds)])
    costs, gammas = Svm().costs, [gamma / x.shape[1] for gamma in Svm().gammas]
    predictions = {}

    def ours() -> None:
        points = torch.from_numpy(x)
        grid = fit_svm(points, labels, costs, gammas, subsets)
        scored = [grid.decision(points[~train], f, votes) for f, train in enumerate(subsets)]
        predictions["ours"] = np.concatenate([fold.flatten() for fold in scored])

    def time_svc() -> float:
        from sklearn.svm import SVC

        def one(train: np.ndarray, gamma: float, cost: float) -> np.ndarray:
            return (
                SVC(C=cost, gamma=gamma, cache_size=1000)
                .fit(x[train], labels[train])
                .predict(x[~train])
            )

        def grid() -> None:
            jobs = (delayed(one)(*case) for case in product(subsets, gammas, costs))
            predictions["SVC"] = np.concatenate(Parallel(-1, prefer="threads")(jobs))

        one(subsets[0], gammas[0], costs[0])  # warms it up
        return inputs.time(grid)

    case = (
        f"{len(x):,} × {x.shape[1]}, {labels.max() + 1} classes, {len(subsets)} folds × 9 settings"
    )
    memory, seconds = extra_memory(ours, inputs.device), inputs.time(ours)
    row = Row(
        "SVM grid search with scoring",
        case,
        seconds,
        each_peer({"SVC": time_svc}),
        memory,
    )
    if row.fastest:
        row.quality = (
            f"{100 * np.mean(predictions['ours'] == predictions['SVC']):.2f}% of labels equal"
        )
    return row


def svm(inputs: Inputs) -> Iterator[Row]:
    x, labels, folds = inputs.pooled()
    usual = np.arange(len(x)) % 4 > 0
    yield _svm_row(inputs, x[usual], labels[usual], folds[usual])
    yield _svm_row(inputs, x[::9], labels[::9], folds[::9])
    yield _svm_row(inputs, x[usual], labels[usual] % 2, folds[usual])
