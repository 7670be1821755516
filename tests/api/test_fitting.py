import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import uq_bench
from uq_bench import UserError
from uq_bench.methods.prediction import from_logits
from uq_bench.methods.predictor import Predictor

POST_HOC = ["vanilla", "temperature", "llla", "isotropic", "ll_dropout", "mc_dropout", "dla", "kfla"]
FEW_SAMPLES = {"dla": {"samples": 2}, "kfla": {"samples": 2}}
REFERENCE = np.load(Path(__file__).parents[1] / "fixtures" / "laplace_torch" / "answers.npz")


def get_model_state(model):
    return (
        [(item.training, [*item._forward_hooks], [*item._forward_pre_hooks]) for item in model.modules()],
        [(item.requires_grad, item.stride(), item.grad, item.data_ptr()) for item in model.parameters()],
        {name: item.tolist() for name, item in model.state_dict().items()},
    )


@pytest.mark.parametrize("method", POST_HOC)
def test_predictor_and_model_share_no_state(model, data, method):
    model[4].eval()
    model[0].weight.requires_grad_(False)
    before = get_model_state(model)
    predictor = uq_bench.fit(method, model, **data.fitting, **FEW_SAMPLES.get(method, {}))
    probs = predictor(data.images).probs
    assert get_model_state(model) == before
    assert uq_bench.metrics.accuracy(probs, data.labels) > 0.6

    model.train()(5 + data.images)
    nn.init.zeros_(model[-1].weight)
    assert_close(predictor.train()(data.images).probs, probs, atol=0, rtol=0)
    assert_close(predictor(data.images[:1]).probs, probs[:1])


def test_model_is_unchanged_after_error(model, data):
    before = get_model_state(model)
    with pytest.raises(RuntimeError):
        uq_bench.fit("kfla", model, [*data.train, (torch.zeros(2, 7), torch.zeros(2))], prior_precision=1.0)
    assert get_model_state(model) == before


def test_vanilla_equals_eval_mode_softmax_without_data(model, data):
    assert_close(uq_bench.fit("vanilla", model)(data.images).probs, model.eval()(data.images).softmax(1))


def test_ensemble_averages_model_probabilities(model, untrained, data):
    expected = (model.eval()(data.images).softmax(1) + untrained.eval()(data.images).softmax(1)) / 2
    assert_close(uq_bench.fit("ensemble", [model, untrained])(data.images).probs, expected)


@pytest.mark.parametrize("prior", [0.1, 3.0])
@pytest.mark.parametrize("case", ["full", "full_no_bias", "kron_no_bias"])
def test_last_layer_laplace_agrees_with_laplace_torch(case, prior):
    tensors = {name: torch.tensor(REFERENCE[name]) for name in REFERENCE if name != "version"}
    model = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 4, bias="no_bias" not in case))
    model.load_state_dict({name: tensors[f"{case}/weights/{name}"] for name in model.state_dict()})
    train = [(tensors["train"], tensors["labels"])]
    predictor = uq_bench.fit("llla", model, train, structure=case[:4], prior_precision=prior)
    assert_close(predictor(tensors["test"]).probs, tensors[f"{case}/probs/{prior}"], atol=1e-4, rtol=0)


def test_prior_search_and_scores_use_one_backbone_pass(model, data, passes):
    uq_bench.fit("llla", model, **data.fitting, link="mc", samples=4, scores=["knn", "vim", "mahalanobis"])
    assert sum(passes) == 12 + 150 + 70  # six passes of two images validate the model and find the head


def test_sampled_prior_search_uses_at_most_1000_validation_images(model, data, passes):
    val = [(data.images, data.labels)] * 60
    uq_bench.fit("dla", model, train=data.train, val=iter(val), samples=2, prior_precision="val_nll")
    assert 2 * 1000 < sum(passes) < 14 * 2 * 1000 + 200


def test_default_prior_search_uses_at_most_1000_validation_images(model, data, passes):
    pass_counts = []
    for repeat_count in (60, 120):
        passes.clear()
        uq_bench.fit(
            "dla", model, train=data.train, val=[(data.images, data.labels)] * repeat_count, samples=2
        )
        pass_counts.append(sum(passes))
    assert max(pass_counts) < 14 * 2 * 1000 + 200


