"""dla and kfla against dense float64 autograd."""

import pytest
import timm
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.autograd.functional import jacobian as jacobian_of
from torch.nn import functional as F
from torch.testing import assert_close

from uq_bench import metrics
from uq_bench.core.errors import UserError
from uq_bench.networks.backbones.resnet import ResNet

SHAPE, TAU = (2, 5, 4), 0.25


class WeightSharingBackbone(nn.Module):
    """Calls one layer twice, with each image channel as a separate window, and never calls another."""

    def __init__(self):
        super().__init__()
        self.twice, self.never = nn.Linear(4, 4), nn.Linear(1, 1)

    def forward(self, images):
        windows = self.twice(self.twice(images.reshape(-1, 5, 4)).relu_())
        return windows.view(len(images), -1)[:, ::7]


BACKBONES = {
    "dense": lambda: nn.Sequential(
        nn.Flatten(), nn.Linear(40, 2, bias=False), nn.BatchNorm1d(2), nn.Linear(2, 3), nn.ReLU(inplace=True)
    ),
    "strides": lambda: nn.Sequential(
        nn.Conv2d(2, 3, (3, 2), stride=(2, 1), padding=(1, 2)),
        nn.BatchNorm2d(3),
        nn.ReLU(inplace=True),
        nn.Conv2d(3, 2, 2, stride=2, bias=False),
        nn.Flatten(),
    ),
    "groups": lambda: nn.Sequential(
        nn.Conv2d(2, 4, 2, padding=1, dilation=2, groups=2, padding_mode="reflect"),
        nn.ReLU(),
        nn.Conv2d(4, 6, (2, 1), stride=3, groups=2),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    ),
    "resnet": lambda: ResNet(SHAPE, blocks=[1, 1], width=1, shortcut="conv"),
    "reused": WeightSharingBackbone,
}


@pytest.fixture
def create_task(create_problem):
    def create(backbone, classes=3, count=20):
        backbone = BACKBONES[backbone]()
        for module in backbone.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                    nn.init.uniform_(tensor, 0.5, 1.5)
        network, train, val = create_problem(backbone, SHAPE, classes, count)
        network.head.weight /= 8
        return network, train, val

    return create


def find_modules(network, *module_types):
    return [
        module
        for name, module in network.named_modules()
        if isinstance(module, module_types) and "never" not in name
    ]


def list_parameters(layers):
    return [weight for layer in layers for weight in layer.parameters()]


def compute_diagonal_precision(dense, network, train):
    weights = list_parameters(find_modules(network, nn.Linear, nn.Conv2d, nn.BatchNorm1d, nn.BatchNorm2d))
    return weights, (dense.compute_gauss_newton(network, weights, train.images).diag() + TAU).diag()


def compute_inputs_and_jacobian(network, layer, image):
    """Return groups × positions × inputs, and ∂logits/∂outputs as groups × positions × logits × outputs."""
    calls = []
    with layer.register_forward_hook(lambda _, inputs, output: calls.append((inputs[0], output))):
        network(image)

    def compute_logits(offsets):
        remaining = iter(offsets)
        with layer.register_forward_hook(lambda _, inputs, output: output + next(remaining)):
            return network(image)[0]

    inputs, outputs = map(torch.stack, zip(*calls, strict=True))
    jacobian = jacobian_of(compute_logits, torch.zeros_like(outputs))
    if isinstance(layer, nn.Linear):
        inputs, jacobian = inputs.flatten(0, -2)[None], jacobian.flatten(1, -2).transpose(0, 1)[None]
    else:
        rows, columns = layer.padding
        padded = F.pad(
            inputs[0], (columns, columns, rows, rows), layer.padding_mode.replace("zeros", "constant")
        )
        patches = F.unfold(padded, layer.kernel_size, layer.dilation, stride=layer.stride)[0]
        inputs = patches.view(layer.groups, -1, patches.shape[1]).mT
        jacobian = jacobian.reshape(len(jacobian), layer.groups, -1, patches.shape[1]).permute(1, 3, 0, 2)
    return inputs if layer.bias is None else F.pad(inputs, (0, 1), value=1), jacobian


