"""Compares `mc_dropout` with the model's train-mode dropout."""

from functools import partial

import pytest
import timm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

import uq_bench
from uq_bench import UserError
from uq_bench.networks.dropout import apply_shared_dropout

SHAPE = (2, 3, 4)
"""The shape of one image. Two of the sizes equal the batch sizes that the sampler probes with."""
SAMPLE_COUNT = 300


class Functional(nn.Module):
    def __init__(self, function, rate):
        super().__init__()
        self.function, self.rate = function, rate

    def forward(self, inputs):
        return self.function(inputs, self.rate, self.training)


class Attention(nn.Module):
    def __init__(self, rate, batch_first, need_weights):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 2, rate, batch_first=batch_first)
        self.need_weights = need_weights

    def forward(self, tokens):
        return self.attention(tokens, tokens, tokens, need_weights=self.need_weights)[0]


class Recurrent(nn.Module):
    def __init__(self, layer_type, rate, batch_first):
        super().__init__()
        self.layer = layer_type(4, 4, 2, dropout=rate, batch_first=batch_first)

    def forward(self, tokens):
        return self.layer(tokens)[0]


def apply_gated_dropout(inputs, rate, training):
    return F.dropout(inputs, rate) if training else inputs


def apply_inplace_dropout(inputs, rate, training):
    inputs = inputs.clone()
    F.dropout(inputs, rate, training, inplace=True)
    return inputs


def apply_attention(tokens, rate, training):
    return F.scaled_dot_product_attention(tokens, tokens, tokens, dropout_p=rate if training else 0.0)


# Each layout is a function from images and its inverse.
LAYOUTS = {
    "image": (lambda x: x, lambda x: x),
    "volume": (lambda x: x[..., None], lambda x: x[..., 0]),
    "batch_first": (lambda x: x.flatten(1, 2), lambda x: x.unflatten(1, (2, 3))),
    "sequence_first": (
        lambda x: x.flatten(1, 2).transpose(0, 1),
        lambda x: x.transpose(0, 1).unflatten(1, (2, 3)),
    ),
    "batch_last": (lambda x: x.movedim(0, -1), lambda x: x.movedim(-1, 0)),
    "windows": (lambda x: x.flatten(0, 1), lambda x: x.unflatten(0, (-1, 2))),
    "interleaved": (
        lambda x: x.transpose(0, 1).flatten(0, 1),
        lambda x: x.unflatten(0, (2, -1)).transpose(0, 1),
    ),
    "rows": (lambda x: x.reshape(-1, 4), lambda x: x.reshape(-1, *SHAPE)),
}
BATCH_FIRST_LAYOUTS = ["batch_first", "windows", "interleaved"]
LAYERS = {
    "dropout": (nn.Dropout, [*LAYOUTS]),
    "alpha": (nn.AlphaDropout, [*LAYOUTS]),
    "functional": (partial(Functional, F.dropout), [*LAYOUTS]),
    "builtin": (partial(Functional, torch.dropout), [*LAYOUTS]),
    "gated": (partial(Functional, apply_gated_dropout), [*LAYOUTS]),
    "inplace": (partial(Functional, apply_inplace_dropout), [*LAYOUTS]),
    "permanent": (partial(Functional, lambda inputs, rate, _: F.dropout(inputs, rate)), [*LAYOUTS]),
    "dropout1d": (nn.Dropout1d, [*BATCH_FIRST_LAYOUTS, "sequence_first", "rows"]),
    "dropout2d": (nn.Dropout2d, ["image"]),
    "dropout3d": (nn.Dropout3d, ["volume", "image"]),
    "feature_alpha": (nn.FeatureAlphaDropout, ["image", "sequence_first", "windows"]),
    "fused_attention": (partial(Functional, apply_attention), ["image", *BATCH_FIRST_LAYOUTS]),
    "attention": (partial(Attention, batch_first=True, need_weights=False), BATCH_FIRST_LAYOUTS),
    "sequence_attention": (partial(Attention, batch_first=False, need_weights=True), ["sequence_first"]),
    "lstm": (partial(Recurrent, nn.LSTM, batch_first=False), ["sequence_first"]),
    "gru": (partial(Recurrent, nn.GRU, batch_first=True), BATCH_FIRST_LAYOUTS),
}


class Classifier(nn.Module):
    """Logit 0 sums all activations, so its variance shows which of them share a mask."""

    def __init__(self, layer, layout):
        super().__init__()
        self.layer, self.layout, self.head = layer, layout, nn.Linear(24, 3)
        nn.init.ones_(self.head.weight[0])

    def forward(self, images):
        to_layout, from_layout = LAYOUTS[self.layout]
        return self.head(from_layout(self.layer(to_layout(images))).flatten(1))


