import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.testing import assert_close

import uq_bench
from uq_bench import UserError
from uq_bench.config.sweep import SweepSpec
from uq_bench.pipeline.context import RunContext

METHODS = sorted(path.stem for path in Path(__file__).parents[2].glob("conf/method/*.yaml"))
SMALL_RUN = ("backbone.hidden=[16]", "dataset.test_size=60", "dataset.train_size=300", "suite.ood=[]")
PREDICT_SCRIPT = """
import sys, numpy, torch, uq_bench
images = torch.from_numpy(numpy.load("images.npy"))
for directory in sys.argv[1:]:
    result = uq_bench.load(directory)(images)
    scores = {f"score-{name}": values for name, values in result.scores.items()}
    sizes = {f"set_size-{name}": mask.sum(1) for name, mask in result.sets.items()}
    numpy.savez(f"{directory}/loaded.npz", allow_pickle=False, log_probs=result.log_probs, **scores, **sizes)
"""


def edit_manifest(directory, change):
    manifest = json.loads((directory / "predictor.json").read_text())
    change(manifest)
    (directory / "predictor.json").write_text(json.dumps(manifest))


def test_loaded_predictors_match_sweep_in_new_process_without_store(cli):
    postprocessing = ("scores.names=[energy,relative_mahalanobis,knn,vim]", "conformal.names=[lac,raps]")
    cli(
        "-m",
        f"method={','.join(METHODS)}",
        "method.samples=4",
        "method.members=2",
        *SMALL_RUN,
        *postprocessing,
    )
    directories = [path.parent for path in cli.output_directory.glob("*/run.json")]
    test = RunContext(SweepSpec(cli.build_arguments(*SMALL_RUN)).run_specs[0]).data.task.test
    np.save("images.npy", torch.cat([*test.iterate_batches("cpu")]))
    shutil.rmtree(cli.store_directory)
    subprocess.run([sys.executable, "-c", PREDICT_SCRIPT, *directories], check=True)

    assert len(directories) == len(METHODS)
    for directory in directories:
        assert {path.suffix for path in (directory / "predictor").iterdir()} == {".json", ".safetensors"}
        with (
            np.load(directory / "loaded.npz") as actual,
            np.load(directory / "predictions.npz") as expected,
        ):
            assert len(actual) >= 8
            for name in actual:
                assert_allclose(
                    actual[name], expected[f"0/{name}"], atol=1e-5, err_msg=f"{directory.name} {name}"
                )


@pytest.mark.parametrize("method", ["vanilla", "temperature", "llla", "ll_dropout", "mc_dropout", "kfla"])
def test_load_restores_weights_into_model_copy(model, untrained, data, tmp_path, method):
    postprocessing = {"calibration": data.calibration, "conformal": "aps", "scores": "mahalanobis", "seed": 3}
    options = {"prior_precision": 50} if method == "kfla" else {}
    predictor = uq_bench.fit(
        method, model, **data.fitting, **postprocessing, **options, classes=["a", "b", "c"]
    )
    predictor.save(tmp_path)
    before = untrained[0].weight.clone()
    loaded = uq_bench.load(str(tmp_path), model=untrained)
    assert_close(vars(loaded(data.images)), vars(predictor(data.images)), atol=0, rtol=0)
    assert loaded.classes == ["a", "b", "c"] and loaded.notes() == predictor.notes()
    assert untrained.training and torch.equal(untrained[0].weight, before)


def test_an_ensemble_with_tied_weights_loads_from_one_model(tmp_path):
    def create_model():
        layer = nn.Linear(3, 3)
        return nn.Sequential(layer, nn.Tanh(), layer)

    predictor, images = uq_bench.fit("ensemble", [create_model(), create_model()]), torch.randn(4, 3)
    predictor.save(tmp_path)
    assert_close(uq_bench.load(tmp_path, create_model())(images).probs, predictor(images).probs)


def test_invalid_predictor_files_raise_user_error(model, data, tmp_path):
    with pytest.raises(UserError, match=r"There is no predictor\.json"):
        uq_bench.load(tmp_path)
    uq_bench.fit("temperature", model, val=data.val).save(tmp_path)
    with pytest.raises(UserError, match="model=model"):
        uq_bench.load(tmp_path)
    with pytest.raises(UserError, match=r"differ in 7\.bias, 7\.weight"):
        uq_bench.load(tmp_path, nn.Sequential(*model[:-1], nn.Linear(8, 4)))
    (tmp_path / "fitted.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match=r"fitted\.safetensors is missing or fails its checksum"):
        uq_bench.load(tmp_path, model)
    edit_manifest(tmp_path, lambda manifest: manifest.update(format=99))
    with pytest.raises(UserError, match="format 99"):
        uq_bench.load(tmp_path, model)


@pytest.mark.parametrize(
    "target",
    [
        "planted.Thing",
        "uq_bench.cli.main",
        "uq_bench.methods.predictor.evaluating",
        "uq_bench.methods.predictor.LightningModule",
        "uq_bench.methods.gone.Thing",
    ],
)
def test_manifest_cannot_import_arbitrary_targets(model, tmp_path, monkeypatch, target):
    (tmp_path / "planted.py").write_text("class Thing: ...")
    monkeypatch.syspath_prepend(tmp_path)
    uq_bench.fit("vanilla", model).save(tmp_path)
    edit_manifest(tmp_path, lambda manifest: manifest["method"].update(target=target))
    with pytest.raises(UserError, match="not built in"):
        uq_bench.load(tmp_path, model)
    assert "planted" not in sys.modules
