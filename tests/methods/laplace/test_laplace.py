"""Prior tuning, and the behaviour common to all Laplace methods."""

from itertools import product

import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from torch import nn
from torch.testing import assert_close

from uq_bench.core.errors import UserError
from uq_bench.data.splits import NoiseSplit
from uq_bench.methods.temperature import optimize_temperature
from uq_bench.networks.heads.head import Head


@pytest.fixture
def create_task(create_problem):
    return lambda classes: create_problem(
        nn.Sequential(nn.Flatten(), nn.Linear(3, 5), nn.ReLU()), (3, 1, 1), classes, count=48
    )


def assert_tuned(predictor, compute_loss, max_ratio):
    """Assert that τ is within a factor `max_ratio` of the interior optimum of a fine grid."""
    taus = np.geomspace(predictor.search.min_tau, predictor.search.max_tau, 201)
    coarse = 10 * np.argmin([compute_loss(tau) for tau in taus[::10]])
    assert 0 < coarse < 200
    best = min(taus[coarse - 10 : coarse + 11], key=compute_loss)
    assert 1 / max_ratio < float(predictor.fitted["prior_precision"]) / best < max_ratio
    assert "edge" not in predictor.notes()[0]


@pytest.mark.parametrize(
    ("method", "link", "prior", "classes"),
    [
        *product(["llla"], ["probit", "mc"], ["val_nll", "val_ood"], [2, 4]),
        *product(["isotropic", "dla", "kfla"], ["probit", "mc"], ["val_nll"], [4]),
    ],
)
def test_tuned_prior_minimises_the_loss_of_the_configured_link(
    factory, create_task, method, link, prior, classes
):
    network, train, val = create_task(classes)
    train = factory.create_split(train.images[:1], train.labels[:1])  # one image, so the prior dominates
    options = {"link": link, "samples": 6}
    tuned = factory.fit_predictor(method, [network], train, val, prior_precision=prior, **options)
    noise = torch.cat(list(NoiseSplit("tuning noise", val.shape, len(val)).iterate_batches("cpu")))
    weight = 0 if prior == "val_nll" else {2: 0.5, 4: 0.25}[classes]

    def compute_loss(tau):
        fixed = factory.build_predictor(method, [network], prior_precision=float(tau), **options)
        fixed.keep({**tuned.fitted, "prior_precision": tau})
        nll = -fixed(val.images).log_probs[range(len(val)), val.labels].mean()
        return nll - weight * fixed(noise).log_probs.mean()

    assert_tuned(tuned, compute_loss, max_ratio=1.4 if method in ("dla", "kfla") else 1.1)


@pytest.mark.parametrize(
    ("method", "options"),
    [("llla", {"structure": "full"}), ("llla", {}), ("dla", {}), ("kfla", {})],
    ids=str,
)
@pytest.mark.parametrize("classes", [2, 4])
def test_marglik_maximises_the_dense_evidence(factory, inspector, create_task, method, options, classes):
    network, train, _ = create_task(classes)
    predictor = factory.fit_predictor(
        method, [network], train, prior_precision="marglik", link="probit", **options
    )
    hessian = inspector.compute_precision(predictor, 0.0)
    weights = torch.cat([weight.flatten() for weight in predictor.get_weights()])

    def compute_negative_evidence(tau):
        prior = torch.distributions.Normal(0 * weights, tau**-0.5).log_prob(weights).sum()
        return 0.5 * ((hessian + tau * torch.eye(len(hessian)).double()) / (2 * torch.pi)).logdet() - prior

    assert not predictor.needs_val
    expected = [2 * float(compute_negative_evidence(tau)) for tau in (0.01, 1.0, 30.0)]
    assert predictor._compute_negative_evidence([0.01, 1.0, 30.0]) == pytest.approx(expected)
    assert_tuned(predictor, compute_negative_evidence, max_ratio=1.1 if method == "llla" else 1.25)


@pytest.mark.parametrize("method", ["llla", "dla", "kfla"])
def test_curvature_is_cached_across_priors_links_and_dampings(factory, create_task, cache, method):
    network, train, val = create_task(4)
    dampings = [{}] if method == "dla" else [{"damping": "exact"}, {"damping": "factored"}]
    for prior, link, damping in product([1.0, "val_nll", "val_ood", "marglik"], ["probit", "mc"], dampings):
        if (prior, link) != ("marglik", "mc"):
            factory.fit_predictor(
                method, [network], train, val, cache, prior_precision=prior, link=link, samples=2, **damping
            )
    assert cache.compute_counts["curvature"] == 1


