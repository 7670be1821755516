import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

import uq_bench
from uq_bench.cli import main
from uq_bench.config.sweep import SweepSpec
from uq_bench.core.errors import UserError
from uq_bench.networks.backbones.resnet import ResNet
from uq_bench.pipeline.context import RunContext, SweepContext
from uq_bench.pipeline.plan import check_runs

NUMBERED_CLASSES = [f"class{number}" for number in range(1, 11)]
COMMON_ARGUMENTS = ("dataset=folder", "dataset.root=images", "dataset.val_size=0", "suite.ood=[]")
IMPORT_ARGUMENTS = (*COMMON_ARGUMENTS, "backbone.weights=weights.pt", "backbone.mean=0", "backbone.std=1")
LINEAR_ARGUMENTS = (*IMPORT_ARGUMENTS, "backbone=mlp", "backbone.hidden=[]")
RESNET_ARGUMENTS = (*IMPORT_ARGUMENTS, "backbone=resnet18", "backbone.blocks=[1]", "backbone.width=8")


@pytest.fixture
def write_images(tmp_path):
    def write(class_names, create_pixels, suffix="png", count=12):
        """Write `create_pixels(label, generator)`, and return the test pixels and labels."""
        generator, test_images = np.random.default_rng(0), []
        for part in ("train", "test"):
            for label, name in enumerate(class_names):
                (tmp_path / "images" / part / name).mkdir(parents=True, exist_ok=True)
                for index in range(count):
                    pixels = create_pixels(label, generator)
                    Image.fromarray(pixels).save(tmp_path / "images" / part / name / f"{index:02}.{suffix}")
                    test_images += [pixels] * (part == "test")
        return torch.tensor(np.stack(test_images)), torch.arange(len(class_names)).repeat_interleave(count)

    return write


@pytest.fixture
def prepare_network(cli):
    def prepare(*arguments):
        """Check the command, and return its network and task."""
        [cell] = SweepSpec(cli.build_arguments(*arguments)).run_specs
        check_runs([cell], SweepContext())
        workspace = RunContext(cell)
        return workspace.create_member(0).network.eval(), workspace.data.task

    return prepare


@pytest.fixture
def measure_accuracy(prepare_network):
    def measure(*arguments):
        network, task = prepare_network(*arguments)
        logits = network(torch.cat(list(task.test.iterate_batches(network.device))))
        predicted = logits.argmax(1) if logits.shape[1] > 1 else logits[:, 0] > 0
        return (predicted.numpy() == task.test.labels).mean()

    return measure


def create_one_hot_pixels(label, generator):
    return np.uint8(generator.integers(50, size=16) + 200 * (np.arange(16) == label)).reshape(4, 4)


def save_linear_model(pixel_indices, **entries):
    """Output `k` of the model is the pixel `pixel_indices[k]`."""
    state = {"fc.weight": torch.eye(16)[pixel_indices], "fc.bias": torch.zeros(len(pixel_indices))}
    torch.save({"state_dict": state, **entries}, "weights.pt")


def test_numbered_classes_need_an_order_unless_the_file_names_them(
    write_images, measure_accuracy, get_error_message, cli
):
    write_images(NUMBERED_CLASSES, create_one_hot_pixels)
    text_order = sorted(NUMBERED_CLASSES)
    pixel_indices = [NUMBERED_CLASSES.index(name) for name in text_order]
    save_linear_model(pixel_indices)
    assert "backbone.class_order=text for [class1, class10" in get_error_message(*LINEAR_ARGUMENTS)
    assert measure_accuracy(*LINEAR_ARGUMENTS, "backbone.class_order=text") == 1
    assert measure_accuracy(*LINEAR_ARGUMENTS, f"backbone.class_order=[{','.join(text_order)}]") == 1

    message = get_error_message(*LINEAR_ARGUMENTS, "backbone.class_order=natural")
    assert "accuracy 0.100 on 120 test images, where chance gives 0.100" in message
    assert not cli.output_directory.exists()
    arguments = ("backbone.class_order=natural", "backbone.allow_chance_accuracy=true")
    assert measure_accuracy(*LINEAR_ARGUMENTS, *arguments) == 0.1

    save_linear_model(pixel_indices, class_to_idx={name: index for index, name in enumerate(text_order)})
    assert measure_accuracy(*LINEAR_ARGUMENTS) == 1
    assert measure_accuracy(*LINEAR_ARGUMENTS, "dataset.classes=[class10,class2]") == 1


def test_class_names_in_the_file_select_and_orient_the_outputs(write_images, measure_accuracy):
    write_images(["cat", "dog"], create_one_hot_pixels)
    save_linear_model([5, 1, 0], hyper_parameters={"classes": ["bird", "dog", "cat"]})
    assert measure_accuracy(*LINEAR_ARGUMENTS) == 1

    single_logit = {"fc.weight": (torch.eye(16)[0] - torch.eye(16)[1])[None], "fc.bias": torch.zeros(1)}
    torch.save({"model": single_logit, "classes": ["dog", "cat"]}, "weights.pt")
    assert measure_accuracy(*LINEAR_ARGUMENTS) == 1

    save_linear_model([1, 0], classes=["dog", "kitten"])
    with pytest.raises(UserError, match=r"has the classes \[dog, kitten\].*backbone\.class_order"):
        measure_accuracy(*LINEAR_ARGUMENTS)


