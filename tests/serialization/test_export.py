import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

import uq_bench
from uq_bench.config.components import import_target
from uq_bench.core.groups import list_group_options, read_config_file
from uq_bench.methods.laplace.last_layer import LastLayerPosterior

SCORES = ["max_logit", "energy", "mahalanobis", "relative_mahalanobis", "knn", "vim"]
STANDALONE_SCRIPT = """
import sys
sys.modules["uq_bench"] = sys.modules["lightning"] = None
import torch
from safetensors.torch import load_file, save_file
program, images = torch.export.load("digits.pt2").module(), load_file("images")["images"]
save_file({name: value.contiguous() for name, value in program(images).items()}, "outputs")
"""


def to_columns(prediction):
    sets = {f"set/{name}": mask for name, mask in prediction.sets.items()}
    return {
        "probs": prediction.probs,
        "log_probs": prediction.log_probs,
        **prediction.scores,
        **sets,
    } | prediction.decisions


def create_model(classes=3):
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(8, classes))


def test_exported_program_runs_without_package(cli):
    postprocessing = (
        f"scores.names=[{','.join(SCORES)}]",
        "conformal.names=[lac,aps,raps]",
        "abstain.max_risk=0.8",
        "abstain.ood_score=knn",
    )
    cli(
        "method=llla",
        "backbone=resnet20",
        "backbone.blocks=[1]",
        "recipe.epochs=1",
        "suite.ood=[]",
        *postprocessing,
    )
    predictor, images = uq_bench.load(cli.output_directory), torch.rand(5, 1, 8, 8)
    predictor.export("digits.pt2")
    save_file({"images": images}, "images")
    subprocess.run([sys.executable, "-c", STANDALONE_SCRIPT], check=True)
    assert_close(load_file("outputs"), to_columns(predictor(images)), atol=1e-4, rtol=1e-4)
    with pytest.raises(uq_bench.UserError, match="N × 1 × 8 × 8"):
        predictor(images[0])


@pytest.mark.parametrize(
    ("method", "models", "classes", "options"),
    [
        ("vanilla", 1, 3, {}),
        ("temperature", 2, 3, {}),
        ("isotropic", 1, 3, {}),
        ("llla", 1, 1, {}),
        ("llla", 1, 3, {"structure": "full"}),
    ],
)
def test_user_model_exports_with_dynamic_batch_size(tmp_path, method, models, classes, options):
    torch.manual_seed(0)
    images = torch.randn(30, 1, 4, 4)
    loader = [(images, torch.arange(30) % 2)]
    val = [(images + 0.1, loader[0][1])]
    predictor = uq_bench.fit(method, [create_model(classes) for _ in range(models)], loader, val, **options)
    predictor.export(tmp_path / "model.pt2")
    files = {"predictor.json": ""}
    program = torch.export.load(tmp_path / "model.pt2", extra_files=files).module()
    for count in (1, 30):
        assert_close(program(images[:count]), to_columns(predictor(images[:count])), atol=1e-5, rtol=0)
    assert json.loads(files["predictor.json"])["classes"] == predictor.classes


def test_export_rejects_sampling_method(tmp_path):
    with pytest.raises(uq_bench.UserError, match="can't be exported"):
        uq_bench.fit("ll_dropout", create_model()).export(tmp_path / "model.pt2")


def test_error_and_docs_list_every_closed_form_method(tmp_path):
    classes = {
        name: import_target(read_config_file(f"method/{name}")["_target_"])
        for name in list_group_options("method")
    }
    expected = {
        name
        for name, method in classes.items()
        if method.closed_form or issubclass(method, LastLayerPosterior)
    }
    with pytest.raises(uq_bench.UserError) as error:
        uq_bench.fit("ll_dropout", create_model()).export(tmp_path / "model.pt2")
    assert set(re.findall(r"\w+", str(error.value).partition("Use save")[2])) & classes.keys() == expected
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text(encoding="utf-8")
    assert set(re.findall(r"`(\w+)`", re.search(r"Export works for[^.]+", page)[0])) == expected


def test_export_rejects_suffix_of_other_format(tmp_path):
    with pytest.raises(uq_bench.UserError, match=r"not the format that '\.tflite' denotes.*model\.pt2"):
        uq_bench.fit("vanilla", create_model()).export(tmp_path / "model.tflite", torch.rand(1, 1, 4, 4))
    assert not list(tmp_path.iterdir())


EXPORT_WITH_PRECISION_SETTINGS = """
import pathlib, torch, uq_bench
from torch import backends, nn

def get_precisions():
    modules = (backends, backends.cudnn, backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul)
    return [module.fp32_precision for module in modules]

predictor = uq_bench.fit("vanilla", nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 3)))
images = torch.rand(3, 1, 4, 4)
for module, name, value in [
    (backends, "fp32_precision", "ieee"),
    (backends, "fp32_precision", "tf32"),
    (backends.cudnn.conv, "fp32_precision", "ieee"),
    (backends.cudnn, "allow_tf32", False),
    (backends.cudnn.conv, "fp32_precision", "tf32"),
]:
    setattr(module, name, value)
    expected = get_precisions()
    with torch.autocast("cpu"):
        predictor.export("model.pt2", images)
    assert get_precisions() == expected, (name, value, expected, get_precisions())
    pathlib.Path(".uq-bench-files").unlink()  # as after a release without ledgers
torch.testing.assert_close(torch.export.load("model.pt2").module()(images)["probs"], predictor(images).probs)
"""


def test_export_works_under_the_users_precision_settings_and_keeps_them(tmp_path):
    command = [sys.executable, "-c", EXPORT_WITH_PRECISION_SETTINGS]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
