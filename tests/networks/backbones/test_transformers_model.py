import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import uq_bench
from uq_bench.core.errors import UserError
from uq_bench.networks.backbones.library_classifier import compute_crop_fraction
from uq_bench.networks.backbones.transformers_model import Transformers
from uq_bench.networks.backbones.transformers_repository import read_repository
from uq_bench.networks.weights import load_head

pytestmark = pytest.mark.usefixtures("no_figures")

SQUARE = {"height": 16, "width": 16}
LABELS = {"id2label": {0: "red", 1: "green", 2: "blue"}}
VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 8}
MODELS = {
    "resnet": lambda: (
        hf.ResNetForImageClassification(
            hf.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], **LABELS)
        ),
        hf.ConvNextImageProcessor(size={"shortest_edge": 16}, crop_pct=0.8),
    ),
    "vit": lambda: (
        hf.ViTForImageClassification(
            hf.ViTConfig(**VIT, intermediate_size=8, initializer_range=0.5, **LABELS)
        ),
        hf.ViTImageProcessor(size=SQUARE),
    ),
    "dinov2": lambda: (
        hf.Dinov2Model(hf.Dinov2Config(**VIT)),
        hf.BitImageProcessor(size={"shortest_edge": 19}, crop_size=SQUARE),
    ),
    "dinov3": lambda: (
        hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**VIT, intermediate_size=8)),
        hf.DeiTImageProcessor(size={"height": 21, "width": 21}, crop_size=SQUARE),
    ),
}


def save_model(architecture, directory):
    model, processor = MODELS[architecture]()
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    return model.eval(), processor


def update_json(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def create_image(height, width):
    return Image.fromarray(np.random.default_rng(height).integers(256, size=(height, width, 3), dtype="u1"))


def preprocess_images(preprocessor, images):
    return torch.from_numpy(np.stack([preprocessor(image) for image in images])).permute(0, 3, 1, 2) / 255


def write_dataset(directory):
    for part in ("train", "test"):
        for label, name in LABELS["id2label"].items():
            (directory / part / name).mkdir(parents=True)
            for index in range(6):
                height = 20 + index + 6 * label + 20 * (part == "test")
                create_image(height, 33).save(directory / part / name / f"{index}.png")
    return ["dataset=folder", f"dataset.root={directory}", "backbone=hf", "workers=0"]


@pytest.mark.parametrize("architecture", MODELS)
def test_preprocessing_equals_image_processor(tmp_path, architecture):
    _, processor = save_model(architecture, tmp_path)
    description, preprocessor = read_repository(str(tmp_path), None)
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (description.mean, description.std))

    @given(st.integers(8, 100), st.integers(8, 100))
    def check_size(height, width):
        image = create_image(height, width)
        actual = (preprocess_images(preprocessor, [image]) - mean) / std
        assert_close(actual, processor(image, return_tensors="pt").pixel_values, atol=1e-5, rtol=0)

    check_size()


@given(st.integers(1, 1000), st.integers(0, 1000))
def test_crop_fraction_recovers_resize_size(size, margin):
    assert np.floor(size / compute_crop_fraction(size, size + margin)) == size + margin


@pytest.mark.parametrize("architecture", ["resnet", "vit"])
def test_saved_predictor_matches_transformers_by_class_name_without_repository(cli, architecture):
    model, processor = save_model(architecture, Path("model"))
    name = f"backbone.name={Path('model').absolute()}"
    cli(
        *write_dataset(Path("images")), name, "backbone.finetune=false", "backbone.allow_chance_accuracy=true"
    )
    shutil.rmtree("model")
    read_repository.cache_clear()

    predictor, images = uq_bench.load(cli.output_directory), [create_image(40, 27), create_image(18, 31)]
    expected = model(**processor(images, return_tensors="pt")).logits.softmax(1)
    inputs = preprocess_images(predictor.description.networks.framing, images)
    assert predictor.classes == ["blue", "green", "red"]
    assert_close(predictor(inputs).probs, expected.flip(1), atol=1e-5, rtol=0)
    predictor.export("model.pt2")
    assert Path("model.pt2").is_file()


def test_headless_model_is_fine_tuned_and_keyed_by_its_config(cli, get_error_message):
    save_model("dinov2", directory := cli.directory / "my model")
    arguments = ["backbone=hf", f"backbone.name={directory}", "dataset.train_size=40", "recipe.epochs=1"]
    assert "backbone.finetune=true" in get_error_message(*arguments, "backbone.finetune=false")
    cli(*arguments)
    assert uq_bench.load(cli.output_directory)(torch.rand(2, 1, 8, 8)).probs.shape == (2, 10)
    update_json(directory / "config.json", hidden_act="relu")
    read_repository.cache_clear()
    cli(*arguments)
    assert len(cli.list_entries("network")) == 2


