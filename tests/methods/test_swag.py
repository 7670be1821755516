from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim.swa_utils import AveragedModel, update_bn
from torch.testing import assert_close

from uq_bench.methods.batch import Batches
from uq_bench.methods.swag import BATCH_SIZE, sample_weights
from uq_bench.training.schemes.swag import SwagTraining


def collect_moments(iterates, rank):
    scheme, state = SwagTraining(epoch_factor=1, lr_factor=1, rank=rank), {}
    network = nn.BatchNorm1d(iterates.shape[1] // 2)
    average = AveragedModel(network)
    for epoch, iterate in enumerate(iterates, 1):
        vector_to_parameters(iterate, network.parameters())
        average.update_parameters(network)
        scheme.collect_state(network, state, epoch, None)
    assert_close(state["mean"], parameters_to_vector(average.parameters()))
    return state


@pytest.mark.parametrize("rank", [0, 1, 4, 20])
def test_samples_have_the_covariance_of_the_paper(rank):
    iterates = torch.randn(7, 4) @ torch.randn(4, 4)
    moments, generator = collect_moments(iterates, rank), torch.Generator().manual_seed(0)
    values = iterates.double().numpy()
    expected = np.diag(values.var(0))
    if rank > 1:
        deviations = np.array([values[i] - values[: i + 1].mean(0) for i in range(7)])[-rank:]
        expected += deviations.T @ deviations / (len(deviations) - 1)
    samples = torch.stack([sample_weights(moments, 0.5, generator) for _ in range(5000)])
    np.testing.assert_allclose(samples.mean(0), values.mean(0), atol=0.05 * expected.max() ** 0.5)
    np.testing.assert_allclose(samples.T.cov(), expected / 2, atol=0.03 * expected.max())


def test_a_small_variance_around_large_weights_does_not_cancel():
    iterates = 10 + 1e-3 * torch.randn(30, 4)
    assert_close(collect_moments(iterates, 0)["variance"], iterates.var(0, correction=0), atol=0, rtol=0.01)


def test_predictions_equal_the_mean_of_separate_networks_after_update_bn(factory):
    train = factory.create_pattern_split("train", 2 * BATCH_SIZE, 3)
    networks = factory.train_networks("swag", train) * 2
    predictor = factory.fit_predictor("swag", networks, train, samples=2)
    batches = [batch.images for batch in Batches(train, networks).iterate_shuffled(BATCH_SIZE, 0, 0)]
    probs = []
    for weights in torch.cat([predictor.fitted["weights0"], predictor.fitted["weights1"]]):
        network = deepcopy(networks[0]).to(memory_format=torch.contiguous_format)
        vector_to_parameters(weights, network.parameters())
        update_bn(batches, network)
        probs.append(network(batches[0]).log_softmax(1))
    assert len({tuple(values[0].tolist()) for values in probs}) == 4
    assert_close(
        predictor(batches[0]).log_probs, torch.stack(probs).exp().mean(0).log(), atol=1e-4, rtol=1e-4
    )
