"""Tests `uq_bench.fit` on user-defined models."""

import pytest
import timm
import torch
import torchvision
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import prune
from torch.testing import assert_close

import uq_bench
from uq_bench import UserError
from uq_bench.networks.user_model import copy_frozen_model, find_head


class AuxiliaryHeadModel(nn.Module):
    """The head is registered first, and an auxiliary layer of the same size runs last."""

    def __init__(self, postprocess=lambda logits: logits, class_count=3):
        super().__init__()
        self.head, self.body, self.auxiliary_head = (
            nn.Linear(6, class_count),
            nn.Linear(4, 6),
            nn.Linear(6, class_count),
        )
        self.postprocess = postprocess

    def forward(self, inputs):
        features = self.body(inputs.float()).tanh()
        logits = self.head(features)
        self.auxiliary_head(features)
        return self.postprocess(logits)


class CosineLinear(nn.Linear):
    def forward(self, features):
        return super().forward(F.normalize(features))


def create_loader(*shape, class_count=3):
    torch.manual_seed(0)
    return [(torch.randn(12, *shape), torch.arange(12) % class_count)]


def create_timm_vit():
    sizes = {"img_size": 8, "patch_size": 4, "embed_dim": 8, "depth": 1, "num_heads": 2}
    return timm.models.VisionTransformer(num_classes=3, **sizes)


def create_torchvision_vit():
    model = torchvision.models.VisionTransformer(8, 4, 1, 2, 8, 8, num_classes=3)
    nn.init.normal_(model.heads.head.weight)
    return model


MODELS = {
    "timm_vit": (create_timm_vit, (3, 8, 8)),
    "timm_convnext": (lambda: timm.models.ConvNeXt(num_classes=3, depths=[1] * 4, dims=[4] * 4), (3, 32, 32)),
    "torchvision_vit": (create_torchvision_vit, (3, 8, 8)),
    "torchvision_regnet": (
        lambda: torchvision.models.RegNet(
            torchvision.models.regnet.BlockParams([1], [8], [4], [1.0], [2]), num_classes=3, stem_width=4
        ),
        (3, 8, 8),
    ),
    "head_first": (AuxiliaryHeadModel, (4,)),
    "bare_head": (lambda: nn.Linear(4, 3, bias=False), (4,)),
    "log_softmax": (lambda: AuxiliaryHeadModel(lambda logits: logits.log_softmax(1)), (4,)),
    "weight_norm": (
        lambda: nn.Sequential(nn.Linear(4, 4), nn.utils.parametrizations.weight_norm(nn.Linear(4, 3))),
        (4,),
    ),
    "pruned": (
        lambda: nn.Sequential(prune.l1_unstructured(nn.Linear(4, 5), "weight", 3), nn.Linear(5, 3)),
        (4,),
    ),
    "in_place": (lambda: nn.Sequential(nn.LeakyReLU(0.5, inplace=True), nn.Linear(4, 3)), (4,)),
}


@pytest.mark.parametrize("name", MODELS)
def test_high_prior_precision_reproduces_model_prediction(name):
    create_model, shape = MODELS[name]
    train, model = create_loader(*shape), create_model()
    images = train[0][0]
    expected = model.eval()(images.clone()).softmax(1)
    methods = {
        "llla": {},
        "dla": {"other_layers": "fixed", "samples": 2},
        "kfla": {"other_layers": "fixed", "link": "probit"},
    }
    for method, options in methods.items():
        predictor = uq_bench.fit(method, model, train, prior_precision=1e14, **options)
        assert_close(predictor(images).probs, expected, atol=1e-4, rtol=0)
        wide_predictor = uq_bench.fit(method, model, train, prior_precision=0.1, **options)
        assert (wide_predictor(images).probs - expected).abs().max() > 1e-3


def test_find_head_returns_layer_that_computes_logits():
    assert find_head(copy_frozen_model(AuxiliaryHeadModel()), torch.randn(2, 4)) == "head"
    assert (
        find_head(copy_frozen_model(AuxiliaryHeadModel(lambda logits: {"logits": logits})), torch.randn(2, 4))
        == "head"
    )


@pytest.mark.parametrize("method", ["llla", "kfla"])
def test_squeezed_single_logit_is_supported(method):
    train, model = create_loader(4, class_count=2), AuxiliaryHeadModel(torch.squeeze, class_count=1)
    images = train[0][0]
    probs = uq_bench.fit(method, model, train, prior_precision=1e14)(images).probs
    assert_close(probs[:, 1], model(images).sigmoid())


@pytest.mark.parametrize("method", ["llla", "dla"])
def test_loader_inputs_reach_model_unmodified(method):
    model, recorded_inputs = AuxiliaryHeadModel(), []
    model.register_forward_pre_hook(lambda _, inputs: recorded_inputs.append(inputs[0]))
    images = torch.randint(0, 256, (12, 4), dtype=torch.uint8)
    uq_bench.fit(method, model, [(images, torch.arange(12) % 3)], prior_precision=1.0)
    assert {inputs.dtype for inputs in recorded_inputs} == {torch.uint8} and torch.equal(
        recorded_inputs[-1], images
    )


