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


def _sklearn_em(x: Tensor, means: Tensor, iterations: int) -> None:
    import sklearn
    from sklearn.mixture import GaussianMixture

    data, start, ones = (
        own if x.is_cuda else own.numpy() for own in (x, means, torch.ones_like(means))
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

    logging.disable(logging.WARNING)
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
        long, short = (inputs.time(partial(fit, n), 1.0) for n in (1 + more, 1))
        return max(long - short, 1e-9) / more

    def ours(iterations: int) -> None:
        fit_gmm(frames, start=start, iterations=iterations, tolerance=0)

    def one_by_one(fit: Callable[..., Any]) -> float:
        return update_time(
            lambda n: [fit(x, own, n) for x, own in zip(problems, means, strict=True)]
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


def _sklearn_kmeans(x: Tensor, k: int, restarts: int, indices: bool) -> Tensor:
    from sklearn import cluster, metrics

    found = cluster.KMeans(k, n_init=restarts, max_iter=100, random_state=0).fit(x.numpy())
    if indices:
        metrics.calinski_harabasz_score(x.numpy(), found.labels_)
        metrics.davies_bouldin_score(x.numpy(), found.labels_)
    return torch.from_numpy(found.cluster_centers_)


def _faiss_kmeans(x: Tensor, k: int, restarts: int, indices: bool) -> Tensor:
    """On all frames. It has no indices, and is not charged for them."""
    import faiss

    found = faiss.Kmeans(
        x.shape[1], k, nredo=restarts, max_points_per_centroid=len(x), min_points_per_centroid=1
    )
    found.train(x.numpy())
    return torch.from_numpy(found.centroids)


def _flash_kmeans(x: Tensor, k: int, restarts: int, indices: bool) -> Tensor:
    from flash_kmeans import batch_kmeans_Euclid

    padded = torch.nn.functional.pad(x, (0, -x.shape[1] % 64))[None]
    tries = [
        batch_kmeans_Euclid(padded, k, max_iters=100, tol=1e-2)[1][0, :, : x.shape[1]]
        for _ in range(restarts)
    ]
    return min(tries, key=lambda centres: float(nearest(x, centres)[1].sum()))


def _kmeans_row(
    inputs: Inputs, problems: list[Tensor], counts: range, restarts: int, case: str
) -> Row:
    frames, search, inertia = Frames.of(problems), len(counts) > 1, {}

    def ours() -> None:
        found = kmeans(frames, counts, restarts=restarts)
        inertia["ours"] = found.inertia.flatten().cpu().numpy()
        if search:
            calinski_harabasz(found), davies_bouldin(found)

    def peer(name: str, fit: Callable[..., Tensor]) -> float:
        cases = list(product(problems, counts))
        found: dict[int, Tensor] = {}
        seconds = inputs.time(
            lambda: found.update(enumerate(fit(x, k, restarts, search) for x, k in cases))
        )
        inertia[name] = np.array(
            [float(nearest(x, found[n])[1].double().sum()) for n, (x, _) in enumerate(cases)]
        )
        return seconds

    on_cpu = {"scikit-learn": _sklearn_kmeans, "faiss": _faiss_kmeans}
    peers = on_cpu if inputs.device.type == "cpu" else {"flash-kmeans": _flash_kmeans}
    task = "k = 2…10, 5 restarts, CH and DB" if search else "One k-means fit"
    memory, seconds = extra_memory(ours, inputs.device), inputs.time(ours)
    row = Row(
        task,
        case,
        seconds,
        each_peer({n: partial(peer, n, fit) for n, fit in peers.items()}),
        memory,
    )
    if row.fastest:
        row.quality = (
            f"inertia {100 * (inertia['ours'] / inertia[row.fastest[0]] - 1).max():+.2f}% at worst"
        )
    return row


def search(inputs: Inputs) -> Iterator[Row]:
    if inputs.device.type == "cuda":
        yield _kmeans_row(inputs, inputs.fold, COUNTS, 5, f"a fold ({inputs.origin})")
        return
    for frames, width in (87_000, 60), (8_700, 60), (870_000, 60), (87_000, 13), (87_000, 128):
        x = inputs.frames(inputs.scaled(frames, 50), width)
        yield _kmeans_row(inputs, [x], COUNTS, 5, f"{len(x):,} × {width}")


def one_kmeans(inputs: Inputs) -> Iterator[Row]:
    for frames, width, k in EM_SHAPES:
        x = inputs.frames(inputs.scaled(frames, 2 * k), width)
        yield _kmeans_row(inputs, [x], range(k, k + 1), 1, f"{len(x):,} × {width}, k = {k}")


def _svm_row(inputs: Inputs, x: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> Row:
    from joblib import Parallel, delayed

    subsets = np.array([folds != fold for fold in np.unique(folds)])
    costs, gammas = Svm().costs, [gamma / x.shape[1] for gamma in Svm().gammas]
    found = {}

    def ours() -> None:
        points = torch.from_numpy(x)
        grid = fit_svm(points, labels, costs, gammas, subsets)
        scored = [grid.decision(points[~own], f, votes) for f, own in enumerate(subsets)]
        found["ours"] = np.concatenate([own.flatten() for own in scored])

    def svc() -> None:
        from sklearn.svm import SVC

        def one(own: np.ndarray, gamma: float, cost: float) -> np.ndarray:
            return (
                SVC(C=cost, gamma=gamma, cache_size=1000).fit(x[own], labels[own]).predict(x[~own])
            )

        jobs = (delayed(one)(*case) for case in product(subsets, gammas, costs))
        found["SVC"] = np.concatenate(Parallel(-1, prefer="threads")(jobs))

    case = (
        f"{len(x):,} × {x.shape[1]}, {labels.max() + 1} classes, {len(subsets)} folds × 9 settings"
    )
    memory, seconds = extra_memory(ours, inputs.device), inputs.time(ours)
    row = Row(
        "SVM grid search with scoring",
        case,
        seconds,
        each_peer({"SVC": lambda: inputs.time(svc)}),
        memory,
    )
    if row.fastest:
        row.quality = f"{100 * np.mean(found['ours'] == found['SVC']):.2f}% of labels equal"
    return row


def svm(inputs: Inputs) -> Iterator[Row]:
    x, labels, folds = inputs.pooled()
    usual = np.arange(len(x)) % 4 > 0
    yield _svm_row(inputs, x[usual], labels[usual], folds[usual])
    yield _svm_row(inputs, x[::9], labels[::9], folds[::9])
    yield _svm_row(inputs, x[usual], labels[usual] % 2, folds[usual])