def compute_kronecker_precision(dense, network, train, damping):
    layers, blocks = find_modules(network, nn.Linear, nn.Conv2d), []
    hessians = dense.compute_logit_hessians(network(train.images))
    for layer in layers:
        pairs = (compute_inputs_and_jacobian(network, layer, image[None]) for image in train.images)
        inputs, jacobians = map(torch.stack, zip(*pairs, strict=True))
        a = torch.einsum("ngtko,nkl,ngtlp->gop", jacobians, hessians, jacobians) / len(train)
        b = torch.einsum("ngti,ngtj->gij", inputs, inputs) / (len(train) * inputs.shape[2])
        groups = [
            dense.compute_damped_precision(*pair, len(train), TAU, damping)
            for pair in zip(a.clone(), b.clone(), strict=True)
        ]
        order = dense.get_parameter_indices(layer).flatten().argsort()
        blocks.append(torch.block_diag(*groups)[order][:, order])
    return list_parameters(layers), torch.block_diag(*blocks)


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize(
    ("method", "damping", "classes"),
    [("dla", None, 3), ("dla", None, 2), ("kfla", "exact", 3), ("kfla", "factored", 2)],
)
def test_curvature_and_probit_prediction_match_dense_autograd(
    factory, dense, inspector, create_task, backbone, method, damping, classes
):
    network, train, val = create_task(backbone, classes)
    options = {"fisher": "exact", "link": "probit", "prior_precision": TAU}
    if method == "dla":
        predictor = factory.fit_predictor(method, [network], train, **options)
        weights, precision = compute_diagonal_precision(dense, network, train)
    else:
        predictor = factory.fit_predictor(method, [network], train, damping=damping, **options)
        weights, precision = compute_kronecker_precision(dense, network, train, damping)
    assert precision.diag().max() > 2 * TAU
    assert_close(inspector.compute_precision(predictor, TAU), precision)

    variances = dense.compute_variances(dense.compute_jacobian(network, weights, val.images), precision)
    assert_close(inspector.compute_variances(predictor, val.images, [9.0, TAU])[1], variances)
    assert_close(predictor(val.images).log_probs, dense.apply_probit(network(val.images), variances))


def test_kronecker_blocks_of_linear_layers_are_exact_for_one_image(factory, dense, inspector, create_task):
    network, train, _ = create_task("dense", count=1)
    predictor = factory.fit_predictor("kfla", [network], train, fisher="exact", prior_precision=TAU)
    layers = find_modules(network, nn.Linear)
    blocks = [dense.compute_gauss_newton(network, list_parameters([layer]), train.images) for layer in layers]
    assert_close(inspector.compute_precision(predictor, 0.0), torch.block_diag(*blocks))


