import numpy as np
import pytest
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, random_split

from uq_bench.core.errors import UserError
from uq_bench.data.sources.datamodule import DataModuleSource

PIXELS = np.random.default_rng(0).integers(256, size=(20, 5, 5, 3), dtype=np.uint8)
IMAGES, LABELS = torch.tensor(PIXELS).permute(0, 3, 1, 2) / 255, torch.arange(20) % 2
DATASET = TensorDataset(IMAGES, LABELS)


class RandomlySplit(LightningDataModule):
    classes = ("wren", "robin")

    def setup(self, stage):
        self.train, self.test = random_split(DATASET, [14, 6])

    def train_dataloader(self):
        return DataLoader(self.train, batch_size=4, shuffle=True, drop_last=True)

    def test_dataloader(self):
        return [DataLoader(self.test, batch_size=4)]


@pytest.fixture
def read_loader(storage):
    def read(loader):
        module = LightningDataModule()
        module.train_dataloader = lambda: loader
        return DataModuleSource("datamodule", storage, module=lambda: module).read("train")

    return read


def test_every_image_is_read_once_and_independently_of_the_global_seed(storage):
    fingerprints = set()
    for seed in (1, 2):
        state = torch.manual_seed(seed).get_state()
        source = DataModuleSource("datamodule", storage, module=RandomlySplit)
        assert torch.equal(torch.get_rng_state(), state)
        train, test = source.read("train"), source.read("test")
        fingerprints.add((train.fingerprint, test.fingerprint))
    assert len(fingerprints) == 1 and source.classes == ["wren", "robin"] and not source.has("val")
    assert sorted(map(bytes, [*train.pixels, *test.pixels])) == sorted(map(bytes, PIXELS))


def test_a_subset_sampler_dictionaries_and_normalized_values(read_loader):
    images = read_loader(DataLoader(DATASET, 3, sampler=SubsetRandomSampler([7, 2, 4])))
    assert np.array_equal(images.pixels, PIXELS[[2, 4, 7]]) and not images.notes
    images = read_loader([{"pixel_values": (IMAGES - 0.5) / 0.2, "labels": LABELS}])
    assert np.array_equal(images.pixels, PIXELS) and images.labels.tolist() == LABELS.tolist()


def test_random_transforms_are_reported(read_loader):
    loader = DataLoader(range(8), 4, collate_fn=lambda rows: (torch.rand(len(rows), 1, 4, 4), rows))
    assert "has random transforms" in read_loader(loader).notes[0]


@pytest.mark.parametrize(
    ("loader", "message"),
    [
        ([IMAGES], r"must be \(images, labels\)"),
        ([(IMAGES, LABELS), (IMAGES[..., 1:], LABELS)], "images of one shape"),
        ([DataLoader(DATASET)] * 2, "must return one loader"),
    ],
)
def test_invalid_loaders_name_the_cause(read_loader, loader, message):
    with pytest.raises(UserError, match=message):
        read_loader(loader)
