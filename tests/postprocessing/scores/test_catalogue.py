"""Each OOD score against its formula in NumPy, and the scores in sweeps."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from sklearn.preprocessing import normalize
from torch import nn

import uq_bench
from uq_bench.postprocessing.scores import bank, shaping

SCORE_NAMES = ["max_logit", "energy", "mahalanobis", "relative_mahalanobis", "knn", "vim"]


def compute_score(problem, name, **options):
    predictor = uq_bench.fit("vanilla", problem.head, problem.loader, scores={"names": name, **options})
    return predictor(problem.images).scores[name].numpy()


def compute_logits(problem, features):
    return features @ problem.weight.T + problem.bias


def compute_min_distance(train, labels, test):
    means = np.stack([train[labels == label].mean(0) for label in np.unique(labels)])
    covariance = np.cov(train - means[labels], rowvar=False, bias=True)
    covariance += 1e-6 * covariance.diagonal().mean() * np.eye(len(covariance))
    return cdist(test, means, "mahalanobis", VI=np.linalg.inv(covariance)).min(1) ** 2


def test_max_logit_and_energy(problem):
    logits = problem.test @ problem.weight.T + problem.bias
    assert_allclose(compute_score(problem, "max_logit"), -logits.max(1), atol=1e-6)
    assert_allclose(compute_score(problem, "energy"), -logsumexp(logits, 1), atol=1e-6)


def test_single_logit_scores_are_symmetric():
    head = nn.Linear(1, 1, bias=False)
    nn.init.ones_(head.weight)
    scores = uq_bench.fit("vanilla", head, scores=SCORE_NAMES[:2])(
        torch.tensor([[-4.0], [0.0], [4.0]])
    ).scores
    assert scores["max_logit"].tolist() == [-2, 0, -2]
    assert_allclose(scores["energy"], -np.log(2 * np.cosh([2, 0, 2])))


def test_mahalanobis_and_relative_mahalanobis(problem):
    per_class = compute_min_distance(problem.train, problem.labels, problem.test)
    pooled = compute_min_distance(problem.train, 0 * problem.labels, problem.test)
    assert_allclose(compute_score(problem, "mahalanobis"), per_class, rtol=1e-6)
    assert_allclose(compute_score(problem, "relative_mahalanobis"), per_class - pooled, rtol=1e-6)


@pytest.mark.parametrize(
    ("neighbours", "bank_size", "step"), [(1, 300, 1), (50, 999, 1), (5, 100, 3), (999, 60, 5)]
)
def test_knn(problem, neighbours, bank_size, step, monkeypatch):
    monkeypatch.setattr(bank, "BANK_CHUNK_SIZE", 32)
    distances = np.sort(cdist(normalize(problem.test), normalize(problem.train[::step])), axis=1)
    actual = compute_score(problem, "knn", neighbours=neighbours, bank_size=bank_size)
    assert_allclose(actual, distances[:, :neighbours][:, -1], atol=1e-5)


@pytest.mark.parametrize(("option", "dimensions"), [(None, 6), (3, 3)])
def test_vim(problem, option, dimensions):
    origin = -np.linalg.pinv(problem.weight) @ problem.bias
    residual_basis = np.linalg.svd(problem.train - origin)[2][dimensions:]
    (train_norm, train_logits), (norm, logits) = (
        (
            np.linalg.norm((features - origin) @ residual_basis.T, axis=1),
            features @ problem.weight.T + problem.bias,
        )
        for features in (problem.train, problem.test)
    )
    alpha = train_logits.max(1).mean() / train_norm.mean()
    assert_allclose(
        compute_score(problem, "vim", dimensions=option), alpha * norm - logsumexp(logits, 1), atol=1e-5
    )


def test_vim_rejects_dimensions_equal_to_feature_rank(problem):
    with pytest.raises(uq_bench.UserError, match="span 12 dimensions"):
        compute_score(problem, "vim", dimensions=12)


@pytest.mark.parametrize("relative", [False, True])
def test_normalized_mahalanobis(problem, relative):
    train, test = normalize(problem.train), normalize(problem.test)
    expected = compute_min_distance(train, problem.labels, test)
    expected -= relative * compute_min_distance(train, 0 * problem.labels, test)
    assert_allclose(compute_score(problem, "normalized_mahalanobis", relative=relative), expected, rtol=1e-6)


def test_fdbd_is_the_mean_distance_to_the_decision_boundaries(problem):
    expected = []
    for features, top in zip(problem.test, compute_logits(problem, problem.test).argmax(1), strict=True):
        normals, offsets = (np.delete(array[top] - array, top, 0) for array in (problem.weight, problem.bias))
        # The least-norm step that reaches each boundary.
        steps = [
            np.linalg.pinv([normal]) * (normal @ features + offset)
            for normal, offset in zip(normals, offsets, strict=True)
        ]
        expected.append(
            -np.linalg.norm(steps, axis=1).mean() / np.linalg.norm(features - problem.train.mean(0))
        )
    assert_allclose(compute_score(problem, "fdbd"), expected, rtol=1e-5)


def test_fdbd_of_a_single_logit_is_the_distance_to_its_zero_set(problem):
    head, loader = (
        nn.Linear(12, 1).requires_grad_(False),
        [(images, labels % 2) for images, labels in problem.loader],
    )
    actual = uq_bench.fit("vanilla", head, loader, scores="fdbd")(problem.images).scores["fdbd"]
    distances = (head(problem.images)[:, 0].abs() / head.weight.norm()).numpy()
    assert_allclose(
        actual, -distances / np.linalg.norm(problem.test - problem.train.mean(0), axis=1), rtol=1e-4
    )


def test_nci(problem):
    weights = problem.weight[compute_logits(problem, problem.test).argmax(1)]
    cosines = 1 - cdist(weights, problem.test - problem.train.mean(0), "cosine").diagonal()
    expected = -(cosines * np.linalg.norm(weights, axis=1) + 0.01 * np.linalg.norm(problem.test, 1, axis=1))
    assert_allclose(compute_score(problem, "nci", alpha=0.01), expected, atol=1e-6)


@pytest.mark.parametrize(("gamma", "top_classes"), [(0.1, 100), (0.5, 2)])
def test_gen(problem, gamma, top_classes):
    probs = -np.sort(-softmax(compute_logits(problem, problem.test), axis=1))[:, :top_classes]
    actual = compute_score(problem, "gen", gamma=gamma, top_classes=top_classes)
    assert_allclose(actual, ((probs * (1 - probs)) ** gamma).sum(1), rtol=1e-6)


def test_gen_stays_exact_when_the_top_probability_rounds_to_one():
    predictor = uq_bench.fit("vanilla", nn.Identity(), classes=["a", "b"], scores="gen")
    assert_allclose(predictor(torch.tensor([[100.0, 0.0]])).scores["gen"], 2 * np.exp(-10))


@pytest.mark.parametrize(("max_count", "step"), [(2**25, 1), (12 * 100, 3)])
def test_react(problem, max_count, step, monkeypatch):
    monkeypatch.setattr(shaping, "MAX_ACTIVATION_COUNT", max_count)
    clipped = np.minimum(problem.test, np.percentile(problem.train[::step], 70))
    assert (clipped < problem.test).any()
    expected = -logsumexp(compute_logits(problem, clipped), 1)
    assert_allclose(compute_score(problem, "react", quantile=0.7), expected, atol=1e-5)


@pytest.mark.parametrize(("quantile", "count"), [(0.0, 12), (0.65, 4), (0.99, 1)])
def test_scale_and_ash(problem, quantile, count):
    features = problem.test[1:]  # row 0 is all zero
    mask = features >= np.sort(features)[:, [-count]]
    factors = np.exp(features.sum(1) / (features * mask).sum(1))[:, None]
    cases = {
        ("scale", "s"): features * factors,
        ("ash", "s"): features * mask * factors,
        ("ash", "b"): mask * features.sum(1, keepdims=True) / count,
        ("ash", "p"): features * mask,
    }
    for (name, variant), shaped in cases.items():
        actual = compute_score(problem, name, quantile=quantile, variant=variant)
        assert_allclose(actual[1:], -logsumexp(compute_logits(problem, shaped), 1), rtol=1e-4, atol=1e-5)
        assert_allclose(actual[0], -logsumexp(problem.bias), rtol=1e-6)


@pytest.mark.parametrize(("neighbours", "bank_size", "step"), [(10, 300, 1), (999, 60, 5)])
def test_nnguide(problem, neighbours, bank_size, step, monkeypatch):
    monkeypatch.setattr(bank, "BANK_CHUNK_SIZE", 32)
    train = problem.train[::step]
    weighted = normalize(problem.test) @ normalize(train).T * logsumexp(compute_logits(problem, train), 1)
    expected = -logsumexp(compute_logits(problem, problem.test), 1) * np.sort(weighted)[:, -neighbours:].mean(
        1
    )
    actual = compute_score(problem, "nnguide", neighbours=neighbours, bank_size=bank_size)
    assert_allclose(actual, expected, atol=1e-5)


def test_nnguide_reports_negative_energies(problem):
    problem.head.bias -= 100
    [note] = uq_bench.fit("vanilla", problem.head, problem.loader, scores="nnguide").notes()
    assert "negative for 100.00%" in note


def test_max_logit_norm_selects_the_order_with_the_lowest_validation_aurc():
    torch.manual_seed(0)
    logits = 3 * torch.randn(500, 6)
    labels = torch.distributions.Categorical(logits=logits).sample()
    logits *= torch.randn(500, 1).exp()  # a scale that carries no information on the errors
    predictor = uq_bench.fit("vanilla", nn.Identity(), val=[(logits, labels)], scores="max_logit_norm")

    centred, errors = (
        (logits - logits.mean(1, keepdim=True)).double().numpy(),
        (logits.argmax(1) != labels).numpy(),
    )
    candidates = [-centred.max(1) / np.linalg.norm(centred, order, axis=1) for order in range(1, 10)]
    aurcs = [np.mean([errors[scores <= score].mean() for score in scores]) for scores in candidates]
    assert predictor.notes() == [f"max_logit_norm: p = {np.argmin(aurcs) + 1}"]
    for inputs in (logits, 7 * logits + 3):
        assert_allclose(predictor(inputs).scores["max_logit_norm"], candidates[np.argmin(aurcs)], atol=1e-4)


@pytest.mark.parametrize(("class_count", "has_errors"), [(2, True), (5, False)])
def test_max_logit_norm_falls_back_to_the_softmax_confidence(class_count, has_errors):
    torch.manual_seed(0)
    logits = torch.randn(50, class_count)
    labels = torch.randint(class_count, (50,)) if has_errors else logits.argmax(1)
    predictor = uq_bench.fit("vanilla", nn.Identity(), val=[(logits, labels)], scores="max_logit_norm")
    assert_allclose(predictor(logits).scores["max_logit_norm"], -logits.softmax(1).amax(1).logit(), atol=1e-5)
    assert "no p beats" in predictor.notes()[0]


def test_scores_are_off_by_default_and_adding_them_reuses_features_and_predictions(cli):
    [baseline] = cli("method=llla")
    assert {result.metric.partition("/")[2] for result in baseline.results} == {"", "entropy"}

    llla, vanilla = cli(
        "-m", "method=llla,vanilla", f"scores.names=[{','.join(SCORE_NAMES)}]", "suite.rotations=[90]"
    )
    computed = [
        {cost.stage for cost in run.costs if not cost.reused and "rotated" not in cost.name}
        for run in (llla, vanilla)
    ]
    assert computed == [{"scores"}, {"predictor", "predictions"}]
    aurocs = (
        cli.read_results()
        .query("split == 'ood/noise'")
        .pivot(index="metric", columns="method", values="value")
    )
    for name in SCORE_NAMES:
        assert aurocs.llla[f"auroc/{name}"] == aurocs.vanilla[f"auroc/{name}"] > 0.8
    assert [split.name for split in vanilla.learned_from] == ["train"]
