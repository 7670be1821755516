import pytest
import torch
from safetensors.torch import save_file

from uq_bench.networks.backbones.mlp import Mlp

NORMALISED = ("backbone.mean=0.3", "backbone.std=0.4", "backbone.allow_chance_accuracy=true")


@pytest.fixture
def save_weights(tmp_path):
    def save(classes=10, seed=0):
        torch.manual_seed(seed)
        model = torch.nn.ModuleDict(
            {"body": Mlp((1, 8, 8), hidden=[256, 128]), "fc": torch.nn.Linear(128, classes)}
        )
        save_file(model.state_dict(), tmp_path / "model.safetensors")
        return f"backbone.weights={tmp_path / 'model.safetensors'}"

    return save


def test_imported_weights_skip_training_and_take_validation_out_of_the_test_set(cli, save_weights):
    runs = cli("-m", save_weights(), *NORMALISED, "method=temperature,ll_dropout", "seed=0,1")
    assert not cli.list_entries("network") and len(cli.list_entries("features")) == 3
    assert (runs[0].learned_from[0].n, runs[0].splits[0].n) == (90, 449 - 90)


def test_new_contents_of_a_weights_file_are_scored_again(cli, save_weights):
    first, second = (cli(save_weights(seed=seed), *NORMALISED)[0].results for seed in (0, 1))
    assert first != second


def test_finetuning_trains_with_a_new_head(cli, save_weights):
    [run] = cli(save_weights(classes=7), *NORMALISED, "backbone.finetune=true", "method=fvvc")
    assert len(run.curves[0]["loss"]) == 3


def test_incompatible_weights_are_rejected(get_error_message, save_weights):
    assert "does not fit" in get_error_message(save_weights(classes=7), *NORMALISED)
    assert "does not fit" in get_error_message(save_weights(), *NORMALISED, "method=lvvc")
    assert "backbone.mean" in get_error_message(save_weights())
    assert "may have trained on" in get_error_message(save_weights(), *NORMALISED, "dataset.test_from=train")
    assert "needs training" in get_error_message(save_weights(), *NORMALISED, "method=mc_dropout")