def test_layers_under_no_grad_stay_fixed():
    class NoGradSequential(nn.Sequential):
        forward = torch.no_grad()(nn.Sequential.forward)

    model = nn.Sequential(NoGradSequential(nn.Linear(4, 6)), nn.Linear(6, 3))
    predictor = uq_bench.fit("dla", model, create_loader(4), prior_precision=1.0)
    assert [layer.name for layer in predictor.method.layers] == ["backbone.1"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.Linear(4, 3), nn.Softmax(1)), "ends in a softmax"),
        (AuxiliaryHeadModel(torch.sigmoid, class_count=1), "ends in a sigmoid"),
        (AuxiliaryHeadModel(lambda logits: logits.div_(2)), "not that of an nn.Linear"),
        (AuxiliaryHeadModel(lambda logits: (logits, logits)), "returns a tuple"),
        (CosineLinear(4, 3), "does more than"),
        (nn.Flatten(), "has none"),
        (nn.Linear(4, 3).half(), r"model\.float\(\)"),
        (nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), nn.Linear(4, 3)), "depend on its batch"),
        ("model.pt", "not a str"),
    ],
)
def test_unsupported_model_is_rejected(model, message):
    with pytest.raises(UserError, match=message):
        uq_bench.fit("llla", model, create_loader(4), prior_precision=1.0)


def test_clamp_after_head_is_detected_on_first_clamped_batch():
    predictor = uq_bench.fit(
        "ll_dropout", nn.Sequential(nn.Linear(4, 3), nn.Hardtanh(-50, 50)), create_loader(4)
    )
    with pytest.raises(UserError, match=r"not that of an nn\.Linear"):
        predictor(1e4 * torch.ones(2, 4))


def test_wrong_default_head_is_rejected_without_loader():
    with pytest.raises(UserError, match="pass a loader to fit"):
        uq_bench.fit("ll_dropout", AuxiliaryHeadModel())(torch.ones(2, 4))


def create_convolutional_classifier():
    return nn.Sequential(
        nn.Dropout(0.2), nn.Conv2d(3, 3, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )


@pytest.mark.parametrize("has_loader", [True, False])
@pytest.mark.parametrize(
    ("create_model", "shape"),
    [
        (create_convolutional_classifier, (3, 4, 4)),
        (lambda: torchvision.models.squeezenet1_1(num_classes=3), (3, 32, 32)),
        (lambda: CosineLinear(4, 3), (4,)),
        (lambda: AuxiliaryHeadModel(lambda logits: logits / 2), (4,)),
        (AuxiliaryHeadModel, (4,)),
    ],
)
def test_vanilla_needs_no_linear_head(create_model, shape, has_loader):
    loader, model = create_loader(*shape), create_model().eval()
    images = loader[0][0]
    predictor = uq_bench.fit("vanilla", model, val=loader if has_loader else None)
    assert_close(predictor(images).probs, model(images).softmax(1))


@pytest.mark.parametrize("method", ["temperature", "mc_dropout"])
def test_predictor_without_a_linear_head_is_saved_and_loaded(method, tmp_path):
    loader, model = create_loader(3, 4, 4), create_convolutional_classifier().eval()
    images = loader[0][0]
    predictor = uq_bench.fit(method, model, val=loader, scores="energy")
    assert_close(predictor(images).scores["energy"].float(), -model(images).logsumexp(1))
    predictor.save(tmp_path)
    loaded = uq_bench.load(tmp_path, create_convolutional_classifier())
    assert torch.equal(loaded(images).probs, predictor(images).probs)


@pytest.mark.parametrize(
    ("method", "scores", "name"),
    [("ll_dropout", [], "ll_dropout"), ("dla", [], "dla"), ("vanilla", ["energy", "knn"], "knn")],
)
def test_missing_head_error_names_method_or_score(method, scores, name):
    with pytest.raises(UserError, match=rf"linear head is required by {name}\."):
        uq_bench.fit(method, create_convolutional_classifier(), create_loader(3, 4, 4), scores=scores)


def test_energy_is_rejected_after_a_log_softmax_without_a_linear_head():
    model = nn.Sequential(create_convolutional_classifier(), nn.LogSoftmax(1))
    with pytest.raises(UserError, match="linear head is required by energy"):
        uq_bench.fit("vanilla", model, create_loader(3, 4, 4), scores="energy")


def test_wrong_class_count_is_detected_without_a_loader():
    model = nn.Sequential(nn.Linear(4, 6), nn.AvgPool1d(2))
    with pytest.raises(UserError, match="returns 3 logits, but 6 classes"):
        uq_bench.fit("vanilla", model)(torch.ones(2, 4))


class AutocastSequential(nn.Sequential):
    def forward(self, inputs):
        with torch.autocast("cpu", torch.bfloat16):
            return super().forward(inputs)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("vanilla", {}),
        ("llla", {"prior_precision": 1e8}),
        ("dla", {"prior_precision": 1e8, "samples": 2}),
        ("kfla", {"prior_precision": 1e8, "link": "probit"}),
    ],
)
def test_autocast_inside_forward(method, options):
    train, model = create_loader(4), AutocastSequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    images = train[0][0]
    probs = uq_bench.fit(method, model, train, **options)(images).probs
    assert_close(probs, model(images).float().softmax(1), atol=5e-3, rtol=0)


@pytest.mark.parametrize("name", ["weight_norm", "pruned"])
def test_all_layer_laplace_names_a_computed_weight_as_the_cause(name):
    with pytest.raises(UserError, match=r"not \d \(Linear whose weight .* weight_norm, .*pruning"):
        uq_bench.fit("dla", MODELS[name][0](), create_loader(4), prior_precision=1.0)


def test_all_layer_laplace_is_independent_of_the_order_when_tokens_and_images_interleave():
    class Interleaved(nn.Module):
        def __init__(self):
            super().__init__()
            self.tokens, self.head = nn.Linear(4, 5), nn.Linear(5, 3)

        def forward(self, images):
            tokens = self.tokens(images.transpose(0, 1).flatten(0, 1)).tanh()
            return self.head(tokens.unflatten(0, (3, -1)).mean(0))

    train = create_loader(3, 4)
    images = train[0][0]
    predictor = uq_bench.fit("dla", Interleaved(), train, prior_precision=0.1, link="probit")
    assert_close(predictor(images[:5]).probs, predictor(images).probs[:5])
