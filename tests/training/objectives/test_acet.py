from copy import deepcopy

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch.testing import assert_close

from uq_bench.training.objectives.acet import Acet, _create_blur_matrix, generate_smooth_noise


def create_acet(steps=40, weight=1.0):
    return Acet(steps=steps, step_size=0.0075, radius=0.3, weight=weight)


def test_penalty_is_the_mean_top_log_probability(compute_penalty):
    log_probs = torch.tensor([[0.2, 0.8], [0.5, 0.5]]).log()
    assert compute_penalty(create_acet(weight=2), log_probs) == pytest.approx(np.log(0.8) + np.log(0.5))


def test_attack_increases_confidence_and_preserves_network_state(small_network, create_unlabelled):
    images, expected_state, noise_batches = torch.rand(9, 3, 8, 6), deepcopy(small_network.state_dict()), []
    for steps in (0, 50):
        torch.manual_seed(1)
        noise_batches.append(create_unlabelled(create_acet(steps), images))
    assert small_network.training and all(weight.grad is None for weight in small_network.parameters())
    assert_close(small_network.state_dict(), expected_state, atol=0, rtol=0)

    initial, attacked = (small_network.eval()(noise).softmax(1).amax(1) for noise in noise_batches)
    assert (attacked > initial).all() and noise_batches[1].shape == images.shape
    assert (noise_batches[1] - noise_batches[0]).abs().max() == pytest.approx(0.3)
    assert 0 <= noise_batches[1].min() <= noise_batches[1].max() <= 1


def test_gradients_flow_after_attack_in_mixed_precision(small_network, create_unlabelled, compute_penalty):
    with torch.autocast("cpu", torch.bfloat16):
        noise = create_unlabelled(create_acet(2), torch.rand(4, 3, 8, 6))
        loss = compute_penalty(create_acet(), small_network(noise).float().log_softmax(1))
    loss.backward()
    assert noise.dtype == torch.float32 and small_network.backbone[0].weight.grad.any()


@pytest.mark.parametrize("image_count", [1, 2, 7])
def test_noise_is_smooth_and_rescaled(image_count):
    torch.manual_seed(0)
    noise = generate_smooth_noise(
        torch.rand(image_count, 3, 16, 12).contiguous(memory_format=torch.channels_last)
    )
    assert noise.shape == (image_count, 3, 16, 12)
    assert (noise.amin((1, 2, 3)) == 0).all() and (noise.amax((1, 2, 3)) == 1).all()
    assert noise.diff().abs().mean() < 0.1  # uniform noise has 1/3


def test_half_of_noise_is_pixel_permuted_images():
    torch.manual_seed(0)
    grey = torch.linspace(0, 1, 32).expand(8, 3, 32, 32)
    noise = generate_smooth_noise(grey)
    assert (noise.std(1).amax((1, 2)) < 1e-5).tolist() == [True] * 4 + [False] * 4
    assert torch.corrcoef(torch.stack([noise[:4].flatten(), grey[:4].flatten()]))[0, 1].abs() < 0.3


def test_noise_handles_zero_images_and_2d_points():
    assert generate_smooth_noise(torch.zeros(2, 1, 4, 4)).isfinite().all()
    points = generate_smooth_noise(torch.rand(50, 2, 1, 1))
    assert ((points > 0) & (points < 1)).all()


def test_blur_is_gaussian():
    image, matrix = torch.rand(40, 40), _create_blur_matrix(40, torch.tensor(2.5))
    expected = torch.tensor(gaussian_filter(image.numpy(), 2.5, truncate=6))
    assert_close((matrix @ image @ matrix.T)[15:25, 15:25], expected[15:25, 15:25])
