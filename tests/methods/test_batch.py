import pytest
import torch
from torch import nn
from torch.testing import assert_close

from uq_bench.data.splits import NoiseSplit
from uq_bench.methods.batch import Batches

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture
def networks(factory):
    return [
        factory.create_network(nn.Sequential(nn.Flatten(), nn.Linear(2, 2)), (2, 1, 1), class_count=3)
        for _ in range(2)
    ]


def test_batches_yield_each_image_once_with_its_label_and_logits(factory, networks):
    split = factory.create_split(torch.randn(10_000, 2, 1, 1), range(10_000), batch_size=512)
    fields = [(batch.images, batch.labels, batch.logits) for batch in Batches(split, networks)]
    images, labels, logits = map(torch.cat, zip(*fields, strict=True))
    assert torch.equal(images, split.images) and labels.tolist() == list(range(10_000))
    assert_close(logits, networks[0](split.images))


def test_tuning_subset_is_deterministic_spans_the_split_and_preserves_labels(factory, networks):
    images = torch.arange(1000.0).view(-1, 1, 1, 1).expand(-1, 2, 1, 1)
    subsets = []
    for batch_size in (7, 512):
        subset = Batches(
            factory.create_split(images, range(1000), batch_size=batch_size), networks
        ).sample_subset(100)
        subsets.append(torch.cat([batch.labels for batch in subset]))
        assert torch.equal(torch.cat([batch.images for batch in subset]), images[subsets[-1]])
    assert torch.equal(*subsets) and len(subsets[0].unique()) == 100
    assert len((subsets[0] // 200).unique()) == len((subsets[0] % 5).unique()) == 5


def test_batch_images_are_correct_after_skipping_earlier_batches(factory, networks):
    split = factory.create_split(torch.randn(40, 2, 1, 1))
    *_, last = Batches(split, networks)
    assert torch.equal(last.images, split.images[32:]) and last.labels is None


def test_ensemble_reuses_cached_features_of_first_member(networks, cache):
    split = NoiseSplit("noise", (2, 1, 1), 1500)
    single_logits = [batch.logits for batch in Batches(split, networks[:1], cache)]
    member_logits = [
        [member.logits for member in batch.members()] for batch in Batches(split, networks, cache)
    ]
    assert (
        cache.compute_counts == {"features": 2}
        and [network.pass_counter.count for network in networks] == [1500] * 2
    )
    assert_close([first for first, _ in member_logits], single_logits)
    assert_close(
        torch.cat([second for _, second in member_logits]),
        networks[1](torch.cat(list(split.iterate_batches("cpu")))),
    )


def test_features_are_computed_lazily(networks, cache):
    assert (
        sum(len(batch.images) for batch in Batches(NoiseSplit("noise", (2, 1, 1), 5), networks, cache)) == 5
    )
    assert not cache.compute_counts