def fit_dropout(model, images, **options):
    return uq_bench.fit("mc_dropout", model, val=[(images, torch.zeros(len(images)))], **options)


@pytest.mark.parametrize("layer_name", LAYERS)
@settings(max_examples=4)
@given(data=st.data(), rate=st.sampled_from([0.2, 0.5]))
def test_samples_have_the_distribution_of_train_mode_dropout(layer_name, data, rate):
    torch.manual_seed(0)
    create_layer, layouts = LAYERS[layer_name]
    model = Classifier(create_layer(rate), data.draw(st.sampled_from(layouts)))
    images = 1 + torch.rand(3, *SHAPE)
    method = fit_dropout(model, images).method
    sampler = method._get_sampler(images)

    def draw_sample(batch, index):
        return sampler.sample_logits(batch, method.generator(index))

    assert_close(draw_sample(images[[2, 0]], 0), draw_sample(images, 0)[[2, 0]], atol=1e-4, rtol=0)
    samples = torch.cat([draw_sample(images[:1], index) for index in range(SAMPLE_COUNT)])
    with torch.no_grad():
        expected = model.train()(images[:1].repeat(5000, 1, 1, 1))
    # The noise separates ties, which rounding would otherwise order differently in the two samples.
    samples, expected = (logits + 1e-4 * torch.randn_like(logits) for logits in (samples, expected))
    assert ks_2samp(samples, expected).pvalue.min() > 1e-4


def test_sequence_first_transformer_is_independent_of_the_batch():
    torch.manual_seed(0)
    model = Classifier(nn.TransformerEncoderLayer(4, 2, 8, dropout=0.2), "sequence_first")
    images = torch.randn(6, *SHAPE)
    predictor = fit_dropout(model, images)
    probs = predictor(images).probs
    assert_close(predictor(images.flip(0)).probs.flip(0), probs)
    assert_close(predictor(images[:1]).probs, probs[:1])


def test_compiled_submodule_is_sampled_like_an_uncompiled_one():
    torch.manual_seed(0)
    encoder, head = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5)), nn.Linear(8, 3)
    images, compiled_model = torch.randn(6, 4), nn.Sequential(torch.compile(encoder, backend="eager"), head)
    compiled_model.eval()(images)
    expected = fit_dropout(nn.Sequential(encoder, head), images)(images)
    assert expected.scores["mutual_information"].min() > 1e-3
    assert_close(vars(fit_dropout(compiled_model, images)(images)), vars(expected))


@pytest.mark.parametrize("has_loader", [True, False])
def test_functional_dropout_of_a_timm_resnet_is_sampled(has_loader):
    torch.manual_seed(0)
    model = timm.models.ResNet(
        timm.models.resnet.BasicBlock, (1,) * 4, num_classes=3, channels=(8,) * 4, drop_rate=0.3
    ).eval()
    images = torch.randn(4, 3, 16, 16)
    predictor = (
        fit_dropout(model, images, samples=5) if has_loader else uq_bench.fit("mc_dropout", model, samples=5)
    )
    features = model.global_pool(model.forward_features(images))
    samples = [
        model.fc(apply_shared_dropout(features, 0.3, predictor.method.generator(index))) for index in range(5)
    ]
    assert_close(predictor(images).probs, torch.stack(samples).softmax(-1).mean(0))


def test_predictor_saved_without_all_dropout_samples_only_the_basic_layers():
    torch.manual_seed(0)
    images = torch.randn(4, *SHAPE)
    model = Classifier(nn.Sequential(nn.AlphaDropout(0.3), nn.Dropout(0.5)), "image").eval()
    predictor = fit_dropout(model, images, samples=1)
    predictor.method.fitted.clear()
    predictor.restore_state({})
    expected = model.head(apply_shared_dropout(images, 0.5, predictor.method.generator(0)).flatten(1))
    assert_close(predictor(images).probs, expected.softmax(1))


def test_custom_mask_dropout_layer_is_rejected():
    class GaussianDropout(nn.Module):
        def forward(self, inputs):
            return inputs * (1 + torch.randn_like(inputs)) if self.training else inputs

    model = Classifier(nn.Sequential(nn.Dropout(0.1), GaussianDropout()), "image")
    with pytest.raises(UserError, match="cannot sample GaussianDropout"):
        fit_dropout(model, torch.ones(2, *SHAPE))


def test_feature_dropout_is_rejected():
    with pytest.raises(UserError, match="For feature_dropout, use ll_dropout"):
        fit_dropout(Classifier(nn.Dropout(0.1), "image"), torch.ones(2, *SHAPE), feature_dropout=0.3)
