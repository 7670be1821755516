"""Known figures, from the command line."""

import pytest

pytestmark = [pytest.mark.real_data, pytest.mark.usefixtures("no_figures")]


@pytest.fixture
def run_sweep(cli, real_data, tmp_path_factory):
    cli.data_directory, cli.store_directory, cli.DEFAULT_OVERRIDES = (
        real_data,
        tmp_path_factory.getbasetemp() / "real store",
        (),
    )

    def run(line):
        cli("-m", *line.split())
        return cli.read_results().set_index(["method", "split", "metric"]).sort_index().value

    return run


@pytest.fixture
def public_resnet(real_data):
    normalisation = "backbone.mean=[0.485,0.456,0.406] backbone.std=[0.229,0.224,0.225]"
    return f"dataset=cifar10 backbone.weights={real_data / 'cifar10-resnet20.safetensors'} {normalisation}"


def test_the_public_resnet_on_all_test_images(run_sweep, public_resnet):
    test = run_sweep(f"{public_resnet} suite=test dataset.val_size=0")["vanilla", "test"]
    assert test[["accuracy", "nll", "ece"]].tolist() == pytest.approx([0.9173, 0.3727, 0.0532], abs=2e-4)


def test_temperature_and_laplace_calibrate_it_and_only_laplace_detects_far_noise(run_sweep, public_resnet):
    value = run_sweep(f"{public_resnet} method=vanilla,temperature,llla suite.ood=[far_noise]")
    assert value["temperature", "test", "ece"] < 0.02 and value["llla", "test", "ece"] < 0.02
    assert (
        value["temperature", "ood/far_noise", "auroc"] < 0.05 < 0.95 < value["llla", "ood/far_noise", "auroc"]
    )


def test_laplace_has_low_confidence_on_far_adversarial_noise(run_sweep, public_resnet):
    value = run_sweep(f"{public_resnet} method=vanilla,llla suite.ood=[far_adversarial] suite.noise_size=100")
    assert value["vanilla", "ood/far_adversarial", "mmc"] > 0.98
    assert value["llla", "ood/far_adversarial", "mmc"] < 0.6


def test_brier_score_rises_as_mnist_is_rotated(run_sweep):
    small = "dataset.train_size=6000 dataset.val_size=0 dataset.test_size=1000 recipe.epochs=2"
    value = run_sweep(f"dataset=mnist {small} suite=test suite.rotations=[15,30,45,60,75,90]")["vanilla"]
    assert value["test", "accuracy"].item() > 0.93
    assert value["rotated", "brier"].is_monotonic_increasing and value["rotated", "brier"].iloc[-1] > 1


def test_a_pretrained_timm_model_with_its_own_preprocessing(run_sweep):
    value = run_sweep(
        "dataset=imagenet backbone=timm backbone.name=resnet18.a1_in1k dataset.val_size=0 suite=test"
    )
    assert value["vanilla", "test", "accuracy"] == pytest.approx(0.78, abs=0.015)


def test_missing_training_images_are_named_in_the_error(cli, real_data, get_error_message):
    cli.data_directory, cli.DEFAULT_OVERRIDES = (
        real_data,
        (),
    )  # with its own store, as the shared one may hold a network
    assert "needs training images" in get_error_message("dataset=imagenet", "backbone=timm", "method=llla")
