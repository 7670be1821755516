from types import SimpleNamespace

import pytest
import torch

from uq_bench.data.augment import Augmentation
from uq_bench.data.module import ImageDataModule
from uq_bench.data.sources import source


def create_train_loader(task, batch_size, seed=0, epoch=0, padding=0, rank=0, world_size=1):
    module = task.copy_for_training(batch_size, Augmentation(padding), seed)
    strategy = SimpleNamespace(root_device=torch.device("cpu"))
    module.trainer = SimpleNamespace(
        strategy=strategy, current_epoch=epoch, global_rank=rank, world_size=world_size
    )
    return module.train_dataloader()


def list_samples(batches):
    return [
        (image.numpy().tobytes(), int(label))
        for batch in batches
        for image, label in zip(*batch, strict=True)
    ]


@pytest.mark.parametrize("count", [1, 1024, 1025])
def test_evaluation_loader_yields_each_image_once_in_order(count, make_task):
    task = make_task({"test": count})
    loader, expected = task.test_dataloader(), task.source.read("test")
    images, labels = map(torch.cat, zip(*loader, strict=True))

    assert len(loader) == len(list(loader)) and labels.tolist() == expected.labels.tolist()
    torch.testing.assert_close(images, torch.from_numpy(expected.pixels).permute(0, 3, 1, 2) / 255)


@pytest.mark.parametrize(
    ("batch_size", "step_count", "image_count"), [(10, 9, 90), (16, 5, 80), (500, 1, 90)]
)
def test_epoch_has_full_batches_without_repeats(batch_size, step_count, image_count, make_task, read_floats):
    task = make_task({"train": 100, "test": 4})
    loader = create_train_loader(task, batch_size)
    assert len(loader) == len(list(loader)) == step_count
    assert len(list_samples(loader)) == len(set(list_samples(loader))) == image_count
    assert set(list_samples(loader)) <= set(list_samples([(read_floats(task.train), task.train.labels)]))


def test_batches_depend_only_on_seed_and_epoch(make_task):
    task = make_task({"train": 100, "test": 4})
    first, repeated, *others = (
        tuple(list_samples(create_train_loader(task, 10, seed, epoch, padding=1)))
        for seed, epoch in [(0, 0), (0, 0), (0, 1), (1, 0)]
    )
    assert first == repeated and len({first, *others}) == 3


def test_two_ranks_partition_the_single_rank_samples(make_task):
    task = make_task({"train": 100, "test": 4})
    rank_samples = [
        list_samples(create_train_loader(task, 10, padding=1, rank=rank, world_size=2)) for rank in (0, 1)
    ]
    assert len(rank_samples[0]) == len(rank_samples[1])
    assert sorted(rank_samples[0] + rank_samples[1]) == sorted(
        list_samples(create_train_loader(task, 10, padding=1))
    )


def test_streamed_and_decoded_files_give_equal_batches(make_folder_source, write_tree, monkeypatch):
    write_tree("a", "b", count=10)
    decoded = list_samples(create_train_loader(ImageDataModule(make_folder_source()), 4, padding=1))
    monkeypatch.setattr(source, "MAX_DECODED_BYTES", 0)
    assert list_samples(create_train_loader(ImageDataModule(make_folder_source()), 4, padding=1)) == decoded


@pytest.mark.parametrize(("val_size", "expected_count"), [(0, 0), (8, 8), (60, 8)])
def test_val_loader_is_limited_to_a_fifth_of_train_size(val_size, expected_count, make_task, get_image_set):
    task = make_task({"train": 100, "test": 4}, val_size=val_size)
    images = {image for image, _ in list_samples(task.val_dataloader())}
    assert len(images) == expected_count and images <= get_image_set(task.val)
