"""What every file in conf/score must satisfy."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

import uq_bench
from uq_bench.config.components import import_target
from uq_bench.core.groups import list_group_options, read_config_file
from uq_bench.methods.batch import Batch
from uq_bench.networks.heads.head import Head
from uq_bench.networks.heads.linear import LinearHead
from uq_bench.networks.network import Network

NAMES = list(list_group_options("score"))
FEATURE_COUNT = 8


def create_problem(logit_count):
    """Return a linear head, and a training and a validation loader of non-negative features."""
    torch.manual_seed(0)
    labels = torch.arange(240) % max(logit_count, 2)
    features = (torch.randn(240, FEATURE_COUNT) + torch.randn(4, FEATURE_COUNT)[labels]).relu() + 0.1
    batches = list(zip(features.split(60), labels.split(60), strict=True))
    return nn.Linear(FEATURE_COUNT, logit_count), batches[:3], batches[3:]


@pytest.fixture(scope="module", params=[1, 4], ids=["one logit", "four logits"])
def predictor(request):
    return uq_bench.fit("vanilla", *create_problem(request.param), scores=NAMES)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**16), magnitude=st.sampled_from([1e-6, 1.0, 1e6]))
def test_scores_are_finite_for_zero_negative_and_large_features(predictor, seed, magnitude):
    features = magnitude * torch.randn(6, FEATURE_COUNT, generator=torch.Generator().manual_seed(seed))
    features[0], features[1], features[2] = 0, -features[1].abs(), -features[2].relu()
    scores = predictor(features).scores
    assert not [name for name in NAMES if scores[name].shape != (6,) or not scores[name].isfinite().all()]


def test_scores_do_not_depend_on_the_batch_or_modify_it(predictor):
    features = torch.rand(7, FEATURE_COUNT, generator=torch.Generator().manual_seed(1))
    batch = Batch.from_images(predictor.method.networks, features)
    with torch.no_grad():
        scores = predictor.compute_scores(batch)
    assert torch.equal(batch.features, features)
    single = predictor(features[3:4]).scores
    assert_close(
        {name: single[name] for name in NAMES},
        {name: scores[name][3:4] for name in NAMES},
        atol=1e-5,
        rtol=1e-5,
    )


def test_saved_and_exported_scores_are_unchanged(tmp_path):
    head, train, val = create_problem(4)
    predictor, features = (
        uq_bench.fit("vanilla", head, train, val, scores=NAMES),
        torch.rand(5, FEATURE_COUNT),
    )
    expected = predictor(features).scores
    predictor.save(tmp_path / "saved")
    assert_close(uq_bench.load(tmp_path / "saved", head)(features).scores, expected, atol=0, rtol=0)
    predictor.export(tmp_path / "exported.pt2")
    exported = torch.export.load(tmp_path / "exported.pt2").module()(features)
    assert_close({name: exported[name] for name in expected}, expected)


class TwoMemberHead(Head):
    """Member 0 is `first`, and member 1 its negation. There is no output layer."""

    def __init__(self, first):
        super().__init__()
        self.first = first

    def forward(self, features):
        logits = self.first(features[:, 0] if features.ndim == 3 else features)
        return torch.stack([logits, -logits], dim=1)


class InMemoryBatches:
    def __init__(self, network, loader):
        self.networks, self.device = [network], network.device
        self.batches = [
            Batch.from_images([network], images[..., None, None], labels) for images, labels in loader
        ]

    def __iter__(self):
        return iter(self.batches)

    def __len__(self):
        return sum(len(batch.labels) for batch in self.batches)


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_a_network_with_members_is_scored_by_its_first_member(name):
    head, train, val = create_problem(4)
    linear = LinearHead(FEATURE_COUNT, 4)
    linear.load_state_dict(head.state_dict())
    member_backbone = nn.Sequential(nn.Flatten(), nn.ZeroPad1d((0, FEATURE_COUNT)), nn.Unflatten(1, (2, -1)))
    create_network = partial(Network, (FEATURE_COUNT, 1, 1))
    values = []
    for network in (
        create_network(nn.Flatten(), lambda _: linear),
        create_network(nn.Flatten(), lambda _: TwoMemberHead(linear)),
        create_network(member_backbone, lambda _: TwoMemberHead(linear)),
    ):
        options = dict(read_config_file(f"score/{name}"))
        score, batches = import_target(options.pop("_target_"))(**options), InMemoryBatches(network, val)
        score.fit(InMemoryBatches(network, train), batches)
        values.append(score(next(iter(batches))))
    assert_close(values[1:], [values[0]] * 2, atol=1e-4, rtol=1e-4)


@pytest.mark.usefixtures("no_figures")
def test_every_score_runs_in_a_sweep_on_a_variational_head(cli):
    cli("method=lvvc", "method.head.dimensions=16", f"scores.names=[{','.join(NAMES)}]")
    aurocs = cli.read_results().query("split == 'ood/noise'").set_index("metric").value
    assert not [name for name in NAMES if not aurocs[f"auroc/{name}"] > 0.5]
