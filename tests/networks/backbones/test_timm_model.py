import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional as F
from torch.testing import assert_close

from uq_bench.core.errors import UserError
from uq_bench.data.sources.preprocessing import ImagePreprocessor
from uq_bench.networks.backbones.timm_model import Timm
from uq_bench.networks.weights import load_head, load_weights

SHAPE = (3, 32, 32)
MODELS = {"resnet10t": {}, "convnext_atto": {}, "vit_tiny_patch16_224": {"img_size": 32}}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_original_head_and_checkpoint_match_timm_logits(build_network, tmp_path, name):
    torch.manual_seed(1)
    reference, images = timm.create_model(name, **MODELS[name]).eval(), torch.rand(2, *SHAPE)
    torch.manual_seed(1)
    head_network, file_network = (
        build_network("timm", SHAPE, 1000, name=name, pretrained=False, size=32) for _ in range(2)
    )
    load_head(head_network, head_network.backbone.original_head_state, name, (), 0)
    assert_close(head_network(images), reference(images))

    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    load_weights(file_network, tmp_path / "model.safetensors")
    assert_close(file_network(images), reference(images))


@pytest.mark.parametrize(
    ("name", "size"),
    [("deit_tiny_distilled_patch16_224", 32), ("levit_128s", 64), ("repvit_m0_9", 32)],
)
@torch.no_grad()
def test_model_with_two_classifiers_matches_timm_logits(build_network, tmp_path, name, size):
    options = {} if name.startswith("repvit") else {"img_size": size}
    shape = (3, size, size)
    torch.manual_seed(1)
    reference, images = timm.create_model(name, **options).eval(), torch.rand(2, *shape)
    torch.manual_seed(1)
    network = build_network("timm", shape, 1000, name=name, pretrained=False, size=size, original_head=True)
    load_head(network, network.backbone.original_head_state, name, (), 0)
    assert_close(network(images), reference(images))

    for parameter in reference.parameters():
        if parameter.ndim == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    load_weights(network, tmp_path / "model.safetensors")
    assert_close(network(images), reference(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border", "enlarged"])
@pytest.mark.parametrize("shape", [(375, 500), (333, 101), (64, 65)])
def test_preprocessing_matches_timm(crop_mode, shape):
    configs = {name: timm.get_pretrained_cfg(name) for name in timm.list_pretrained()}
    name, config = next(
        (name, config)
        for name, config in configs.items()
        if crop_mode == ("enlarged" if config.crop_pct > 1 else config.crop_mode)
    )
    transform = timm.data.create_transform(
        **timm.data.resolve_data_config(pretrained_cfg=config.to_dict()), normalize=False
    )
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8))
    np.testing.assert_array_equal(
        Timm.create_preprocessor(name=name, size=None)(image), transform(image).permute(1, 2, 0)
    )


def test_greyscale_input_is_resized_and_has_one_channel_mean():
    backbone, images = Timm((1, 8, 8), name="resnet10t", pretrained=False, size=32), torch.rand(2, 1, 8, 8)
    assert_close(backbone(images), backbone.model(F.interpolate(images, 32, mode="bilinear")))
    assert backbone.normalisation == [pytest.approx([0.449]), pytest.approx([0.226])]


def test_preprocessing_follows_pretrained_config():
    assert Timm.create_preprocessor(name="vit_tiny_patch16_224", size=None) == ImagePreprocessor(
        (3, 224, 224), 0.9, "bicubic"
    )
    assert Timm.create_preprocessor(name="resnet18.tv_in1k", size=96) == ImagePreprocessor(
        (3, 96, 96), 0.875, "bilinear"
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("resnett18", "resnet18"),
        ("resnet18.a1_in1", "resnet18.a1_in1k"),
        ("timm/resnet18.a1_in1k", "resnet18.a1_in1k"),
        ("facebook/dinov2-small", "vit_small_patch14_dinov2"),
    ],
)
def test_unknown_model_name_error_suggests_closest_name(name, expected):
    with pytest.raises(UserError, match=f"Did you mean '{expected}'") as error:
        Timm(SHAPE, name=name, pretrained=False, size=None)
    assert len(str(error.value)) < 250


def test_download_error_suggests_backbone_weights(monkeypatch):
    def raise_connection_error(*arguments, **options):
        raise ConnectionError("No connection.\nMore detail.")

    monkeypatch.setattr(timm, "create_model", raise_connection_error)
    with pytest.raises(UserError, match=r"No connection\. Without a connection.*backbone\.weights"):
        Timm(SHAPE, name="resnet18", pretrained=True, size=None)
