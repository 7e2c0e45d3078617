import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score

from ascgpu.solvers.kmeans import kmeans, nearest
from ascgpu.solvers.validity import calinski_harabasz, davies_bouldin


def blobs(seed, count=3000, width=7, centres=5):
    rng = np.random.default_rng(seed)
    means = 2 * rng.standard_normal((centres, width))
    points = means[rng.integers(centres, size=count)] + rng.standard_normal((count, width))
    return torch.tensor(points, dtype=torch.float32)


@pytest.mark.parametrize("seed,k", [(0, 2), (1, 5), (2, 9)])
def test_equals_scikit_learn_from_the_same_start(seed, k):
    x = blobs(seed)
    ours = kmeans(x, k, start=x[None, None, :k], tolerance=0, iterations=300)
    theirs = KMeans(k, init=x[:k].numpy(), n_init=1, tol=0).fit(x.double().numpy())
    np.testing.assert_allclose(ours.centres[0, 0], theirs.cluster_centers_, atol=1e-4)
    assert ours.inertia.item() == pytest.approx(theirs.inertia_, rel=1e-5)
    assert (nearest(x, ours.centres[0, 0])[0].numpy() == theirs.labels_).all()
    ch, db = calinski_harabasz_score(x, theirs.labels_), davies_bouldin_score(x, theirs.labels_)
    assert calinski_harabasz(ours).item() == pytest.approx(ch, rel=1e-4)
    assert davies_bouldin(ours).item() == pytest.approx(db, rel=1e-4)


def test_search_finds_the_true_count_at_scikit_learns_inertia():
    x = blobs(3, 20_000, 20)
    clustering = kmeans(x, range(2, 9))
    assert calinski_harabasz(clustering).argmax() == davies_bouldin(clustering).argmin() == 5 - 2
    for k, inertia in zip(range(2, 9), clustering.inertia[0], strict=True):
        assert inertia < 1.005 * KMeans(k, n_init=5, random_state=0).fit(x.numpy()).inertia_


def test_a_problem_does_not_depend_on_its_neighbours():
    problems = [blobs(0, 9000), blobs(1, 37), blobs(2, 700) * 100]
    counts = np.array([[2, 4], [3, 9], [6, 5]])
    together = kmeans(problems, counts)
    for index, problem in enumerate(problems):
        alone = kmeans(problem, counts[index])
        for solution, k in enumerate(counts[index]):
            assert torch.equal(
                alone.centres[0, solution, :k], together.centres[index, solution, :k]
            )


def test_an_empty_cluster_takes_the_farthest_point():
    x = torch.cat([blobs(0, 200, 2, 1), torch.tensor([[40.0, 40.0]])])
    clustering = kmeans(x, 2, start=torch.tensor([[[[0.0, 0.0], [-900.0, -900.0]]]]))
    assert clustering.centres[0, 0, 1].tolist() == pytest.approx([40, 40], abs=1e-3)


def test_a_degenerate_clustering_never_wins():
    clustering = kmeans(torch.eye(3).repeat(50, 1), range(2, 7))
    assert clustering.centres.isfinite().all()
    assert davies_bouldin(clustering)[0].isfinite().tolist() == [True, True, False, False, False]
    assert calinski_harabasz(clustering).argmax() == davies_bouldin(clustering).argmin() == 1


def test_a_code_for_missing_values_does_not_blur_the_other_columns():
    x = torch.cat([blobs(0, 2000, 2, 2), 9999.0 * (torch.arange(2000) % 2)[:, None]], 1)
    ours = kmeans(x, 4, start=x[None, None, :4], tolerance=0)
    theirs = KMeans(4, init=x[:4].numpy(), n_init=1, tol=0).fit(x.double().numpy())
    np.testing.assert_allclose(ours.centres[0, 0], theirs.cluster_centers_, atol=1e-3)
    assert ours.inertia.item() == pytest.approx(theirs.inertia_, rel=1e-5)


def test_a_frame_that_is_no_number_is_refused():
    x = blobs(0, 300)
    x[7, 0] = torch.nan
    with pytest.raises(ValueError, match="finite"):
        kmeans(x, 3)
