from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from uq_bench.core.errors import UserError
from uq_bench.networks.heads.linear import LinearHead
from uq_bench.networks.inference import apply_in_chunks, split_into_chunks, use_evaluation_mode
from uq_bench.networks.network import Network

HEAD = partial(LinearHead, class_count=3)


def test_images_are_normalised_by_channel():
    network = Network((2, 1, 1), nn.Flatten(), HEAD)
    network.set_normalisation([0.5, 0.25], [0.5])
    assert network.extract_features(torch.ones(1, 2, 1, 1)).tolist() == [[1, 1.5]]


@pytest.mark.parametrize(
    ("mean", "std", "message"), [([0] * 3, [1], "one per channel"), ([0], [1, 0], "above 0")]
)
def test_invalid_normalisation_is_rejected(mean, std, message):
    with pytest.raises(UserError, match=message):
        Network((2, 1, 1), nn.Flatten(), HEAD).set_normalisation(mean, std)


def test_backbone_must_return_feature_vectors():
    with pytest.raises(UserError, match="images × features"):
        Network((2, 4, 4), nn.Identity(), HEAD)


def test_constructor_preserves_batch_norm_state():
    norm = nn.BatchNorm2d(2)
    assert Network((2, 4, 4), nn.Sequential(norm, nn.Flatten()), HEAD).head.in_features == 32
    assert norm.training and norm.num_batches_tracked == 0


def test_chunks_cover_every_image_once():
    images = torch.rand(300, 3, 32, 32)
    assert len(split_into_chunks(images)) > 1
    assert_close(apply_in_chunks(torch.neg, images), -images)


def test_evaluation_has_no_gradients_and_no_tf32():
    with use_evaluation_mode():
        assert not torch.is_grad_enabled() and not torch.backends.cudnn.allow_tf32
    assert torch.is_grad_enabled() and torch.backends.cudnn.allow_tf32


def test_model_can_read_the_global_precision_flags_during_evaluation():
    torch.set_float32_matmul_precision("high")
    try:
        with use_evaluation_mode(), torch.backends.cudnn.flags(enabled=False):
            assert torch.get_float32_matmul_precision() == "highest"
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_evaluation_chunks_are_halved_until_they_fit_in_memory():
    def double(images, max_count):
        if len(images) > max_count:
            raise torch.OutOfMemoryError
        return 2 * images

    images = torch.rand(21, 3, 4, 4)
    assert torch.equal(apply_in_chunks(lambda chunk: double(chunk, 2), images), 2 * images)
    with pytest.raises(UserError, match="one image exceeds"):
        apply_in_chunks(lambda chunk: double(chunk, 0), images)