def test_tuning_noise_covers_the_range_of_the_inputs(model, data):
    recorded_inputs = []
    model.register_forward_pre_hook(lambda _, inputs: recorded_inputs.append(inputs[0]))
    uq_bench.fit("llla", model, **data.fitting, prior_precision="val_ood")
    noise, val = recorded_inputs[-1], data.val.dataset.tensors[0]
    assert noise.shape == val.shape
    assert_close(noise.amin((0, 2, 3)), val.amin((0, 2, 3)), atol=0.1, rtol=0)
    assert_close(noise.amax((0, 2, 3)), val.amax((0, 2, 3)), atol=0.1, rtol=0)


def test_fit_accepts_predictor_subclass(model, data):
    class ScaledLogits(Predictor):
        def __init__(self, networks, seed, *, divisor):
            super().__init__(networks, seed)
            self.divisor = divisor

        def predict(self, batch):
            return from_logits(batch.logits / self.divisor)

    expected = (model.eval()(data.images) / 4).softmax(1)
    assert_close(uq_bench.fit(ScaledLogits, model, divisor=4)(data.images).probs, expected)


@pytest.mark.parametrize(
    ("method", "loaders", "options", "message"),
    [
        ("lla", [], {}, "Did you mean 'llla'"),
        ("llla", ["train", "val"], {"lnk": "mc"}, "Did you mean 'link'"),
        ("llla", ["train"], {"prior_precision": -1}, "prior_precision can't be -1"),
        ("llla", ["train"], {"prior_precision": "val_nll"}, "Pass val=, or a number as prior_precision"),
        ("llla", ["val"], {}, "Pass train="),
        ("fvvc", [], {}, "runs only in a sweep"),
        ("ensemble", [], {}, "list of two or more"),
        ("mc_dropout", [], {"backbone_dropout": 0.5}, "backbone_dropout is a training option"),
        ("vanilla", [], {"scores": "knn"}, "knn is fitted on training images"),
        ("vanilla", [], {"scores": ["energi"]}, "'energy'"),
        ("vanilla", ["val"], {"conformal": "aps"}, "Pass calibration="),
        ("vanilla", ["calibration"], {}, "needs a conformal rule"),
        ("vanilla", ["calibration"], {"conformal": {"names": "lac", "coverage": 0.99}}, "99 or more"),
        ("vanilla", [], {"classes": ["a", "b"]}, "2 names, but the model has 3"),
    ],
)
def test_invalid_arguments_raise_user_error(model, data, method, loaders, options, message):
    with pytest.raises(UserError, match=message):
        uq_bench.fit(method, model, **{name: getattr(data, name) for name in loaders}, **options)


def test_calibration_must_be_disjoint_from_val(model, data):
    second_loader = torch.utils.data.DataLoader(data.val.dataset, batch_size=5, shuffle=True)
    for calibration in (data.val, second_loader):
        with pytest.raises(UserError, match="calibration and val are the same images"):
            uq_bench.fit("temperature", model, val=data.val, calibration=calibration, conformal="lac")


def test_all_layer_laplace_rejects_unsupported_layers_unless_fixed(data):
    model = nn.Sequential(nn.Flatten(2), nn.Conv1d(3, 2, 3), nn.Flatten(), nn.LayerNorm(28), nn.Linear(28, 3))
    with pytest.raises(UserError, match=r"not 1 \(Conv1d\).*other_layers=fixed"):
        uq_bench.fit("kfla", model, data.train, prior_precision=1.0)
    predictor = uq_bench.fit("kfla", model, data.train, prior_precision=1.0, other_layers="fixed")
    assert predictor.notes()[1] == "The parameters of Conv1d, LayerNorm stay fixed"


def test_ll_dropout_adds_no_dropout_to_shared_model_copy(model, data):
    model = deepcopy(model)
    model[6] = nn.Identity()
    with pytest.raises(UserError, match="has no dropout"):
        uq_bench.compare(["ll_dropout", "mc_dropout"], model, test=data.test)


def test_package_import_loads_no_torch_and_fit_loads_no_hydra():
    code = (
        "import sys, uq_bench; assert 'torch' not in sys.modules; import torch;"
        "uq_bench.fit('vanilla', torch.nn.Linear(2, 2)); assert 'hydra' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_curvature_is_the_same_when_memory_forces_smaller_chunks(model, data):
    def raise_out_of_memory(_, inputs):
        if torch.is_grad_enabled() and len(inputs[0]) > 3:
            raise torch.OutOfMemoryError

    def fit():
        return uq_bench.fit("dla", model, train=data.train, fisher="exact", prior_precision=1.0).method.fitted

    expected = dict(fit())
    model.register_forward_pre_hook(raise_out_of_memory)
    assert_close(dict(fit()), expected)
