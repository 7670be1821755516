"""The contract of every method in conf/method, tested on a network with BatchNorm."""

from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load, save
from torch.testing import assert_close

from uq_bench.methods.batch import Batches
from uq_bench.methods.prediction import from_logits
from uq_bench.networks.inference import use_evaluation_mode

DEFAULTS = [(path.stem, {}) for path in sorted(Path(__file__).parents[2].glob("conf/method/*.yaml"))]
VARIANTS = [
    ("llla", {"structure": "full", "prior_precision": "marglik"}),
    ("llla", {"damping": "factored", "link": "mc", "prior_precision": "val_ood", "samples": 10}),
    ("isotropic", {"link": "mc", "samples": 10}),
    ("dla", {"link": "probit", "fisher": "exact", "prior_precision": "val_ood"}),
    ("kfla", {"link": "probit", "damping": "factored", "prior_precision": "marglik"}),
]


def format_case_id(case):
    method, options, class_count = case
    return "-".join(map(str, [method, *options.values(), class_count]))


@pytest.fixture(
    scope="module",
    params=[(*each, class_count) for each in DEFAULTS + VARIANTS for class_count in (2, 4)],
    ids=format_case_id,
)
def case(request, factory):
    method, options, class_count = request.param
    sizes = {"train": 96, "val": 48, "test": 40}
    train, val, test = (
        factory.create_pattern_split(name, count, class_count, name == "val") for name, count in sizes.items()
    )
    networks = factory.train_networks(method, train)
    initial_states = deepcopy([network.state_dict() for network in networks])
    predictor = factory.fit_predictor(method, networks, train, val, **options)
    images = torch.cat(list(test.iterate_batches("cpu")))
    settings = {**factory.load_config(method), **options}
    draws_samples = "samples" in settings and settings.get("link") != "probit"
    member_count = len(networks) * networks[0].member_count
    return SimpleNamespace(
        classes=class_count,
        networks=networks,
        before=initial_states,
        predictor=predictor,
        test=test,
        images=images,
        prediction=predictor(images),
        samples=member_count > 1 or draws_samples or "training" in settings,
        is_stochastic=draws_samples and "training" not in settings,  # a scheme's samples are fitted state
        fresh=lambda seed=0: factory.build_predictor(method, deepcopy(networks), seed, **options),
        refit=lambda: factory.fit_predictor(method, deepcopy(networks), train, val, **options),
    )


def get_outputs(prediction):
    return {"log_probs": prediction.log_probs, **prediction.scores}


def concatenate_outputs(predictions):
    parts = list(map(get_outputs, predictions))
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def assert_near(actual, expected):
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("scale", [0, 1, 2000])
def test_log_probabilities_are_finite_and_normalised(case, scale):
    prediction = case.predictor(scale * case.images)
    assert prediction.log_probs.shape == (len(case.images), case.classes)
    assert_close(prediction.probs.sum(1), torch.ones(len(case.images)))
    assert all(
        values.isfinite().all() and not values.requires_grad for values in get_outputs(prediction).values()
    )
    assert all(score.shape == (len(case.images),) for score in prediction.scores.values())


def test_accuracy_is_at_least_90_percent(case):
    assert (case.prediction.probs.argmax(1).numpy() == case.test.labels).mean() >= 0.9


def test_fitting_and_predicting_ignore_the_global_seed(case):
    torch.manual_seed(123)
    assert_close(get_outputs(case.refit()(case.images)), get_outputs(case.prediction), atol=0, rtol=0)


def test_prediction_is_invariant_to_batch_size(case):
    assert_near(
        concatenate_outputs(map(case.predictor, case.images.split([1, 2, 37]))), get_outputs(case.prediction)
    )


def test_prediction_is_invariant_to_image_order(case):
    order = torch.randperm(len(case.images))
    expected = {name: values[order] for name, values in get_outputs(case.prediction).items()}
    assert_near(get_outputs(case.predictor(case.images[order])), expected)


def test_cached_features_give_the_same_predictions_as_forward(case, cache):
    with use_evaluation_mode():
        stored = concatenate_outputs(map(case.predictor.predict, Batches(case.test, case.networks, cache)))
    assert_near(stored, get_outputs(case.prediction))


def test_train_mode_changes_neither_predictions_nor_network_state(case):
    assert_close(
        get_outputs(case.predictor.train()(case.images)), get_outputs(case.prediction), atol=0, rtol=0
    )
    assert_close([network.state_dict() for network in case.networks], case.before, atol=0, rtol=0)


def test_entropy_and_mutual_information_are_consistent(case):
    scores = case.prediction.scores
    assert_near(scores["entropy"].float(), torch.distributions.Categorical(case.prediction.probs).entropy())
    assert ("mutual_information" in scores) == case.samples
    if case.samples:
        assert (scores["mutual_information"] >= 0).all() and scores["mutual_information"].max() > 0
        untempered = from_logits(case.prediction.log_probs * case.predictor.fitted.get("temperature", 1))
        assert (scores["mutual_information"] <= untempered.scores["entropy"]).all()


def test_restored_state_gives_the_same_predictions_and_notes(case):
    unfitted = case.fresh()
    unfitted.keep(load(save(case.predictor.fitted.state_dict())))
    assert_close(get_outputs(unfitted(case.images)), get_outputs(case.prediction), atol=0, rtol=0)
    assert unfitted.notes() == case.predictor.notes()


def test_seed_affects_only_stochastic_methods(case):
    other = case.fresh(seed=1)
    other.keep(case.predictor.fitted)
    assert torch.equal(other(case.images).log_probs, case.prediction.log_probs) != case.is_stochastic


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(case):
    unfitted = case.fresh().cuda()
    unfitted.keep(case.predictor.fitted)
    assert_near(unfitted(case.images.cuda()).log_probs.cpu(), case.prediction.log_probs)