@pytest.mark.parametrize("architecture", ["dinov2", "dinov3"])
def test_headless_features_match_transformers_and_all_trained_parameters_get_gradients(
    tmp_path, architecture
):
    model, _ = save_model(architecture, tmp_path)
    backbone = Transformers((3, 16, 16), name=str(tmp_path), revision=None, pretrained=True).eval()
    features, output = backbone(images := torch.randn(2, 3, 16, 16)), model(images)
    patch_means = [output.last_hidden_state[:, 1:].mean(1)] * (architecture == "dinov2")
    assert_close(features, torch.cat([output.pooler_output, *patch_means], 1))
    assert backbone.original_head_state is None
    features.sum().backward()
    assert [name for name, value in backbone.named_parameters() if value.grad is None] == [
        name
        for name, value in backbone.named_parameters()
        if not value.requires_grad and "mask_token" in name
    ]


def test_repository_code_is_ignored_or_rejected(tmp_path, build_network):
    model, _ = save_model("vit", tmp_path)
    (tmp_path / "custom.py").write_text("raise SystemExit('custom.py was imported')")
    auto_map = dict.fromkeys(
        ["AutoConfig", "AutoModelForImageClassification", "AutoImageProcessor"], "custom.A"
    )
    update_json(tmp_path / "config.json", auto_map=auto_map, attn_implementation="not_an_implementation")
    update_json(tmp_path / "preprocessor_config.json", auto_map=auto_map)
    network, images = build_network("hf", (3, 16, 16), 3, name=str(tmp_path)), torch.rand(2, 3, 16, 16)
    load_head(network, network.backbone.original_head_state, "vit", (), 0)
    assert_close(network(images), model(images).logits)

    update_json(tmp_path / "config.json", model_type="custom")
    read_repository.cache_clear()
    with pytest.raises(UserError, match="own code is never run"):
        read_repository(str(tmp_path), None)


def convert_to_pickle(directory, as_shard=False):
    state = load_file(directory / "model.safetensors")
    torch.save(state, directory / "pytorch_model.bin")
    (directory / "model.safetensors").unlink()
    if as_shard:
        index = {"metadata": {}, "weight_map": dict.fromkeys(state, "pytorch_model.bin")}
        (directory / "model.safetensors.index.json").write_text(json.dumps(index))


def remove_weight(directory):
    state = {key: value.clone() for key, value in load_file(directory / "model.safetensors").items()}
    del state["vit.layernorm.weight"]
    save_file(state, directory / "model.safetensors")


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (convert_to_pickle, "pickles are never loaded"),
        (lambda path: convert_to_pickle(path, as_shard=True), "pickles are never loaded"),
        (remove_weight, "no weights for vit.layernorm.weight"),
        (lambda path: (path / "model.safetensors").write_text("text"), "could not load"),
        (lambda path: (path / "config.json").unlink(), "config.json"),
        (lambda path: (path / "preprocessor_config.json").unlink(), "preprocessor_config.json"),
        (lambda path: update_json(path / "config.json", model_type="bert"), "not an image classifier"),
        (lambda path: update_json(path / "config.json", pretrained_cfg={}), "backbone=timm"),
        (lambda path: hf.MobileViTImageProcessor().save_pretrained(path), "does more than resize"),
    ],
)
def test_unusable_repository_is_rejected(tmp_path, get_error_message, modify, message):
    save_model("vit", tmp_path / "model")
    modify(tmp_path / "model")
    assert message in get_error_message("backbone=hf", f"backbone.name={tmp_path / 'model'}")


def test_missing_extra_gives_install_command(tmp_path, get_error_message, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "pip install '.[hf]'" in get_error_message("backbone=hf", f"backbone.name={tmp_path}")


@pytest.mark.parametrize("architecture", ["resnet", "vit"])
def test_python_api_takes_classifier_and_batches_of_transformers(tmp_path, architecture):
    model = MODELS[architecture]()[0].eval()
    train, val = (
        [{"pixel_values": torch.randn(30, 3, 16, 16), "labels": torch.arange(30) % 3}] for _ in "ab"
    )
    images = torch.randn(4, 3, 16, 16)
    assert_close(uq_bench.fit("vanilla", model)(images).probs, model(images).logits.softmax(1))
    predictor = uq_bench.fit("llla", model, train, val)
    predictor.save(tmp_path)
    assert predictor.classes == ["red", "green", "blue"]
    assert_close(uq_bench.load(tmp_path, model)(images).probs, predictor(images).probs)


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
@torch.no_grad()
def test_hub_classifier_matches_transformers(real_data, build_network, name):
    images = [Image.open(path).convert("RGB") for path in sorted(real_data.glob("imagenet/val/*/*"))[:2]]
    inputs = hf.AutoImageProcessor.from_pretrained(name)(images, return_tensors="pt")
    expected = hf.AutoModelForImageClassification.from_pretrained(name)(**inputs).logits.softmax(1)
    network = build_network("hf", (3, 224, 224), 1000, name=name)
    network.set_normalisation(*network.backbone.normalisation)
    load_head(network, network.backbone.original_head_state, name, (), 0)
    actual = network(preprocess_images(read_repository(name, None)[1], images)).softmax(1)
    assert_close(actual, expected, atol=1e-4, rtol=0)