@pytest.mark.parametrize("method", ["dla", "kfla"])
def test_sampled_labels_come_from_the_model_and_average_to_the_exact_fisher(
    factory, inspector, create_task, method
):
    network, train, _ = create_task("strides", count=4)
    copies = factory.create_split(train.images.repeat(2000, 1, 1, 1), [0] * 8000, batch_size=1000)
    sampled, exact = (
        inspector.compute_precision(
            factory.fit_predictor(method, [network], copies, fisher=fisher, prior_precision=TAU), 0.0
        )
        for fisher in ("sampled", "exact")
    )
    assert 0 < (sampled - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("method", ["dla", "kfla"])
def test_weight_samples_have_the_posterior_covariance(factory, inspector, create_task, method):
    network, train, _ = create_task("groups", count=200)
    predictor = factory.fit_predictor(method, [network], train, prior_precision=TAU, samples=6000)
    layers = [layer for layer, _ in inspector.zip_curvatures(predictor)]
    draws = torch.stack(
        [
            torch.cat(list(map(inspector.flatten_offset, layers, draw)))
            for draw in predictor._sample_offsets(TAU)
        ]
    )
    whitened = draws @ torch.linalg.cholesky(inspector.compute_precision(predictor, TAU))
    assert len(draws) == 6000
    assert_close(
        whitened.T @ whitened / len(whitened), torch.eye(whitened.shape[1]).double(), atol=0.11, rtol=0
    )


@pytest.mark.parametrize("method", ["dla", "kfla"])
def test_the_prediction_is_the_mean_over_sampled_networks(factory, dense, inspector, create_task, method):
    network, train, val = create_task("strides")
    predictor = factory.fit_predictor(method, [network], train, prior_precision=16.0, samples=5)
    layers = [layer for layer, _ in inspector.zip_curvatures(predictor)]
    logits, mean = dense.create_logit_function(network, predictor.get_weights(), val.images)
    draws = [
        mean + torch.cat(list(map(inspector.flatten_offset, layers, draw)))
        for draw in predictor._sample_offsets(16.0)
    ]
    assert len(draws) == 5
    assert_close(predictor(val.images).probs, sum(logits(draw).softmax(1) for draw in draws) / 5)


def test_notes_list_fixed_layer_types(factory, create_task):
    network, train, _ = create_task("strides")
    kfla, dla = (
        factory.fit_predictor(method, [network], train, prior_precision=1.0).notes()
        for method in ("kfla", "dla")
    )
    assert kfla == ["Prior precision 1", "The parameters of BatchNorm2d stay fixed"]
    assert dla == ["Prior precision 1"]


@pytest.mark.parametrize("method", ["dla", "kfla"])
def test_marglik_with_mc_link_raises_user_error(factory, create_task, method):
    with pytest.raises(UserError, match=r"method\.link=probit"):
        factory.build_predictor(method, [create_task("dense")[0]], prior_precision="marglik")


def test_default_search_excludes_precisions_that_overflow(factory):
    network = factory.create_network(
        ResNet((1, 4, 4), blocks=[12], width=4, shortcut="pad"), (1, 4, 4), class_count=3
    )
    images = torch.rand(8, 1, 4, 4)
    split = factory.create_split(images, network(images).argmax(1))
    wide = factory.fit_predictor("dla", [network], split, prior_precision=0.01, samples=2)
    assert wide(images).log_probs.isnan().any()
    tuned = factory.fit_predictor("dla", [network], split, split, samples=2)
    assert tuned(images).probs.argmax(1).tolist() == split.labels.tolist()


def test_defaults_preserve_digits_accuracy_and_lower_far_ood_confidence(factory):
    digits, order = load_digits(), torch.randperm(1797)
    images, labels = torch.tensor(digits.images[:, None] / 16).float(), torch.tensor(digits.target)
    train, val, test = (
        factory.create_split(images[rows], labels[rows], batch_size=512)
        for rows in order.split([400, 400, 997])
    )
    backbone = nn.Sequential(nn.Conv2d(1, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten())
    network = factory.create_network(backbone, (1, 8, 8), class_count=10).train()
    optimizer = torch.optim.Adam(network.parameters(), 0.05)
    for _ in range(150):
        optimizer.zero_grad()
        F.cross_entropy(network(train.images), torch.tensor(train.labels)).backward()
        optimizer.step()

    def compute_metrics(method):
        predictor = factory.fit_predictor(method, [network], train, val)
        probs = predictor(test.images).probs
        return metrics.accuracy(probs, test.labels), metrics.mmc(predictor(far_noise).probs)

    far_noise = 2000 * torch.rand(200, 1, 8, 8)
    accuracy, confidence = compute_metrics("vanilla")
    assert accuracy > 0.9
    for actual in map(compute_metrics, ["dla", "kfla"]):
        assert actual[0] > accuracy - 0.01 and actual[1] < confidence - 0.1


def test_dla_matches_dense_curvature_on_swin_transformer(factory, dense, inspector):
    swin = timm.models.SwinTransformerV2(
        img_size=8, patch_size=2, window_size=2, embed_dim=4, depths=[2], num_heads=[1], num_classes=0
    )
    network = factory.create_network(swin, (3, 8, 8), class_count=3).double().requires_grad_(False)
    train = factory.create_split(torch.randn(3, 3, 8, 8).double(), [0, 1, 2])
    predictor = factory.fit_predictor(
        "dla", [network], train, fisher="exact", link="probit", prior_precision=TAU
    )
    expected = dense.compute_gauss_newton(network, predictor.get_weights(), train.images).diag()
    assert any(layer.name.endswith("attn.proj") for layer in predictor.layers)
    assert_close(inspector.compute_precision(predictor, 0.0).diag(), expected)
    assert "stay fixed" in predictor.notes()[1]
