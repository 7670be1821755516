from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from uq_bench.core.cache import compute_uncached
from uq_bench.data.splits import NoiseSplit
from uq_bench.evaluation.adversarial import AdversarialSplit
from uq_bench.networks.heads.linear import LinearHead
from uq_bench.networks.inference import use_evaluation_mode
from uq_bench.networks.network import Network

SHAPE = (1, 3, 3)


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Network(SHAPE, nn.Flatten(), partial(LinearHead, class_count=2)).eval()


def load_images(split):
    with use_evaluation_mode():
        return torch.cat(list(split.iterate_batches(torch.device("cpu"))))


@pytest.mark.parametrize(("name", "scale"), [("ood/noise", 1), ("ood/far_noise", 2000)])
def test_attack_on_a_linear_network_reaches_the_optimum_and_runs_once(network, name, scale):
    noise = NoiseSplit(name, SHAPE, 1100, scale)
    start, split = load_images(noise), AdversarialSplit(noise, network, compute_uncached)
    optimum = start + 0.3 * (network(start) * network.head.weight).sign().view_as(start)
    assert_close(load_images(split), optimum.clamp(0, 1) if scale == 1 else optimum)
    assert split.name == name.replace("noise", "adversarial") and split.labels is None

    before = split.network.pass_counter.count
    assert len(load_images(split)) == len(split) == 1100 and split.network.pass_counter.count == before


def test_fingerprint_depends_on_the_network_and_the_noise(network):
    fingerprints = set()
    for network.fingerprint, count in [("a", 5), ("b", 5), ("a", 6), ("a", 5)]:
        fingerprints.add(
            AdversarialSplit(NoiseSplit("noise", SHAPE, count), network, compute_uncached).fingerprint
        )
    assert len(fingerprints) == 3
