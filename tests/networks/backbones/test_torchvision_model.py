"""The weights are random, and are written to torchvision's cache in advance."""

from fractions import Fraction
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch.testing import assert_close
from torchvision.models import get_model, get_model_weights, list_models

import uq_bench
from uq_bench.networks.backbones.torchvision_model import Torchvision

NAME = "shufflenet_v2_x0_5"
IMAGE = Image.fromarray(np.random.default_rng(0).integers(256, size=(47, 62, 3), dtype="u1"))


@pytest.fixture(autouse=True)
def get_cache_path(tmp_path, monkeypatch):
    def reject_download(*_, **__):
        raise URLError("no connection")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", reject_download)
    (directory := tmp_path / "hub/checkpoints").mkdir(parents=True)
    return lambda name: directory / Path(get_model_weights(name).DEFAULT.url).name


def test_preprocessing_equals_transforms_of_all_weights():
    names = {
        repr(weights.transforms()): (f"{name}.{weights.name}", weights.transforms())
        for name in list_models(torchvision.models)
        for weights in get_model_weights(name)
    }
    for name, transform in names.values():
        pixels = torch.tensor(Torchvision.create_preprocessor(name=name)(IMAGE)).permute(2, 0, 1) / 255
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in (transform.mean, transform.std))
        assert_close((pixels - mean) / std, transform(IMAGE), msg=name)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize(("name", "options"), [(NAME, {}), ("googlenet", {"init_weights": False})])
def test_saved_predictor_matches_torchvision_without_cache(cli, get_cache_path, name, options):
    model, weights = get_model(name, **options), get_model_weights(name).DEFAULT
    for module in model.modules():
        module.momentum = 1.0  # BatchNorm takes the statistics of the next batch, so logits depend on inputs
    model(torch.randn(4, 3, 64, 64))
    torch.save(model.state_dict(), get_cache_path(name))
    for label in "01":
        (directory := cli.data_directory / "imagenet/val" / label).mkdir(parents=True)
        IMAGE.rotate(90 * int(label)).save(directory / "image.png")
    cli.DEFAULT_OVERRIDES = ("dataset=imagenet", "suite=test", "dataset.val_size=0", "workers=0")
    cli.DEFAULT_OVERRIDES += (
        "backbone.allow_chance_accuracy=true",
        f"backbone.class_order={list(range(1000))}",
    )
    cli("backbone=torchvision", f"backbone.name={name}")
    expected = get_model(name, weights=weights).eval()(weights.transforms()(IMAGE)[None])[:, :2].softmax(1)
    get_cache_path(name).unlink()

    predictor = uq_bench.load(cli.output_directory)
    spec = predictor.description.networks
    assert spec.backbone.options["name"] == f"{name}.IMAGENET1K_V1"
    inputs = torch.tensor(spec.framing(IMAGE)).permute(2, 0, 1)[None] / 255
    assert_close(predictor(inputs).probs, expected, atol=1e-4, rtol=0)


def test_backbone_with_auxiliary_heads_trains_on_small_grey_images(build_network):
    network = build_network("torchvision", (1, 8, 8), 4, name="googlenet", pretrained=False).train()
    network(torch.rand(2, 1, 8, 8)).square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("backbone.name=resnet-50", "Did you mean 'resnet50'"),
        ("backbone.name=resnet50.V3", "Choose from: IMAGENET1K_V1, IMAGENET1K_V2"),
        (f"backbone.name={NAME}", "no connection>. Without a connection"),
        ("backbone.name=squeezenet1_1 backbone.pretrained=false", "not the output of one linear layer"),
        (f"backbone.name={NAME} backbone.pretrained=false dataset=moons", "1 or 3 channels"),
    ],
)
def test_unusable_model_is_rejected(get_error_message, arguments, message):
    assert message in get_error_message("backbone=torchvision", *arguments.split())


def test_cached_file_with_python_objects_is_rejected(get_cache_path, get_error_message):
    torch.save({"fc.weight": Fraction(1, 2)}, get_cache_path(NAME))
    assert "not a state dict of tensors" in get_error_message("backbone=torchvision", f"backbone.name={NAME}")