def test_imported_weights_see_rgb_without_alpha(write_images, prepare_network):
    def create_pixels(label, generator):
        return np.dstack([create_one_hot_pixels(label, generator)] * 3 + [np.zeros((4, 4), np.uint8)])

    pixels, _ = write_images("abc", create_pixels, "tif")
    torch.save({"fc.weight": torch.eye(48)[:3], "fc.bias": torch.zeros(3)}, "weights.pt")
    _, task = prepare_network(*LINEAR_ARGUMENTS)
    np.testing.assert_array_equal(task.test.images.pixels, pixels[..., :3])


def create_stripes(label, generator):
    """Noisy stripes with a period of 4, 8 or 16 pixels."""
    wave = np.sin(2 * np.pi * (np.arange(16) / 2 ** (label + 2) + generator.random()))
    return np.uint8(110 + 80 * wave + generator.integers(30, size=(16, 16)))


def train_resnet(pixels, labels, stem):
    torch.manual_seed(0)
    images = pixels[:, None].expand(-1, 3, -1, -1) / 255
    backbone = ResNet((3, 16, 16), blocks=[1], width=8, shortcut="conv", stem=stem)
    model = nn.Sequential(backbone, nn.Linear(8, 3))
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    torch.save(model.state_dict(), "weights.pt")


def test_channels_come_from_the_weights_and_the_file_size_must_fit_them(write_images, measure_accuracy):
    train_resnet(*write_images("abc", create_stripes), stem="cifar_maxpool")
    arguments = (*RESNET_ARGUMENTS, "backbone.stem=cifar_maxpool")
    assert measure_accuracy(*arguments) == 1
    with pytest.raises(UserError, match=r"backbone\.stem=cifar_maxpool"):
        measure_accuracy(*RESNET_ARGUMENTS)

    write_images("abc", lambda *inputs: create_stripes(*inputs).repeat(2, 0).repeat(2, 1))
    with pytest.raises(UserError, match=r"32 × 32 cannot be assumed.*Set dataset\.size"):
        measure_accuracy(*arguments, "backbone.allow_chance_accuracy=true")
    assert measure_accuracy(*arguments, "dataset.size=16") == 1


def test_a_saved_predictor_keeps_the_pixel_range_and_class_order(
    write_images, cli, measure_accuracy, get_error_message
):
    write_images(
        ["2", "9", "10"], lambda *inputs: np.float32(280 + create_one_hot_pixels(*inputs) / 8), "tif"
    )
    cli(*COMMON_ARGUMENTS, "backbone=mlp", "recipe.epochs=10")
    predictor_directory = cli.output_directory / "predictor"
    assert main(["predict", str(predictor_directory), "images/test", "--out", "predictions.csv"]) == 0
    rows = [line.split(",") for line in (cli.directory / "predictions.csv").read_text().splitlines()[1:]]
    assert len(rows) == 36 and all(row[0].split("/")[2] == row[1] for row in rows)

    weights = f"backbone.weights={predictor_directory / 'weights.safetensors'}"
    assert measure_accuracy(*COMMON_ARGUMENTS, "backbone=mlp", weights) == 1

    save_linear_model([0, 1, 2], classes=["2", "9", "10"])
    with pytest.raises(UserError, match=r"run from 280 to 311.*dataset\.pixel_range"):
        measure_accuracy(*LINEAR_ARGUMENTS)
    assert measure_accuracy(*LINEAR_ARGUMENTS, "dataset.pixel_range=[280,312]") == 1


def test_a_distilled_timm_model_is_scored_and_saved_with_timms_logits(write_images, cli):
    write_images("abc", create_stripes, count=2)
    torch.manual_seed(0)
    name, images = "deit_tiny_distilled_patch16_224", torch.rand(2, 3, 16, 16)
    model = timm.create_model(name, num_classes=3, img_size=16).eval()
    torch.save(model.state_dict(), "weights.pt")
    arguments = (f"backbone.name={name}", "backbone.size=16", "backbone.allow_chance_accuracy=true")
    cli(*IMPORT_ARGUMENTS, "backbone=timm", *arguments)
    probabilities = uq_bench.load(cli.output_directory)(images).probs
    torch.testing.assert_close(probabilities, model(images).softmax(1), check_dtype=False, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("classes", "expected"), [("[01, 02]", None), ("['01', '02']", ["01", "02"])])
def test_zero_padded_class_names_in_yaml_need_quotes(classes, expected, write_images, cli, tmp_path):
    write_images(["01", "02", "03", "04"], create_one_hot_pixels, count=2)
    (tmp_path / "conf/dataset").mkdir(parents=True)
    (tmp_path / "conf/dataset/mine.yaml").write_text(f"defaults: [folder, _self_]\nclasses: {classes}\n")
    [cell] = SweepSpec(
        cli.build_arguments("dataset=mine", "dataset.root=images"), config_dir=tmp_path / "conf"
    ).run_specs
    if expected:
        assert RunContext(cell).data.task.classes == expected
    else:
        with pytest.raises(UserError, match=r"1 is ambiguous.*class '01'"):
            RunContext(cell)