def compute_tempered_nll(log_probs, labels):
    labels = torch.tensor(labels)
    return nn.functional.cross_entropy(log_probs / optimize_temperature(log_probs, labels), labels)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_default_of_llla_is_marglik_followed_by_a_temperature(factory, create_task, classes):
    network, train, val = create_task(classes)
    untempered = factory.fit_predictor("llla", [network], train, prior_precision="marglik")(
        val.images
    ).log_probs
    expected = (untempered / optimize_temperature(untempered, torch.tensor(val.labels))).log_softmax(1)
    assert not torch.allclose(expected, untempered, atol=1e-3)
    assert_close(factory.fit_predictor("llla", [network], train, val)(val.images).log_probs, expected)
    assert_close(factory.fit_predictor("llla", [network], train)(val.images).log_probs, untempered)


@pytest.mark.parametrize("method", ["dla", "kfla"])
def test_widest_temperature_selects_smallest_precision_within_nll_tolerance(factory, create_task, method):
    network, train, val = create_task(4)
    val = factory.create_split(
        val.images, (2 * network(val.images)).softmax(1).multinomial(1)[:, 0]
    )  # underconfident
    max_nll = 1.02 * compute_tempered_nll(network(val.images), val.labels)
    predictor = factory.fit_predictor(method, [network], train, val, samples=6)
    assert -predictor(val.images).log_probs[range(len(val)), val.labels].mean() <= max_nll
    tau = float(predictor.fitted["prior_precision"])
    wider = factory.fit_predictor(method, [network], train, prior_precision=tau / 1.5, samples=6)
    assert compute_tempered_nll(wider(val.images).log_probs, val.labels) > max_nll


@pytest.mark.parametrize("method", ["llla", "isotropic", "dla", "kfla"])
def test_default_lowers_far_ood_confidence_of_underconfident_network(factory, create_task, method):
    network, train, val = create_task(4)
    labels = (2 * network(val.images)).softmax(1).multinomial(1)[:, 0]
    predictor = factory.fit_predictor(method, [network], train, factory.create_split(val.images, labels))
    far_images = 2000 * torch.rand_like(val.images)
    assert network(far_images).softmax(1).amax(1).mean() > 0.99 > predictor(far_images).probs.amax(1).mean()


def test_different_curvatures_have_distinct_cache_keys(factory, create_task, cache):
    network, train, val = create_task(4)
    cases = [
        ("llla", {}),
        ("llla", {"structure": "full"}),
        ("dla", {}),
        ("dla", {"fisher": "exact"}),
        ("kfla", {}),
    ]
    for (method, options), split in product(cases, [train, val]):
        factory.fit_predictor(method, [network], split, cache=cache, prior_precision=1.0, **options)
    assert cache.compute_counts["curvature"] == 10


def test_last_layer_search_computes_features_once_per_image(factory, create_task):
    network, train, val = create_task(4)
    initial_count = network.pass_counter.count
    factory.fit_predictor("llla", [network], train, val, prior_precision="val_ood", link="mc", samples=2)
    assert network.pass_counter.count - initial_count == len(train) + 2 * len(val)


def test_notes_report_a_prior_at_the_search_bound(factory, create_task):
    network, train, val = create_task(4)
    error_free = factory.create_split(val.images, network(val.images).argmax(1))
    notes = factory.fit_predictor("isotropic", [network], val=error_free, prior_precision="val_nll").notes()
    assert notes == ["Prior precision 1e+06, at the upper edge of its range"]
    assert factory.fit_predictor("llla", [network], train, prior_precision=1e4).notes() == [
        "Prior precision 1e+04"
    ]


def test_antithetic_samples_preserve_binary_decisions(factory, create_task):
    network, train, val = create_task(2)
    predictor = factory.fit_predictor("llla", [network], train, prior_precision=1.0, link="mc", samples=4)
    assert torch.equal(predictor(val.images).probs[:, 1] > 0.5, network(val.images)[:, 0] > 0)


def test_keep_invalidates_cached_weight_samples(factory, create_task):
    network, train, val = create_task(4)
    old, new = (
        factory.fit_predictor("llla", [network], split, prior_precision=1.0, link="mc")
        for split in (train, val)
    )
    old(val.images)
    old.keep(new.fitted)
    assert_close(old(val.images).log_probs, new(val.images).log_probs)


def test_posterior_covers_the_classifier_of_a_variational_head(factory):
    head = instantiate(factory.load_config("lvvc").head, _partial_=True)
    network, images = factory.create_network(nn.Flatten(), (3, 1, 1), 4, head), torch.randn(20, 3, 1, 1)
    reference, split = (
        factory.create_network(nn.Sequential(nn.Flatten(), network.head.mean), (3, 1, 1), 4),
        factory.create_split(images),
    )
    reference.head.load_state_dict(network.head.classifier.state_dict())
    actual, expected = (
        factory.fit_predictor("llla", [model], split, prior_precision=1.0)(images)
        for model in (network, reference)
    )
    assert_close(actual.log_probs, expected.log_probs)


def test_head_without_linear_output_layer_raises_user_error(factory):
    class IdentityHead(nn.Identity, Head):
        pass

    with pytest.raises(UserError, match="linear output layer"):
        factory.build_predictor("llla", [factory.create_network(nn.Flatten(), (3, 1, 1), 3, IdentityHead)])
