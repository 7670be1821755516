"""Components from outside the package, for test_contracts.py."""

import torch
from lightning import Callback
from torch import nn

from uq_bench.methods.prediction import from_logits
from uq_bench.methods.predictor import Predictor
from uq_bench.networks.heads.head import Head


class MultiHead(Head):
    def __init__(self, feature_count, class_count, *, member_count: int):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(feature_count, class_count) for _ in range(member_count))

    def forward(self, features):
        return torch.stack([layer(features) for layer in self.layers], dim=1)


def normalize_spectra(backbone):
    for layer in backbone.modules():
        if isinstance(layer, nn.Linear):
            nn.utils.parametrizations.spectral_norm(layer, n_power_iterations=50)
    return backbone


class BiasRecorder(Callback):
    def __init__(self):
        self.training_state = {}

    def on_train_epoch_end(self, trainer, pl_module):
        self.training_state[f"bias{trainer.current_epoch}"] = pl_module.network.head.bias.detach().clone()


class BiasTuner(Predictor):
    """Trains a shift of the logits by autograd, starting from the first epoch's bias."""

    needs_train = True

    def fit(self, train, val):
        shift = nn.Parameter(self.network.training_state["bias0"].clone())
        optimizer = torch.optim.SGD([shift], lr=0.1)
        for batch in train.iterate_shuffled(batch_size=64, seed=self.seed, epoch=0):
            logits = batch.logits
            with torch.enable_grad():
                nn.functional.cross_entropy(logits + shift, batch.labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        self.keep({"shift": shift.detach(), **self.network.training_state})

    def predict(self, batch):
        return from_logits(batch.logits + self.fitted["shift"])
