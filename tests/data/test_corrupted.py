import pytest
import torch

from uq_bench.core.errors import UserError
from uq_bench.data.corrupted import CorruptedSplit
from uq_bench.data.module import read_part
from uq_bench.data.sources.cifar import Cifar10
from uq_bench.data.sources.source import Storage
from uq_bench.networks.backbones.resnet import ResNet
from uq_bench.networks.heads.linear import LinearHead
from uq_bench.networks.network import Network
from uq_bench.networks.weights import load_weights

# The public ResNet-20's accuracy at severity 3 under the authors' generator, on 2,000 images.
REFERENCE_ACCURACIES = {
    "gaussian_noise": 0.336,
    "shot_noise": 0.504,
    "impulse_noise": 0.549,
    "defocus_blur": 0.854,
    "glass_blur": 0.516,
    "motion_blur": 0.704,
    "zoom_blur": 0.751,
    "snow": 0.768,
    "frost": 0.677,
    "fog": 0.875,
    "brightness": 0.901,
    "contrast": 0.792,
    "elastic_transform": 0.823,
    "pixelate": 0.736,
    "jpeg_compression": 0.759,
}


@pytest.fixture(scope="module")
def cifar10_test(real_data):
    return read_part(Cifar10("cifar10", Storage(real_data)), "test").sample_subset(2000, "test")


@pytest.fixture(scope="module")
def resnet20(real_data):
    shape = (3, 32, 32)
    backbone = ResNet(shape, blocks=[3, 3, 3], width=16, shortcut="pad")
    network = Network(shape, backbone, lambda features: LinearHead(features, 10))
    load_weights(network, real_data / "cifar10-resnet20.safetensors")
    network.set_normalisation([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return network.eval()


@pytest.mark.real_data
@pytest.mark.parametrize("kind", REFERENCE_ACCURACIES)
@torch.no_grad()
def test_corrupted_accuracy_matches_reference_generator(kind, cifar10_test, resnet20):
    split = CorruptedSplit(cifar10_test, kind, 3)
    chunks = (chunk for images in split.iterate_batches(torch.device("cpu")) for chunk in images.split(128))
    predicted = torch.cat([resnet20(chunk).argmax(1) for chunk in chunks]).numpy()
    accuracy = (predicted == split.labels).mean()
    print(f"{kind}: {accuracy:.4f}")

    assert len(predicted) == 2000
    # Our frost is generated, where theirs is photographed.
    assert accuracy == pytest.approx(REFERENCE_ACCURACIES[kind], abs=0.08 if kind == "frost" else 0.03)


def test_corruption_is_deterministic_and_independent_across_batches(make_split, read_floats):
    clean = make_split(2048, (1, 4, 4), value=128)
    split = CorruptedSplit(clean, "gaussian_noise", 5)
    images = read_floats(split)

    assert split.title == "corrupted/gaussian_noise@5" and len(split.slices) == 2
    assert torch.equal(images, read_floats(CorruptedSplit(clean, "gaussian_noise", 5)))
    assert len(images.unique(dim=0)) == 2048


@pytest.mark.parametrize(("severity", "sigma"), [(1, 0.04), (3, 0.08), (5, 0.1)])
def test_severity_sets_noise_std(severity, sigma, make_split, read_floats):
    split = CorruptedSplit(make_split(100, (3, 16, 16), value=128), "gaussian_noise", severity)
    assert read_floats(split).std() == pytest.approx(sigma, rel=0.02)


def test_release_only_corruption_raises_on_construction(make_split):
    with pytest.raises(UserError, match=r"suite\.corruptions: there is no generated 'spatter'"):
        CorruptedSplit(make_split(2), "spatter", 1)
